"""Opens namespaces, and keeps count of what all replicas together take of the budget."""

import asyncio
import logging
import os
import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import ExitStack, aclosing
from pathlib import Path

from msgspec.structs import replace

from perdure_operator.stores.configmaps.api import ANY_VERSION, Api
from perdure_operator.stores.configmaps.budget import Budget, Ledger
from perdure_operator.stores.configmaps.log import Head, Mark
from perdure_operator.stores.configmaps.namespace import ConfigMapNamespace, Writer
from perdure_operator.stores.configmaps.objects import (
    ROLE_LABEL,
    STORE_LABEL,
    Objects,
    history_id,
    namespace_of,
    report_of,
)
from perdure_operator.stores.configmaps.replica import NAMESPACE_ID, Replica, make_folder
from perdure_operator.stores.configmaps.sealing import load_key
from perdure_operator.stores.configmaps.tenure import Tenure
from perdure_operator.stores.contract import StoreError, StoreRefused
from perdure_operator.stores.portable import Hold, Page, refuse_if_held
from perdure_operator.stores.sqlite.rows import export_rows

logger = logging.getLogger(__name__)

_CENSUS_SECONDS = 5.0


class ConfigMapStore:
    def __init__(self, api: Api, name: str, budget: Budget) -> None:
        self.ledger = Ledger(budget, writer=secrets.token_hex(8))
        self.writers: dict[str, Writer] = {}
        self._api = api
        self._name = name
        self._labels = {STORE_LABEL: name}
        self._held = ExitStack()
        self._folder = make_folder(self._held)
        self._loading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._watch = asyncio.create_task(self._keep_count(), name="census")

    async def namespaces(self) -> list[str]:
        found = await self._api.find(self._labels)
        return sorted({namespace_of(each) for each in found if each.labels.get(ROLE_LABEL) in ("head", "marker")})

    async def open(self, namespace: str) -> ConfigMapNamespace:
        def unless_held(head: Head) -> Head:
            refuse_if_held(namespace, head.hold)
            return head

        async with self._loading[namespace]:
            if (writer := self.writers.get(namespace)) is None or not await writer.can_go_on():
                await self._release(namespace)
                tenure = await self._fence(namespace, unless_held)
                try:
                    replica = await Replica.load(self._folder / history_id(namespace), tenure.objects, tenure.head)
                except StoreRefused:
                    await tenure.confirm()  # What looks like damage may be a successor's compaction.
                    raise
                writer = self.writers[namespace] = Writer(tenure, replica, self.ledger)
            return ConfigMapNamespace(writer)

    async def preload(self, namespace: str) -> None:
        """Copies a namespace that another replica serves, so that a later `open` has little left to read."""
        async with self._loading[namespace]:
            if (writer := self.writers.get(namespace)) and writer.owner and not writer.tenure.ended:
                return
            await self._release(namespace)
            replica = await Replica.follow(self._folder / history_id(namespace), await self._objects(namespace))
            await replica.aclose()

    async def hold_of(self, namespace: str) -> Hold | None:
        objects = await self._objects(namespace)
        return (await objects.read_head()).head.hold

    async def set_hold(self, namespace: str, hold: Hold | None) -> None:
        await self._fence(namespace, lambda head: replace(head, hold=hold))

    async def export(self, namespace: str) -> AsyncGenerator[Page]:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:  # A new copy, so that it is the cluster's word.
            replica = await Replica.follow(Path(folder), await self._objects(namespace))
            async with (
                aclosing(replica),
                replica.database as connection,
                aclosing(export_rows(connection, NAMESPACE_ID)) as pages,
            ):
                async for page in pages:
                    yield page

    async def replace(self, namespace: str, pages: AsyncIterable[Page]) -> None:
        tenure = await self._fence(namespace, lambda head: head)
        await tenure.sweep()
        mark = Mark(tenure.head.mark.sequence + 1, secrets.randbits(32))  # No older local copy adds up to this.
        with tempfile.TemporaryDirectory(dir=self._folder) as folder, tempfile.TemporaryFile(dir=folder) as file:
            async with aclosing(Replica(Path(folder))) as replica:
                await replica.fill(pages, mark)
                await replica.snapshot(file)
            size = replica.weight(os.fstat(file.fileno()).st_size)
            await self.take_census()
            self.ledger.admit_whole(namespace, size)
            with tenure.new_piece(mark.sequence) as piece:
                snapshot = await tenure.objects.write_piece(piece, file)
                async with tenure.turn() as head:
                    await tenure.swap(Head(head.epoch, head.hold, mark, snapshot), size)
        await tenure.sweep()

    async def delete(self, namespace: str) -> None:
        async with self._loading[namespace]:
            await self._release(namespace)
            await (await self._objects(namespace)).delete_all()
        self.ledger.weigh(namespace, 0)

    def drop_copies(self, *, but: Iterable[str]) -> None:
        """Frees the disk of local copies that are neither in use nor of these namespaces."""
        busy = (namespace for namespace, loading in self._loading.items() if loading.locked())
        for namespace in self._loading.keys() - {*but, *busy, *self.writers}:
            shutil.rmtree(self._folder / history_id(namespace), ignore_errors=True)

    async def take_census(self) -> None:
        heads = await self._api.find(self._labels | {ROLE_LABEL: "head"}, not_before=ANY_VERSION)
        writers = {namespace: writer for namespace, writer in self.writers.items() if not writer.tenure.ended}
        self.ledger.take_census(map(report_of, heads), writers)
        for writer in writers.values():
            writer.compactor.nudge()

    async def close(self) -> None:
        self._watch.cancel()
        await asyncio.wait([self._watch])
        for namespace in list(self.writers):
            await self._release(namespace)
        await self._api.close()
        self._held.close()

    async def _fence(self, namespace: str, change: Callable[[Head], Head]) -> Tenure:
        return await Tenure.begin(await self._objects(namespace), self.ledger.commits, change)

    async def _release(self, namespace: str) -> None:
        if writer := self.writers.pop(namespace, None):
            await writer.close()

    async def _objects(self, namespace: str) -> Objects:
        # The key is read each time, so that restoring its Secret is all it takes to serve again.
        key = await load_key(self._api, f"{self._name}-history-key", self._labels)
        return Objects(self._api, key, self._name, namespace, self.ledger.writer)

    async def _keep_count(self) -> None:
        while True:
            await asyncio.sleep(_CENSUS_SECONDS)
            try:
                await self.take_census()
            except StoreError as error:
                logger.warning("The store's use of its budget could not be counted: %s", error)
            for namespace in list(self.writers):
                await self._release_if_unused(namespace)

    async def _release_if_unused(self, namespace: str) -> None:
        if (loading := self._loading[namespace]).locked():
            return
        async with loading:
            if (writer := self.writers.get(namespace)) and writer.owner is None and not writer.compactor.is_busy:
                await self._release(namespace)
