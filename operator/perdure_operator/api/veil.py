"""Takes out of a response what users' code put into it: payloads, memos and the text of failures."""

from functools import partial
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, SearchAttributes
from temporalio.api.failure.v1 import Failure

from perdure_operator.history.calls import Call, Handler, Later, Outcome, Response
from perdure_operator.history.namespace import Namespace

HIDDEN_FAILURE = "The failure is hidden from a caller without the right to read."


def veiled(handler: Handler) -> Handler:
    """For a handler that returns its outcome, rather than leaving the call with something else."""
    return partial(_handle, handler)


def _handle(handler: Handler, namespace: Namespace, request: Any, call: Call) -> Outcome | None:
    outcome = handler(namespace, request, call)
    if isinstance(outcome, Later):
        return outcome.then(_veil)
    assert isinstance(outcome, Message)
    return _veil(outcome)


def _veil(response: Response) -> Response:
    assert isinstance(response, Message)
    _strip(response)
    return response


def _strip(message: Message) -> None:
    """Goes by type, so that a field which a later API adds is hidden too."""
    if isinstance(message, SearchAttributes):  # They are names, as ids are: a filter would give them away.
        return
    if isinstance(message, Failure):
        message.CopyFrom(Failure(message=HIDDEN_FAILURE))
        return
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        is_map = field.message_type.GetOptions().map_entry
        parts = [value] if isinstance(value, Message) else list(value.values() if is_map else value)
        if isinstance(parts[0], Payload):
            message.ClearField(field.name)
        elif isinstance(parts[0], Message):
            for part in parts:
                _strip(part)
