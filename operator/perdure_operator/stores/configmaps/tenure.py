"""One owner's hold on a namespace's head, from its fence until it is deposed or no longer knows what it wrote."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Self

from msgspec.structs import replace

from perdure_operator.stores.configmaps.api import PATIENCE_SECONDS
from perdure_operator.stores.configmaps.budget import Allowance
from perdure_operator.stores.configmaps.log import Head, Piece
from perdure_operator.stores.configmaps.objects import REVISION_BYTES, Objects, StoredHead
from perdure_operator.stores.contract import Fenced, StoreError


class Tenure:
    def __init__(self, objects: Objects, stored: StoredHead) -> None:
        self.objects = objects
        self.deposed = False
        self._stored = stored
        self._in_doubt = False
        self._turn = asyncio.Lock()
        self._unfinished_pieces: set[int] = set()

    @classmethod
    async def begin(cls, objects: Objects, allowance: Allowance, change: Callable[[Head], Head]) -> Self:
        """Rewrites the head. No write of an earlier owner can land after that, since each names the version before."""
        await objects.create_if_new()
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up_at:
            old = await objects.read_head()
            if new := await objects.swap_head(old, replace(change(old.head), epoch=old.head.epoch + 1), old.weight):
                await allowance.spend(len(new.sealed) + REVISION_BYTES)
                await objects.leave_marker()
                return cls(objects, new)
        raise StoreError(f"Namespace {objects.namespace!r} cannot be taken over, because its owner keeps writing.")

    @property
    def head(self) -> Head:
        return self._stored.head

    @property
    def head_bytes(self) -> int:
        return len(self._stored.sealed) + REVISION_BYTES

    @property
    def ended(self) -> bool:
        return self.deposed or self._in_doubt

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Head]:
        """The committed head, which nothing else changes until the block ends."""
        async with self._turn:
            if self.deposed:
                raise Fenced(self.objects.namespace)
            if self._in_doubt:
                raise StoreError(f"A write to namespace {self.objects.namespace!r} is in doubt. Open it again.")
            yield self.head

    @contextmanager
    def doubtful(self) -> Iterator[None]:
        """Ends the tenure unless the block finishes."""
        try:
            yield
        except BaseException:
            self._in_doubt = True
            raise

    async def swap(self, head: Head, weight: int) -> None:
        assert self._turn.locked()
        with self.doubtful():
            stored = await self.objects.swap_head(self._stored, head, weight)
        if stored is None:
            self.deposed = True
            raise Fenced(self.objects.namespace)
        self._stored = stored

    async def confirm(self) -> None:
        async with self.turn():
            if (await self.objects.read_head()).sealed != self._stored.sealed:
                self.deposed = True
                raise Fenced(self.objects.namespace)

    @contextmanager
    def new_piece(self, sequence: int) -> Iterator[Piece]:
        """An empty piece, whose segments are not garbage until the block ends."""
        piece = Piece(self.head.epoch, secrets.randbits(63), 0, 0, sequence)
        self._unfinished_pieces.add(piece.id)
        try:
            yield piece
        finally:
            self._unfinished_pieces.remove(piece.id)

    async def sweep(self) -> None:
        """Deletes the segments that no head will ever name, even if this owner has been deposed and does not know it.

        A successor keeps only what this head names, and what it writes itself has a later epoch.
        """
        segments = await self.objects.segments(not_before=self._stored.version)
        async with self.turn() as head:
            wanted = {piece.id for piece in head.pieces()} | self._unfinished_pieces
        for name, epoch, piece_id in segments:
            if epoch <= head.epoch and piece_id not in wanted:
                await self.objects.delete(name)
