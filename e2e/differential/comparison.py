"""Compares two transcripts field by field. Whatever is not compared exactly is named here, with the reason."""

import re
from fnmatch import fnmatchcase
from itertools import zip_longest

from google.protobuf.message import Message
from temporalio.api.enums.v1 import EventType
from temporalio.api.enums.v1.workflow_pb2 import CONTINUE_AS_NEW_INITIATOR_WORKFLOW

# Fields that are left out, as patterns over `EventType.path`.
IGNORED = {
    "*.task_id": "A position in Temporal's internal queues.",
    "WorkflowTaskStarted.history_size_bytes": "Counts the bytes of ids and times, in the server's own encoding.",
}

# Fields that Perdure leaves out on purpose. Where it has one, the value is compared.
OMITTED = {
    "*namespace_id": "Events name a namespace by its name alone.",
    "*TaskStarted.request_id": "Matches up the calls between two of Temporal's services.",
    "*TaskStarted.worker_version.*": "Belongs to the deprecated build ids.",
    "WorkflowExecutionStarted.prev_auto_reset_points.*": "Belongs to the deprecated build ids.",
}

# Fields that Perdure fills in where Temporal does not. Where Temporal has one, the value is compared.
ADDED = {
    "*Failed.workflow_task_completed_event_id": "The task that issued the command.",
    "WorkflowExecutionCancelRequested.cause": "Names a parent's close policy.",
    "WorkflowExecutionContinuedAsNew.initiator": "Says that the workflow asked for it.",
    "WorkflowExecutionSignaled.request_id": "What a repeated signal is known by.",
    "WorkflowExecutionStarted.identity": "A retry keeps who started the run,",
    "WorkflowExecutionStarted.user_metadata.*": "and its summary.",
    "WorkflowTaskFailed.failure.source": "A reset's failure comes from the server.",
}

# Text that is replaced wherever it occurs. A run id becomes the run's name, so what it points to is still compared,
# and of a timestamp only the presence is.
MASKED = {
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "Request and namespace ids are random.",
    r"(?<=worker-)[0-9a-f]{32}": "The name of a worker's sticky queue is random.",
    r"@127\.0\.0\.1:\d+": "Each server's queues are named after it.",
    r'\{"seconds":\d+,"nanos":\d+\}': "The SDK records when a local activity began and ended.",
}


def _drop_chance(event):
    """The SDK reports a set of flags in any order, and a run that continues as new waits out its first second."""
    if event.HasField("workflow_task_completed_event_attributes"):
        event.workflow_task_completed_event_attributes.sdk_metadata.core_used_flags.sort()
        event.workflow_task_completed_event_attributes.sdk_metadata.lang_used_flags.sort()
    if event.workflow_execution_started_event_attributes.initiator == CONTINUE_AS_NEW_INITIATOR_WORKFLOW:
        event.workflow_execution_started_event_attributes.ClearField("first_workflow_task_backoff")
    if event.HasField("workflow_execution_continued_as_new_event_attributes"):
        event.workflow_execution_continued_as_new_event_attributes.ClearField("backoff_start_interval")


def differences(expected, actual):
    """Yields the name of each field that differs, and a description."""
    if expected.error or actual.error:
        yield "error", f"{expected.error or 'no error'} on the reference, and {actual.error or 'no error'} here"
    if expected.answers != actual.answers:
        yield "answers", f"expected {dict(expected.answers)}, got {dict(actual.answers)}"
    expected_runs, actual_runs = _describe(expected), _describe(actual)
    for run in expected_runs | actual_runs:
        for event_id, (wanted, found) in enumerate(
            zip_longest(expected_runs.get(run, []), actual_runs.get(run, []), fillvalue=("nothing", {})), start=1
        ):
            if wanted[0] != found[0]:
                before = [kind for kind, _ in expected_runs.get(run, [])[: event_id - 1][-4:]]
                yield f"{wanted[0]}/{found[0]}", f"{run} event {event_id}, after {before}: expected/got"
                break
            for path in wanted[1] | found[1]:
                theirs, ours = wanted[1].get(path), found[1].get(path)
                if theirs != ours and not _matches(path, OMITTED if ours is None else ADDED if theirs is None else {}):
                    yield path, f"{run} event {event_id}: expected {theirs!r}, got {ours!r}"


def _matches(path, patterns):
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def _describe(transcript):
    names, counts = {}, {}
    for workflow_id, run_id in transcript.histories:
        counts[workflow_id] = counts.get(workflow_id, 0) + 1
        names[run_id] = f"{workflow_id} run {counts[workflow_id]}"
    return {
        names[run_id]: [_describe_event(event, names) for event in events]
        for (_, run_id), events in transcript.histories.items()
    }


def _describe_event(event, names):
    kind = EventType.Name(event.event_type).removeprefix("EVENT_TYPE_").title().replace("_", "")
    _drop_chance(event)
    fields = {}
    for path, value in _flatten(kind, event):
        path = path.replace(f".{event.WhichOneof('attributes')}", "")
        if not _matches(path, IGNORED):
            fields[path] = _mask(value, names) if isinstance(value, str) else value
    return kind, fields


def _flatten(path, value):
    """An empty message gives nothing, like an absent one: SDKs read the same defaults from both."""
    if isinstance(value, Message) and value.DESCRIPTOR.name == "Timestamp":
        yield path, "a time"
    elif isinstance(value, Message):
        for field, inner in value.ListFields():
            yield from _flatten(f"{path}.{field.name}", inner)
    elif isinstance(value, bytes):
        yield path, value.decode(errors="backslashreplace")
    elif isinstance(value, str | int | float):
        yield path, value
    else:
        for key, inner in value.items() if hasattr(value, "items") else enumerate(value):
            yield from _flatten(f"{path}.{key}", inner)


def _mask(text, names):
    for run_id, name in names.items():
        text = text.replace(run_id, name)
    for pattern in MASKED:
        text = re.sub(pattern, "...", text)
    return text
