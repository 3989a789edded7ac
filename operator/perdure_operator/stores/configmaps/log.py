"""The stored form of a namespace's history, and when it is worth compacting. Nothing here does I/O but on files."""

import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from perdure_operator.stores.contract import Batch
from perdure_operator.stores.portable import Hold

FORMAT_VERSION = 1
SEGMENT_BYTES = 900 << 10  # A ConfigMap holds 1 MiB.
TAIL_BYTES = 8 << 10  # Every commit writes the tail again.
MERGE_PIECES = 32
MERGED_BYTES = 512 << 10  # A piece of this size is not merged again.
SNAPSHOT_MIN_BYTES = 1 << 20
# Data that compresses better than this is weighed as if it did not, so that a budget bounds disk and replay too.
MAX_COMPRESSION = 16

_PACKED_LEVEL = 6
_RECORD_HEADER = struct.Struct(">QQ")  # sequence, length
_decode_batch = msgspec.msgpack.Decoder(Batch).decode


class Mark(NamedTuple):
    """How many batches have been committed, and a checksum of them all."""

    sequence: int = 0
    checksum: int = 0

    def after(self, encoded_batch: bytes) -> "Mark":
        return Mark(self.sequence + 1, zlib.crc32(encoded_batch, self.checksum))


class Piece(NamedTuple):
    """Compressed records, or a compressed snapshot, in as many segments as it takes."""

    epoch: int
    id: int  # Random, so that no name is ever used twice, even after a restore has set the epoch back.
    segments: int
    size: int
    sequence: int  # Of the last batch in it.


class Head(Struct, array_like=True, frozen=True):
    epoch: int = 0
    hold: Hold | None = None
    mark: Mark = Mark()
    snapshot: Piece | None = None
    log: tuple[Piece, ...] = ()  # The first may begin with batches that the snapshot has too.
    tail: bytes = b""  # The records after the log.
    # Since the snapshot:
    logged_bytes: int = 0
    dropped_runs: int = 0

    def pieces(self) -> tuple[Piece, ...]:
        return self.log if self.snapshot is None else (self.snapshot, *self.log)

    def size(self) -> int:
        return sum(piece.size for piece in self.pieces()) + len(self.tail)

    def to_merge(self) -> tuple[Piece, ...]:
        """The small pieces at the end of the log, once there are many; but none that dwarfs those after it."""
        start = len(self.log)
        while start and self.log[start - 1].size < MERGED_BYTES:
            start -= 1
        small = self.log[start:]
        if len(small) < MERGE_PIECES:
            return ()
        while len(small) > 2 and small[0].size > sum(piece.size for piece in small[1:]) / 2:
            small = small[1:]
        return small

    def wants_snapshot(self, *, short_of_room: bool) -> bool:
        snapshot_bytes = self.snapshot.size if self.snapshot else 0
        log_bytes = max(self.size() - snapshot_bytes, self.logged_bytes // MAX_COMPRESSION)
        if short_of_room and (self.dropped_runs or log_bytes > max(snapshot_bytes / 8, SNAPSHOT_MIN_BYTES)):
            return True
        return self.logged_bytes > 0 and log_bytes > max(snapshot_bytes / 2, SNAPSHOT_MIN_BYTES)

    def with_merge(self, inputs: tuple[Piece, ...], merged: Piece) -> "Head":
        if inputs[-1] not in self.log:  # A snapshot has overtaken the merge.
            return self
        log = (merged if piece == inputs[-1] else piece for piece in self.log if piece not in inputs[:-1])
        return replace(self, log=tuple(log))

    def with_snapshot(self, snapshot: Piece, began_at: "Head") -> "Head":
        return replace(
            self,
            snapshot=snapshot,
            log=tuple(piece for piece in self.log if piece.sequence > snapshot.sequence),
            logged_bytes=self.logged_bytes - began_at.logged_bytes,
            dropped_runs=self.dropped_runs - began_at.dropped_runs,
        )


def record(sequence: int, encoded_batch: bytes) -> bytes:
    """Records can be joined end to end, and make one compressed stream."""
    return zstandard.compress(_RECORD_HEADER.pack(sequence, len(encoded_batch)) + encoded_batch)


def batches(records: bytes, after_sequence: int) -> Iterator[tuple[bytes, Batch]]:
    with _expanded(records) as stream:
        while header := stream.read(_RECORD_HEADER.size):
            sequence, length = _RECORD_HEADER.unpack(header)
            encoded = stream.read(length)
            if sequence > after_sequence:
                yield encoded, _decode_batch(encoded)


def pack(source: IO[bytes], target: IO[bytes]) -> None:
    zstandard.ZstdCompressor(_PACKED_LEVEL).copy_stream(source, target)
    target.seek(0)


def repack(records: bytes, target: IO[bytes]) -> None:
    """Compresses records together, which does far better than each did alone."""
    with _expanded(records) as stream:
        pack(stream, target)


def _expanded(records: bytes) -> IO[bytes]:
    return zstandard.ZstdDecompressor().stream_reader(records, read_across_frames=True)
