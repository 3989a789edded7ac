"""What a replica does for its store on the side."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from perdure_operator.api.service import Service
from perdure_operator.controllers.kube.client import EVENT, POD, Key, Kube, KubeError
from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.statuses import event
from perdure_operator.stores.configmaps import ConfigMapStore
from perdure_operator.stores.contract import Store, StoreError

logger = logging.getLogger(__name__)

_WARMING_SECONDS = 10.0
_ROOM_SECONDS = 2.0


async def preload(store: Store, namespaces: Iterable[str]) -> None:
    """The ConfigMap store reads from a local copy. With one at hand, taking a namespace over is quick."""
    if isinstance(store, ConfigMapStore):
        for name in namespaces:
            with suppress(StoreError):  # Its owner reports whatever is wrong with it.
                await store.preload(name)


async def keep_copies_warm(store: Store, service: Service) -> None:
    while True:
        await asyncio.sleep(_WARMING_SECONDS)
        await preload(store, (name for name in list(service.routes) if name in service.routes))


async def report_lack_of_room(kube: Kube, pod: Key, service: Service) -> None:
    """Makes an Event, on this replica's pod, each time that a namespace's store begins to refuse starts."""
    reported: set[str] = set()
    while True:
        await asyncio.sleep(_ROOM_SECONDS)
        stores = {name: each.namespace.store for name, each in service.partitions.items() if each.namespace}
        reasons = {name: reason for name, store in stores.items() if (reason := store.refuses_starts)}
        try:
            for name in reasons.keys() - reported:
                await kube.create(EVENT, event(POD, pod, Condition.trouble("Room", "StoreNearlyFull", reasons[name])))
            reported = set(reasons)
        except KubeError as error:
            logger.warning("Could not report that the store is nearly full: %s", error)
