"""One workflow that runs any program, in such a way that a correct server can write only one history for it.

A run never waits for two things that could arrive in either order. Whatever comes from outside, it asks of the driver
and then parks; the driver acts only once the run is at rest.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    ChildWorkflowError,
    WorkflowAlreadyStartedError,
)

from e2e.differential import activities
from e2e.differential.programs import Program, Step
from e2e.differential.stage import Stage

COLOUR = SearchAttributeKey.for_keyword("Colour")
NOBODY = "nobody"  # A queue without a worker, and a workflow that does not exist.
SOON = timedelta(milliseconds=10)
SECOND = timedelta(seconds=1)
NEVER = timedelta(hours=1)
TASK_TIMEOUT = timedelta(minutes=2)  # A loaded machine must not add a timeout to one history.


def retries(attempts):
    return RetryPolicy(SOON, maximum_attempts=attempts, non_retryable_error_types=["Listed"])


def run_retries(attempts):
    """With a shorter interval, the server would wait for as much as was left of the failed run's first second."""
    return RetryPolicy(SECOND, maximum_attempts=attempts) if attempts else None


@workflow.defn(sandboxed=False)
class Interpreter:
    def __init__(self):
        self.stage = Stage.of(workflow.info().task_queue)
        self.step = ""
        self.releases = 0
        self.notes = []
        self.cancelled = False

    @workflow.run
    async def run(self, program: Program, waits_for_parent: bool) -> list:
        # Otherwise a child's end would race with the task that tells its parent of its start.
        if waits_for_parent and workflow.info().attempt == 1:
            await self.wait_for_parent()
        for step in program.steps:
            self.step = f"{workflow.info().workflow_id}/{step.name}.{workflow.info().attempt}"
            try:
                await getattr(self, step.kind)(**step.options)
            except (ActivityError, ChildWorkflowError, WorkflowAlreadyStartedError) as error:
                self.notes.append(f"{step.name}: {type(error.__cause__ or error).__name__}")
        return self.notes

    @workflow.signal
    def release(self) -> None:
        self.releases += 1

    @workflow.signal
    def note(self, text: str) -> None:
        self.notes.append(text)

    @workflow.query
    def noted(self) -> list:
        return self.notes

    @workflow.update(unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def change(self, outcome: str) -> str:
        if outcome == "fails":
            raise ApplicationError("The change failed.", 7, type="Unchanged")
        if outcome == "runs_activity":
            await self.activity(failures=0, attempts=1, refusal="retryable")
        await workflow.wait_condition(lambda: outcome != "hangs")
        return outcome

    @change.validator
    def check_change(self, outcome: str) -> None:
        if outcome == "rejected":
            raise ValueError("The change is not allowed.")

    def ask(self, action, *arguments):
        """The driver does it once, however often this step is replayed."""
        self.stage.ask(self.step, action, workflow.info().workflow_id, *arguments)

    async def park(self):
        await workflow.wait_condition(lambda: self.releases > 0)
        self.releases -= 1

    async def pause(self, action="release", *arguments):
        self.ask(action, *arguments)
        await self.park()

    async def wait_for_parent(self):
        self.stage.announce(workflow.info().workflow_id)
        try:
            await self.park()
        except asyncio.CancelledError:
            await self.park()
            raise

    # Activities

    def start(self, function, *arguments, **options):
        options = {"start_to_close_timeout": NEVER} | options
        return workflow.start_activity(function, args=arguments, **options)

    async def activity(self, failures, attempts, refusal):
        self.notes.append(await self.start(activities.flaky, failures, refusal, retry_policy=retries(attempts)))

    async def local_activity(self, failures):
        options = {"start_to_close_timeout": NEVER, "retry_policy": retries(1)}
        await workflow.execute_local_activity(activities.flaky, args=[failures, "retryable"], **options)

    async def late_activity(self, timeout, attempts):
        await self.start(
            activities.hand_over, self.step, retry_policy=retries(attempts), **{f"{timeout}_timeout": SECOND}
        )

    async def unserved_activity(self, timeout):
        await self.start(activities.hand_over, self.step, task_queue=NOBODY, **{f"{timeout}_timeout": SECOND})

    async def cancel_waiting_activity(self, how):
        cancellation = workflow.ActivityCancellationType[how]
        handle = self.start(activities.hand_over, self.step, task_queue=NOBODY, cancellation_type=cancellation)
        await self.timer(1)
        handle.cancel()
        with suppress(ActivityError):
            await handle
        await self.pause()

    async def cancel_running_activity(self, obeys):
        cancellation = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        handle = self.start(activities.beat, self.step, obeys, cancellation_type=cancellation, heartbeat_timeout=NEVER)
        await self.pause("release_once_announced", self.step)
        handle.cancel()
        await handle

    async def fan_out(self, order, by_id):
        names = [f"{self.step}/{number}" for number in range(len(order))]
        handles = [self.start(activities.hand_over, name, activity_id=name, retry_policy=retries(1)) for name in names]
        self.ask("finish_activities", [names[number] for number in order], by_id)
        await asyncio.gather(*handles, return_exceptions=True)

    # Timers

    async def timer(self, milliseconds):
        await workflow.sleep(timedelta(milliseconds=milliseconds), summary="a nap")

    async def cancel_timer(self):
        timer = asyncio.create_task(workflow.sleep(NEVER))
        await self.timer(1)
        timer.cancel()
        await asyncio.gather(timer, return_exceptions=True)

    async def leave_pending(self, what):
        if what == "timer":
            self.pending = asyncio.create_task(workflow.sleep(NEVER))
        elif what == "activity":
            self.pending = self.start(activities.hand_over, self.step, task_queue=NOBODY)
        else:
            await self.pause("leave_update", self.step)

    # Messages

    async def signals(self, count):
        await self.pause("signal", count)

    async def buffered_signals(self, count):
        await self.hold_task_open(count)
        await self.pause()

    async def hold_task_open(self, signal_count):
        arguments = [f"{self.step}/held", signal_count]
        await workflow.execute_local_activity(activities.await_signals, args=arguments, start_to_close_timeout=NEVER)

    async def update(self, outcome):
        await self.pause("update", self.step, outcome)

    async def survive_cancellation(self):
        if self.cancelled:  # A run hears of only the first request.
            return
        with suppress(asyncio.CancelledError):
            await self.get_cancelled()
        self.cancelled = True

    async def call_nobody(self, how):
        handle = workflow.get_external_workflow_handle(NOBODY)
        with suppress(ApplicationError):
            await (handle.signal("note", "anyone there?") if how == "signal" else handle.cancel())

    # Children

    async def start_child(self, program, **options):
        options = {"id": self.step, "task_timeout": TASK_TIMEOUT, "memo": {"parent": "yes"}} | options
        return await workflow.start_child_workflow(Interpreter.run, args=[program, True], **options)

    async def child(self, program, meddle):
        handle = await self.start_child(program, retry_policy=run_retries(program["attempts"]))
        await self.pause("release_once_child_rests", handle.id)
        if meddle == "signal":
            await handle.signal(Interpreter.note, "from the parent")
        elif meddle == "cancel":
            await workflow.get_external_workflow_handle(handle.id).cancel()
        self.step += "/end"
        self.ask("terminate_child" if meddle == "terminate" else "release_child", handle.id)
        await handle

    async def orphan(self, policy):
        program = Program([Step("complete", "complete", {})], attempts=0)
        self.pending = await self.start_child(program, parent_close_policy=workflow.ParentClosePolicy[policy])
        await self.pause("adopt", self.step, policy)

    async def duplicate_child(self):
        await self.start_child(Program([], attempts=0), id=workflow.info().workflow_id)

    # The run itself

    async def upsert(self, what, remove):
        if what == "memo":
            workflow.upsert_memo({"step": self.step} | ({"parent": None} if remove else {}))
        elif what == "search_attribute":
            workflow.upsert_search_attributes([COLOUR.value_unset() if remove else COLOUR.value_set("red")])
        else:
            workflow.patched("the-patch")

    async def bug(self):
        if self.stage.is_first_time(self.step):
            raise RuntimeError("This code is fixed by the next attempt.")

    async def reset(self):
        await self.pause()  # The task that is done again must hold no local activity, which would race with a query.
        self.step += "/again"
        await self.pause("reset")

    # Endings

    async def complete(self):
        pass

    async def complete_past_signal(self):
        await self.hold_task_open(1)

    async def fail(self, until_attempt, retryable):
        if workflow.info().attempt < until_attempt:
            raise ApplicationError("The run failed.", self.notes, type="Failed", non_retryable=not retryable)

    async def get_cancelled(self):
        if self.cancelled:
            return
        await self.pause("cancel")

    async def get_terminated(self):
        await self.pause("terminate")

    async def time_out(self):
        workflow.continue_as_new(args=[Program([], attempts=0), False], task_queue=NOBODY, run_timeout=SECOND)

    async def continue_as_new(self, program):
        workflow.continue_as_new(args=[program, False])
