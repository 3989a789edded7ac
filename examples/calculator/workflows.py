"""The workflow. It decides what happens next, and leaves the work to activities."""

from datetime import timedelta

from perdure import workflow
from perdure.exceptions import ActivityError, ApplicationError

from .interface import Calculator


@workflow.defn
class Average:
    @workflow.run
    async def run(self, numbers: list[float]) -> float | None:
        calculator = workflow.stub(
            Calculator,
            schedule_to_start_timeout=timedelta(minutes=5),  # For a worker to take the task.
            start_to_close_timeout=timedelta(seconds=10),  # For one attempt.
            schedule_to_close_timeout=timedelta(hours=1),  # For all attempts together.
        )
        total = await calculator.add(numbers)
        workflow.logger.info("The total is %s", total)
        try:
            return await calculator.divide(total, len(numbers))
        except ActivityError as error:
            if isinstance(error.cause, ApplicationError) and error.cause.type == "DivisionByZero":
                workflow.logger.warning("No numbers, so no average")
                return None
            raise
