"""Remembers which kind of store holds the history, so that a change of store cannot pass for an empty installation."""

from perdure_operator.controllers.kube.client import CONFIG_MAP, Key, Kube, KubeError
from perdure_operator.stores.contract import StoreRefused

RECORD_NAME = "perdure-installation"


async def check_store_kind(kube: Kube, namespace: str, store_url: str) -> None:
    """Records the kind the first time, so call it once the store has been opened."""
    kind = "ConfigMaps" if store_url.startswith("configmaps://") else "PostgreSQL"
    key = Key(namespace, RECORD_NAME)
    try:
        record = await kube.create(CONFIG_MAP, {"metadata": key._asdict(), "data": {"store": kind}})
    except KubeError as error:
        if not error.is_outdated or (found := await kube.find(CONFIG_MAP, key)) is None:
            raise
        record = found
    if (recorded := record.get("data", {}).get("store")) != kind:
        raise StoreRefused(
            f"This installation keeps its history in {recorded}, and is now set to use {kind}, where no run would be "
            "found. Set it back, or move the history with `perdure migrate` and then confirm the change with "
            f"`kubectl -n {namespace} delete configmap {key.name}`."
        )
