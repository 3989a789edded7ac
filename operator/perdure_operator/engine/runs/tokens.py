"""Task tokens. Event ids are reused by tasks that were never recorded, so a token also holds when its task started."""

from msgspec import DecodeError, Struct, msgpack

from perdure_operator.engine.errors import InvalidArgument, NotFound
from perdure_operator.engine.runs.state import Activity, Run, WorkflowTask


class Token(Struct, array_like=True, gc=False):
    workflow_id: str
    run_id: str
    scheduled_id: int
    started_at: int


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Token).decode


def write(run: Run, scheduled_id: int, started_at: int) -> bytes:
    return _encode(Token(run.workflow_id, run.run_id, scheduled_id, started_at))


def read(data: bytes) -> Token:
    try:
        token = _decode(data)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        token = None
    if token is None or not (token.workflow_id and token.run_id):
        raise InvalidArgument("The task token is missing, damaged, or not one that this server gave out.")
    return token


def workflow_task(run: Run, token: Token) -> WorkflowTask:
    task = run.task
    if task and task.started_id and (task.scheduled_id, task.started_at) == (token.scheduled_id, token.started_at):
        return task
    raise NotFound("Workflow task not found." if run.is_open else "workflow execution already completed")


def activity(run: Run, token: Token) -> Activity:
    part = run.parts.get(token.scheduled_id)
    if isinstance(part, Activity) and part.started_at == token.started_at != 0:
        return part
    if not run.is_open:
        raise NotFound("workflow execution already completed")
    raise NotFound("invalid activityID or activity already timed out or invoking workflow is completed")
