"""Moves or copies a namespace between any two stores. Wherever it stops, running it again finishes the job.

A move holds both ends, copies, verifies, marks the source as left, and only then frees the target.
"""

import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal

import msgspec

from perdure_operator.stores.contract import StoreError, StoreRefused
from perdure_operator.stores.portable import Hold, Page, PortableStore, refuse_if_held


@dataclass
class Tally:
    """Equal for the same rows, in whatever order they come."""

    runs: int = 0
    rows: int = 0
    bytes: int = 0
    checksum: int = 0

    def add(self, page: Page) -> None:
        self.rows += len(page.rows)
        if page.table.name == "runs":
            self.runs += len(page.rows)
        for row in page.rows:
            encoded = msgspec.msgpack.encode((page.table.name, row))
            self.bytes += len(encoded)
            self.checksum += int.from_bytes(blake2b(encoded, digest_size=16).digest())


Step = Literal["copying", "verifying"]


@dataclass
class Migration:
    source: PortableStore
    target: PortableStore
    namespace: str
    copy: bool = False  # Whether the source stays as it is, and serving.
    replace: bool = False  # Whether history that the target already has in this namespace may be lost.
    report: Callable[[Step, Tally], None] = lambda step, tally: None
    new_name: str = ""

    @property
    def _target_name(self) -> str:
        return self.new_name or self.namespace

    async def check(self) -> bool:
        """Whether there are rows to carry over. Raises if that would be refused, and changes nothing."""
        if self.namespace not in await self.source.namespaces():
            raise StoreRefused(f"The source has no namespace {self.namespace!r}.")
        match await self.source.hold_of(self.namespace):
            case Hold("arriving") as hold:
                refuse_if_held(self.namespace, hold)
            case Hold("left", move_id) if not self.copy:
                if (found := await self._target_hold()) and found.move_id == move_id:
                    return False
                raise StoreRefused(
                    f"Namespace {self.namespace!r} has been moved to some other store, so migrate it from there. "
                    "To get it as it was when it left this source, use --copy."
                )
        if self.replace or not await self._target_is_occupied():
            return True
        if self.copy and await self._tally(self.source, self.namespace) == await self._tally_target():
            return False
        raise StoreRefused(
            f"The target already has a namespace {self.namespace!r}. To lose what it holds there, use --replace."
        )

    async def run(self) -> Tally | None:
        """What was carried over, or None if an earlier run had done that."""
        move_id, tally = secrets.token_hex(8), None
        if await self.check():
            await self._hold_target(move_id)
            tally = await (self._transfer() if self.copy else self._leave(move_id))
        if (hold := await self._target_hold()) and hold.stage == "arriving":
            if tally and hold.move_id != move_id:
                raise self._rivalry()
            await self.target.set_hold(self._target_name, hold._replace(stage="arrived"))
        return tally

    async def _leave(self, move_id: str) -> Tally:
        leaving = Hold("leaving", move_id)
        try:
            await self.source.set_hold(self.namespace, leaving)
            tally = await self._transfer()
        except BaseException:
            with suppress(StoreError):  # The target is still held, so the source may serve again.
                if await self.source.hold_of(self.namespace) == leaving:
                    await self.source.set_hold(self.namespace, None)
            raise
        if await self.source.hold_of(self.namespace) != leaving:
            raise self._rivalry()
        await self.source.set_hold(self.namespace, leaving._replace(stage="left"))
        return tally

    async def _hold_target(self, move_id: str) -> None:
        before = await self.source.hold_of(self.namespace)
        await self.target.set_hold(self._target_name, arriving := Hold("arriving", move_id))
        if await self.source.hold_of(self.namespace) == arriving:  # Different URLs can lead to one place.
            await self.source.set_hold(self.namespace, before)
            raise StoreRefused("The source and the target are the same store.")

    async def _transfer(self) -> Tally:
        sent = Tally()
        async with aclosing(self._read(self.source, self.namespace, "copying", sent)) as pages:
            await self.target.replace(self._target_name, pages)
        if (found := await self._tally_target()) != sent:
            raise StoreError(
                f"The copy of namespace {self.namespace!r} differs from its source, and will not be served: "
                f"{sent.rows} rows of {sent.bytes} bytes were sent, and {found.rows} of {found.bytes} read back."
            )
        return sent

    async def _target_hold(self) -> Hold | None:
        name = self._target_name
        return await self.target.hold_of(name) if name in await self.target.namespaces() else None

    async def _target_is_occupied(self) -> bool:
        if self._target_name not in await self.target.namespaces():
            return False
        if (hold := await self.target.hold_of(self._target_name)) and hold.stage in ("left", "arriving"):
            return False
        async with aclosing(self.target.export(self._target_name)) as pages:
            return await anext(pages, None) is not None

    def _rivalry(self) -> StoreRefused:
        return StoreRefused(f"Another `perdure migrate` is at work on namespace {self.namespace!r}.")

    async def _tally_target(self) -> Tally:
        return await self._tally(self.target, self._target_name)

    async def _tally(self, store: PortableStore, name: str) -> Tally:
        tally = Tally()
        async for _ in self._read(store, name, "verifying", tally):
            pass
        return tally

    async def _read(self, store: PortableStore, name: str, step: Step, tally: Tally) -> AsyncGenerator[Page]:
        async with aclosing(store.export(name)) as pages:
            async for page in pages:
                tally.add(page)
                self.report(step, tally)
                yield page
