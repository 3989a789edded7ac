"""Index keys that every store shares. They are short, and compare bytewise as their values do.

They are part of the stored format: changing one needs a new format version.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from perdure_operator.stores.contract import AttributeValue

AFTER_ANY_VALUE = b"\xff" * 9  # A number has eight bytes, and no UTF-8 holds this one.

# PostgreSQL indexes about 2,700 bytes. Only a raised limit lets text be longer, and it then ends in its digest.
_LONGEST_TEXT_BYTES = 2400
_SIGN = 1 << 63


def receipt_key(workflow_id: str, request_id: str) -> bytes:
    return _digest(f"{len(workflow_id)}:{workflow_id}{request_id}".encode(), 16)


def receipts(rows: Iterable[tuple[str, str, int]]) -> list[tuple[bytes, int]]:
    return [(receipt_key(workflow_id, request_id), run) for workflow_id, request_id, run in rows]


@lru_cache(maxsize=1024)
def name_prefix(name: str) -> bytes:
    """What all the terms of a search attribute begin with."""
    return _digest(name.encode(), 8)


def type_prefix(name: str, value: AttributeValue) -> bytes:
    """What its terms begin with if they can be compared with this value."""
    return name_prefix(name) + (b"t" if isinstance(value, str) else b"f" if isinstance(value, float) else b"i")


def term(name: str, value: AttributeValue) -> bytes:
    """One value of one search attribute."""
    return type_prefix(name, value) + _sortable(value)


def terms(attributes: Iterable[tuple[int, list[tuple[str, AttributeValue]]]]) -> list[tuple[int, bytes]]:
    """The distinct terms of each run. Where a run is named twice, the later entry replaces the earlier."""
    return [(run, each) for run, values in dict(attributes).items() for each in {term(*value) for value in values}]


def _sortable(value: AttributeValue) -> bytes:
    if isinstance(value, str):
        text = value.encode()
        if len(text) > _LONGEST_TEXT_BYTES:
            return text[:_LONGEST_TEXT_BYTES] + _digest(text, 16).hex().encode()
        return text
    if isinstance(value, float):
        bits = int.from_bytes(struct.pack(">d", abs(value)))
        value = -bits if value < 0 else bits
    return (value + _SIGN).to_bytes(8)


def _digest(data: bytes, size: int) -> bytes:
    return blake2b(data, digest_size=size).digest()
