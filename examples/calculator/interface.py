"""All that a caller needs to know of the calculator."""

from typing import Protocol

from perdure import activity


class Calculator(Protocol):
    @activity.defn
    async def add(self, numbers: list[float]) -> float: ...

    @activity.defn
    async def divide(self, dividend: float, divisor: float) -> float: ...
