"""What a workflow task's earlier commands will have done, so that all can be checked before any takes effect."""

from msgspec import Struct
from temporalio.api.common.v1 import Memo, SearchAttributes
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.protocol.v1 import Message

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Run


class BadCommand(InvalidArgument):
    """For a fault that has a cause of its own, other than that of its kind of command."""

    def __init__(self, message: str, cause: WorkflowTaskFailedCause.ValueType) -> None:
        super().__init__(message)
        self.cause = cause


class Draft(Struct):
    run: Run
    context: Context
    identity: str
    completed_id: int  # Of the task's own event, which those of its commands follow.
    event_id: int  # That the command in hand will get.

    activities: dict[str, int] = {}
    eager: list[str] = []  # Those of them that the worker would like to run itself.
    cancelled_activities: set[int] = set()
    timers: dict[str, bool] = {}  # Whether each that was started or cancelled is now running.
    children: int = 0
    external_requests: int = 0
    messages: dict[str, Message] = {}
    update_steps: dict[str, str] = {}
    memo: Memo | None = None
    search_attributes: SearchAttributes | None = None

    def check_room(self, what: str, pending: int, limit: int, cause: WorkflowTaskFailedCause.ValueType) -> None:
        if pending >= limit:
            raise BadCommand(f"The number of pending {what} has reached the limit of {limit} for one run.", cause)
