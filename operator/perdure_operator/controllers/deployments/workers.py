"""The Deployment that a WorkflowDeployment stands for. No I/O."""

import json
from collections.abc import Sequence

from perdure_operator.controllers.controller import Addresses
from perdure_operator.controllers.kube.client import Body, Key
from perdure_operator.controllers.resources.base import GROUP, Metadata
from perdure_operator.controllers.resources.workflow_deployment import WorkflowDeployment

OWNER_LABEL = f"{GROUP}/workflow-deployment"

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


def deployment_key(owner: Key) -> Key:
    return Key(owner.namespace, f"{owner.name}-workers")


def owns(owner: Metadata, deployment: Body) -> bool:
    """Goes by name, not by uid, and by label if no controller is named: a restored backup has lost those."""
    metadata, kind = deployment["metadata"], WorkflowDeployment.kind()
    for reference in metadata.get("ownerReferences", ()):
        if reference.get("controller"):
            group = reference["apiVersion"].partition("/")[0]
            return (group, reference["kind"], reference["name"]) == (GROUP, kind.name, owner.name)
    return bool(metadata.get("labels", {}).get(OWNER_LABEL) == owner.name)


def environment(namespace: str, queues: Sequence[str], addresses: Addresses) -> dict[str, str]:
    return {
        "PERDURE_ADDRESS": addresses.stream,
        "PERDURE_NAMESPACE": namespace,
        "PERDURE_TASK_QUEUES": json.dumps(queues),
        "TEMPORAL_ADDRESS": addresses.grpc,
        "TEMPORAL_NAMESPACE": namespace,
        "TEMPORAL_TASK_QUEUE": queues[0],
    }


def render(resource: WorkflowDeployment, variables: dict[str, str], replicas: int, live: Body | None) -> Body:
    """The whole Deployment. Of the live one it keeps the metadata, and the mark of `kubectl rollout restart`."""
    owner, kind = resource.metadata, WorkflowDeployment.kind()
    selector = {OWNER_LABEL: owner.name}

    template = resource.spec.template.as_json()
    template["metadata"]["labels"] |= selector
    if live and (restarted := live["spec"]["template"]["metadata"].get("annotations", {}).get(_RESTARTED_AT)):
        template["metadata"]["annotations"][_RESTARTED_AT] = restarted
    for container in template["spec"]["containers"]:
        taken = {variable["name"] for variable in container["env"]}
        # Ours go first, so that the author's can refer to them. Doubling a dollar sign stops its expansion.
        ours = [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()]
        container["env"][:0] = [variable for variable in ours if variable["name"] not in taken]

    metadata: Body = live["metadata"] if live else deployment_key(owner.key)._asdict()
    reference = {"apiVersion": kind.api_version, "kind": kind.name, "name": owner.name, "uid": owner.uid}
    other_owners = [other for other in metadata.get("ownerReferences", ()) if not other.get("controller")]
    return {
        "metadata": {
            **metadata,
            "labels": {**metadata.get("labels", {}), **selector, "app.kubernetes.io/managed-by": "perdure"},
            "ownerReferences": [*other_owners, {**reference, "controller": True}],
        },
        "spec": {"replicas": replicas, "selector": {"matchLabels": selector}, "template": template},
    }
