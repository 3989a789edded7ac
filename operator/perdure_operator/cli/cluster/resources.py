"""Changes to what a resource declares. Made in the service alone, its controller would undo them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from perdure_operator.cli.cluster.api import ApiServer

_API_VERSION = "perdure.dev/v1alpha1"
_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def _path(namespace: str, plural: str) -> str:
    return f"/apis/{_API_VERSION}/namespaces/{quote(namespace, safe='')}/{plural}"


async def change_task_queue(api: ApiServer, namespace: str, queue: str, changes: Mapping[str, object]) -> str:
    """Changes the TaskQueue that rules the queue, or makes one. Returns its name."""
    path = _path(namespace, "taskqueues")
    existing = (await api.request("GET", path))["items"]
    ruling = [each["metadata"] for each in existing if (each["spec"].get("queueName") or _name(each)) == queue]
    if ruling:
        name = min(ruling, key=lambda metadata: (metadata["creationTimestamp"], metadata["name"]))["name"]
        return _name(await api.request("PATCH", f"{path}/{name}", {"spec": changes}))
    is_free = _OBJECT_NAME.fullmatch(queue) and queue not in map(_name, existing)
    body = {
        "apiVersion": _API_VERSION,
        "kind": "TaskQueue",
        "metadata": {"name": queue} if is_free else {"generateName": "queue-"},
        "spec": {"queueName": queue} | {field: value for field, value in changes.items() if value is not None},
    }
    return _name(await api.request("POST", path, body))


async def change_workflow_schedule(api: ApiServer, namespace: str, name: str, changes: Mapping[str, object]) -> None:
    await api.request("PATCH", f"{_path(namespace, 'workflowschedules')}/{quote(name, safe='')}", {"spec": changes})


def _name(body: Any) -> str:
    return str(body["metadata"]["name"])
