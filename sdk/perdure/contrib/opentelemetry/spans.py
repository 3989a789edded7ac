"""What all our spans share. Headers and attributes have the names that Temporal's SDKs use, so a trace crosses them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import msgspec
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from temporalio.api.common.v1 import Payload

from perdure import exceptions, logs

WORKFLOW_ID, RUN_ID, ACTIVITY_ID = "temporalWorkflowID", "temporalRunID", "temporalActivityID"

_HEADER = "_tracer-data"


class Message(Protocol):
    headers: Mapping[str, Payload]


def send_context(message: Message, context: Context | None = None) -> None:
    carrier: dict[str, str] = {}
    propagate.inject(carrier, context)
    if carrier:
        payload = Payload(metadata={"encoding": b"json/plain"}, data=msgspec.json.encode(carrier))
        message.headers = {**message.headers, _HEADER: payload}


def received_context(headers: Mapping[str, Payload]) -> Context:
    """Empty if the header is missing or unreadable: no sender may stop a run with a bad one."""
    try:
        carrier = msgspec.json.decode(headers[_HEADER].data, type=dict[str, str]) if _HEADER in headers else {}
    except (msgspec.DecodeError, UnicodeDecodeError):
        carrier = {}
    return propagate.extract(carrier, Context())


def note_failure(span: trace.Span, error: BaseException) -> None:
    """A cancellation is no error, and nor is one that calls itself benign."""
    is_benign = getattr(error, "category", None) == exceptions.ApplicationErrorCategory.BENIGN
    if isinstance(error, Exception) and not (is_benign or exceptions.is_cancelled_exception(error)):
        span.record_exception(error)
        span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")


@contextmanager
def current_span(tracer: trace.Tracer, name: str, kind: trace.SpanKind, attributes: dict[str, str]) -> Iterator[None]:
    with tracer.start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield
        except Exception as error:
            note_failure(span, error)
            raise


def name_trace_in_logs() -> None:
    """For the rest of this task."""
    if trace_id := trace.get_current_span().get_span_context().trace_id:
        outer = logs.subject.get()
        logs.subject.set(lambda: {**outer(), "trace_id": trace.format_trace_id(trace_id)})
