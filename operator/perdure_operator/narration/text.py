"""A run's own values as short text, of bounded size."""

from datetime import datetime

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.failure.v1 import Failure

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def cut(text: str, limit_bytes: int) -> str:
    """At most that many bytes of UTF-8, with a mark where the rest is missing."""
    data = text.encode()
    if len(data) <= limit_bytes:
        return text
    mark = f"... ({len(data)} bytes in all)"
    return data[: limit_bytes - len(mark)].decode(errors="ignore") + mark


def printable(text: str, limit_bytes: int) -> str:
    """One line, in which a workflow's text cannot steer the reader's terminal."""
    shown = (char if char.isprintable() else char.encode("unicode_escape").decode() for char in cut(text, limit_bytes))
    return cut("".join(shown), limit_bytes)


def moment(time: datetime | Timestamp) -> str:
    return f"{time if isinstance(time, datetime) else time.ToDatetime():%Y-%m-%dT%H:%M:%SZ}"


def duration(seconds: float) -> str:
    """In at most two units, as in `20 ms`, `1.5 s` and `3 min 20 s`."""
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.2g} s"
    left = round(seconds)
    counts: list[tuple[int, str]] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or counts:
            counts.append((count, unit))
    return " ".join(f"{count} {unit}" for count, unit in counts[:2] if count)


def failure_text(failure: Failure) -> str:
    """The failure and each of its causes, without stack traces."""
    kind = failure.application_failure_info.type
    if activity := failure.activity_failure_info.activity_type.name:
        text = f"activity {activity} failed"
    elif child := failure.child_workflow_execution_failure_info.workflow_execution.workflow_id:
        text = f"child workflow {child} failed"
    else:
        text = f"{kind}: {failure.message}" if kind else failure.message
    return f"{text}: {failure_text(failure.cause)}" if failure.HasField("cause") else text


def result_text(result: Payloads) -> str:
    return payload_text(result.payloads[0]) if result.payloads else "null"


def payload_text(payload: Payload) -> str:
    encoding = payload.metadata.get("encoding", b"").decode(errors="replace")
    if encoding.startswith("json/"):
        return payload.data.decode(errors="replace")
    return "null" if encoding == "binary/null" else f"({len(payload.data)} bytes of {encoding})"
