"""Shortcuts through Temporal's messages."""

from functools import cache, lru_cache

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from temporalio.api.history.v1 import HistoryEvent


def carry(source: Message, target: Message) -> None:
    """Copies each field that is set in `source` and that `target` has too, with the same name and type.

    Requests, commands and events repeat one another's fields.
    """
    shared = _shared_fields(source.DESCRIPTOR, target.DESCRIPTOR)
    target.SetInParent()
    for field, value in source.ListFields():
        if (name := shared.get(field.number)) is None:
            continue
        if isinstance(value, str | int | float | bytes):
            setattr(target, name, value)
        else:
            getattr(target, name).MergeFrom(value)


@cache
def _shared_fields(source: Descriptor, target: Descriptor) -> dict[int, str]:
    return {
        field.number: field.name
        for field in source.fields
        if (other := target.fields_by_name.get(field.name))
        and (other.type, other.is_repeated) == (field.type, field.is_repeated)
        and (other.message_type == field.message_type or other.is_repeated)  # Each map has its own type of entry.
    }


def as_history(event: HistoryEvent) -> bytes:
    """The encoding of a `History` of this one event. Such encodings, joined, are that of a history of them all."""
    data = event.SerializeToString()
    return _field_header(len(data)) + data


@lru_cache(maxsize=4096)
def _field_header(size: int) -> bytes:
    # A History's events and a BytesValue's value are both field 1, and are framed alike.
    return BytesValue(value=bytes(size)).SerializeToString()[:-size]
