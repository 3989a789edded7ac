"""Users' data, on its way to a page and back from a form."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.failure.v1 import Failure

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.narration.text import cut, failure_text, payload_text

GLIMPSE_BYTES = 4096
WHOLE_BYTES = 8 * 1024 * 1024

_MOST_ARGUMENTS = 20
_LABELS = {
    "args": "Input",
    "query_result": "Result",
    "success": "Result",
    "failure": "Error",
    "last_failure": "Earlier error",
}


class Value(NamedTuple):
    label: str
    text: str
    is_error: bool = False
    is_cut: bool = False


def values_in(message: Message, limit_bytes: int = GLIMPSE_BYTES) -> Iterator[Value]:
    """Every input, result and failure, at any depth."""
    for field, content in message.ListFields():
        label = _LABELS.get(field.name) or field.name.replace("_", " ").capitalize()
        if isinstance(content, Payloads):
            yield from shown(label, content, limit_bytes)
        elif isinstance(content, Failure):
            yield error(label, content, limit_bytes)
        elif isinstance(content, Message):
            yield from values_in(content, limit_bytes)


def shown(label: str, values: Payloads, limit_bytes: int) -> Iterator[Value]:
    payloads = values.payloads
    for number, payload in enumerate(payloads[:_MOST_ARGUMENTS], start=1):
        yield _limited(f"{label} {number} of {len(payloads)}" if payloads[1:2] else label, pretty(payload), limit_bytes)


def error(label: str, failure: Failure, limit_bytes: int = WHOLE_BYTES) -> Value:
    return _limited(label, "\n\n".join([failure_text(failure), *_traces(failure)]), limit_bytes, is_error=True)


def pretty(payload: Payload) -> str:
    text = payload_text(payload)
    with suppress(msgspec.DecodeError):  # Text of several lines, such as a stack trace, is unreadable as JSON.
        if text.startswith('"') and "\n" in (lines := msgspec.json.decode(text, type=str)):
            return lines
    if len(text) <= GLIMPSE_BYTES:  # Indentation can multiply a value's size by its depth.
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.format(text)
    return text


def arguments(text: str) -> Payloads:
    """JSON values with commas between them. Numbers keep every digit that was typed."""
    try:
        given = msgspec.json.decode(f"[{text.strip().removeprefix(chr(0xFEFF))}]", type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as cause:
        raise InvalidArgument(f'The input cannot be read. {cause}. Text needs straight quotes, as in "yes".') from None
    encoded = (msgspec.json.format(raw, indent=-1) for raw in given)
    return Payloads(payloads=[Payload(metadata={"encoding": b"json/plain"}, data=data) for data in encoded])


def _traces(failure: Failure) -> Iterator[str]:
    if failure.stack_trace:
        yield failure.stack_trace.rstrip()
    if failure.HasField("cause"):
        yield from _traces(failure.cause)


def _limited(label: str, text: str, limit_bytes: int, *, is_error: bool = False) -> Value:
    kept = cut(text, limit_bytes)
    return Value(label, kept, is_error, is_cut=kept != text)
