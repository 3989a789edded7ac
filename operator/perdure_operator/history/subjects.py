"""What a call is about, as fields for a log line."""

from contextlib import suppress

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.runs import tokens
from perdure_operator.history.calls import Call, Errand

_LONGEST = 1000


def subject_of(call: Call) -> dict[str, str]:
    request = call if isinstance(call, Errand) else call.request
    named = getattr(request, "workflow_execution", None) or getattr(request, "execution", request)
    if task_token := getattr(request, "task_token", b""):
        with suppress(InvalidArgument):
            named = tokens.read(task_token)
    ids = {name: getattr(named, name, "") for name in ("workflow_id", "run_id", "job_id", "schedule_id")}
    return {name: value[:_LONGEST] for name, value in ids.items() if value}
