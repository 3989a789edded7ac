"""Resources for the tests. Worker pods run the operator's image, with the code in `pods/` mounted from a ConfigMap."""

from pathlib import Path

from e2e.cluster.installation import IMAGE

SDKS = {"perdure": {}, "temporalio": {"command": ["python", "official.py"], "args": []}}  # Each one's container.


def resource(kind, name, **spec):
    return {"apiVersion": "perdure.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def task_queue(name="work", **spec):
    return resource("TaskQueue", name, **spec)


def execution(name, workflow_type, *args, **spec):
    return resource(
        "WorkflowExecution", name, **{"workflowType": workflow_type, "taskQueue": "work", "args": args} | spec
    )


def schedule(name, **spec):
    workflow = {"workflowType": "Echo", "taskQueue": "work", "args": ["tick"]}
    return resource("WorkflowSchedule", name, **{"workflow": workflow} | spec)


def deployment(name="work", *, container=(), rollout=(), **scaling):
    worker = {"name": "worker", "image": IMAGE, "args": ["worker", "workflows"], **dict(container)}
    pod = {
        "containers": [worker | {"volumeMounts": [{"name": "code", "mountPath": "/app"}]}],
        "volumes": [{"name": "code", "configMap": {"name": "code"}}],
        "terminationGracePeriodSeconds": 2,
    }
    spec = {"template": {"spec": pod}, "scaling": scaling, "rollout": dict(rollout)}
    return resource("WorkflowDeployment", name, taskQueues=["work"], **spec)


def code():
    files = {path.name: path.read_text() for path in Path(__file__).with_name("pods").glob("*.py")}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": files}
