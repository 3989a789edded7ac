"""Temporal's requests, commands and events repeat one another's fields, under the same names."""

from functools import cache

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message


def carry(source: Message, target: Message) -> None:
    """Copies each field that is set in `source` and that `target` has too, with the same name and type."""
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
