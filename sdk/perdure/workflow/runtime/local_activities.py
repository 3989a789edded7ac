"""Local activities: the worker runs them during the workflow task, and a marker records each outcome.

The code resumes once for each marker, in the markers' order, so a replay interleaves its branches as they first ran.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from perdure.workflow.interceptors import StartLocalActivityInput
from perdure.workflow.runtime import markers
from perdure.workflow.runtime.activities import ActivityHandle
from perdure.workflow.runtime.arguments import fingerprint
from perdure.workflow.runtime.current import current_run
from perdure.workflow.runtime.handles import cancellation
from perdure.workflow.runtime.steps import write_duration, write_headers
from perdure.workflow.runtime.timers import Timer

if TYPE_CHECKING:
    from perdure.workflow.runtime.run import Run

T = TypeVar("T")


class LocalActivity(ActivityHandle[T]):
    """It is in `run.local_activities` for as long as the workflow task waits for it."""

    is_told_to_stop = False
    _retry_timer: Timer | None = None

    def __init__(self, run: Run, input: StartLocalActivityInput) -> None:
        if not run.loop.is_replaying:
            try:
                run.host.check_local_activity(input.activity)
            except Exception as error:
                run.loop.fail(error)  # Not the run: it can carry on once a worker has the activity.
                raise
        ActivityHandle.__init__(self, run, input, run.task_queue, is_local=True)
        self.input = input
        self.place = run.place()
        self.task = task = PollActivityTaskQueueResponse(activity_id=self.activity_id, attempt=1)
        task.activity_type.name = input.activity
        self.conversion.write(input.args, task.input)
        write_headers(input.headers, task.header)
        if input.retry_policy:
            input.retry_policy.apply_to_proto(task.retry_policy)
        self.scheduled_ns = run.loop.now_ns
        self._enlist(run)

    def describe(self, run: Run, attempt: int, queued_ns: int, started_ns: int) -> PollActivityTaskQueueResponse:
        """The task as a queue would have delivered it."""
        task = PollActivityTaskQueueResponse.FromString(self.task.SerializeToString())
        task.attempt = attempt
        task.current_attempt_scheduled_time.FromNanoseconds(queued_ns)
        task.started_time.FromNanoseconds(started_ns)
        task.workflow_namespace = run.host.namespace
        task.workflow_type.name = run.workflow_type
        task.workflow_execution.workflow_id, task.workflow_execution.run_id = run.workflow_id, run.run_id
        task.scheduled_time.FromNanoseconds(self.scheduled_ns)
        write_duration(self.input.schedule_to_close_timeout, task.schedule_to_close_timeout)
        write_duration(self.input.start_to_close_timeout, task.start_to_close_timeout)
        task.priority.CopyFrom(run.started.priority)
        return task

    def marker(self, note: markers.LocalActivityNote, outcome: Payloads | Failure) -> Command:
        command = markers.marker(markers.LOCAL_ACTIVITY, note)
        recorded = command.record_marker_command_attributes
        recorded.details["arguments"].payloads.add(
            metadata={"encoding": b"binary/plain"}, data=fingerprint(self.task.input)
        )
        if isinstance(outcome, Failure):
            recorded.failure.CopyFrom(outcome)
        else:
            recorded.details["result"].CopyFrom(outcome)
        if self.input.summary:
            self.conversion.write_one(self.input.summary, command.user_metadata.summary)
        return command

    def end(self, run: Run, note: markers.LocalActivityNote, recorded: Any) -> None:
        """Takes a marker's attributes, from its command or from its event."""
        del run.local_activities[self.sequence]
        run.loop.now_ns = max(run.loop.now_ns, note.ended_ns)
        if not recorded.HasField("failure"):
            self._succeed(recorded.details["result"])
        elif note.retry_in_seconds and not self.is_cancel_requested:
            self.task.attempt = note.attempt + 1
            self._retry_timer = Timer(note.retry_in_seconds, self._enlist, (run,))
        else:
            self._fail(recorded.failure, note.retry_state)

    def cancel(self, msg: Any = None) -> bool:
        is_accepted = super().cancel(msg)
        if is_accepted and self.done():
            current_run().local_activities.pop(self.sequence, None)
        return is_accepted

    def _enlist(self, run: Run) -> None:
        run.local_activity_count += 1
        self.sequence = run.local_activity_count
        self._turn = run.turn_count
        self._retry_timer = None
        run.local_activities[self.sequence] = self

    def _is_unsent(self, run: Run) -> bool:
        return self._turn == run.turn_count

    def _request_cancel(self, run: Run, reason: str) -> None:
        if self._retry_timer:
            self._retry_timer.cancel()
            self._fail(cancellation())
        else:
            super()._request_cancel(run, reason)

    def _tell_to_stop(self, run: Run) -> None:
        self.is_told_to_stop = True
