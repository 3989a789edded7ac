"""The workflows that the client's tests talk to."""

from datetime import timedelta
from decimal import Decimal

from perdure import activity, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ApplicationError

TALLY = {"id": "tally", "task_queue": "tallies"}


@workflow.defn
class Tally:
    @workflow.init
    def __init__(self, start: Decimal) -> None:
        self.sum = start
        self.ending = ""

    @workflow.run
    async def run(self, start: Decimal) -> Decimal:
        await workflow.wait_condition(lambda: bool(self.ending))
        if self.ending == "fail":
            raise ApplicationError("It does not add up.", self.sum)
        if self.ending == "continue":
            workflow.continue_as_new(self.sum)
        return self.sum

    @workflow.signal
    def add(self, amount: Decimal) -> None:
        self.sum += amount

    @workflow.signal
    def end(self, how: str = "complete") -> None:
        self.ending = how

    @workflow.query
    def total(self) -> Decimal:
        return self.sum

    @workflow.update
    async def withdraw(self, amount: Decimal) -> Decimal:
        await workflow.wait_condition(lambda: self.sum >= amount)
        self.sum -= amount
        return self.sum

    @withdraw.validator
    def check(self, amount: Decimal) -> None:
        if amount <= 0:
            raise ValueError("Withdraw a positive amount.")


@workflow.defn
class Double:
    @workflow.run
    async def run(self, amount: Decimal) -> Decimal:
        return amount * 2


@activity.defn
async def ask_a_person() -> Decimal:
    await activity.client().get_workflow_handle("tally").signal(Tally.end)
    activity.raise_complete_async()


@workflow.defn
class Survey:
    """Ends the workflow `tally` once its question is out."""

    @workflow.run
    async def run(self) -> Decimal:
        return await workflow.execute_activity(
            ask_a_person,
            activity_id="question",
            start_to_close_timeout=timedelta(days=1),
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )


SERVED = {"task_queue": "tallies", "workflows": [Tally, Double, Survey], "activities": [ask_a_person]}
