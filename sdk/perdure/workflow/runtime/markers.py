"""Markers: what a run records for its own replay. The server stores them unread."""

from typing import TypeVar

import msgspec
from temporalio.api.command.v1 import Command
from temporalio.api.enums.v1.command_type_pb2 import COMMAND_TYPE_RECORD_MARKER
from temporalio.api.history.v1 import MarkerRecordedEventAttributes

LOCAL_ACTIVITY = "perdure.local_activity.v1"
PATCH = "perdure.patch.v1"

NOTE = "note"  # The detail that holds one of the structures below. It has none of the user's data, and sees no codec.


class LocalActivityNote(msgspec.Struct, omit_defaults=True):
    number: int  # Among the run's local activities.
    activity_type: str
    activity_id: str
    attempt: int
    ended_ns: int = 0
    retry_state: int = 0
    retry_in_seconds: float = 0  # Set if the next attempt is too far off to wait for in the worker.


class PatchNote(msgspec.Struct):
    id: str
    deprecated: bool


NoteT = TypeVar("NoteT", LocalActivityNote, PatchNote)


def marker(name: str, note: LocalActivityNote | PatchNote) -> Command:
    command = Command(command_type=COMMAND_TYPE_RECORD_MARKER)
    command.record_marker_command_attributes.marker_name = name
    payload = command.record_marker_command_attributes.details[NOTE].payloads.add()
    payload.metadata["encoding"] = b"json/plain"
    payload.data = msgspec.json.encode(note)
    return command


def read_note(recorded: MarkerRecordedEventAttributes, kind: type[NoteT]) -> NoteT:
    return msgspec.json.decode(recorded.details[NOTE].payloads[0].data, type=kind)
