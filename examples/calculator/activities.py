"""The calculator itself. An activity may do anything: call a service, read a file, take an hour."""

from perdure import activity
from perdure.exceptions import ApplicationError

from .interface import Calculator


class PocketCalculator(Calculator):
    async def add(self, numbers: list[float]) -> float:
        activity.logger.info("Adding %d numbers", len(numbers))
        return sum(numbers)

    async def divide(self, dividend: float, divisor: float) -> float:
        if divisor == 0:
            raise ApplicationError("Cannot divide by zero.", type="DivisionByZero", non_retryable=True)
        return dividend / divisor
