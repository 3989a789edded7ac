"""Shortcuts through Temporal's messages."""

from functools import cache, lru_cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from perdure_operator.engine.times import SECOND

_Names = dict[FieldDescriptor, str]


def new_event(event_type: EventType.ValueType, instant: int) -> HistoryEvent:
    event = HistoryEvent()  # Setting its fields takes two thirds as long as passing them.
    event.event_type, time = event_type, event.event_time
    time.seconds, time.nanos = divmod(instant, SECOND)
    return event


def carry(source: Message, target: Message) -> None:
    """Copies each field that is set in `source` and that `target` has too, with the same name and type.

    Requests, commands and events repeat one another's fields.
    """
    scalars, composites = _shared_fields(source.DESCRIPTOR, target.DESCRIPTOR)
    target.SetInParent()
    for field, value in source.ListFields():
        if name := scalars.get(field):
            setattr(target, name, value)
        elif name := composites.get(field):
            getattr(target, name).MergeFrom(value)


@cache
def _shared_fields(source: Descriptor, target: Descriptor) -> tuple[_Names, _Names]:
    shared = {
        field: field.name
        for field in source.fields
        if (other := target.fields_by_name.get(field.name))
        and (other.type, other.is_repeated) == (field.type, field.is_repeated)
        and (other.message_type == field.message_type or other.is_repeated)  # Each map has its own type of entry.
    }
    composites = {field: name for field, name in shared.items() if field.message_type or field.is_repeated}
    return {field: name for field, name in shared.items() if field not in composites}, composites


def as_history(event: HistoryEvent) -> bytes:
    """The encoding of a `History` of this one event. Such encodings, joined, are that of a history of them all."""
    data = event.SerializeToString()
    return _field_header(len(data)) + data


@lru_cache(maxsize=4096)
def _field_header(size: int) -> bytes:
    # A History's events and a BytesValue's value are both field 1, and are framed alike.
    return BytesValue(value=bytes(size)).SerializeToString()[:-size]
