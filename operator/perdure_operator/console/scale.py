"""A time axis on which a step of milliseconds and a sleep of months can both be seen.

Each gap between two instants takes room by the logarithm of its length, so order is exact and proportion is not.
"""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise

from perdure_operator.engine.times import MILLISECOND, MINUTE

_UNIT = 5 * MILLISECOND  # Gaps shorter than this are drawn nearly to scale.
_TICK_SPACING = 17
_NARROWEST_FOLD = 2


class Scale:
    """Places are percentages of the width."""

    def __init__(self, instants: Iterable[int]) -> None:
        ordered = sorted(set(instants))
        rooms = [0.0, *accumulate(math.log1p((later - earlier) / _UNIT) for earlier, later in pairwise(ordered))]
        self.places = {at: round(100 * room / (rooms[-1] or 1), 2) for at, room in zip(ordered, rooms, strict=False)}

    def ticks(self) -> list[int]:
        """The first instant, the last, and others that leave room for a label."""
        ticks: list[int] = []
        for at, place in self.places.items():
            if not ticks or place == 100 or self.places[ticks[-1]] + _TICK_SPACING <= place <= 100 - _TICK_SPACING:
                ticks.append(at)
        return list({self.places[at]: at for at in ticks}.values())

    def folds(self) -> list[tuple[float, float]]:
        """Where the long, quiet stretches begin and end."""
        return [
            (left, right)
            for (earlier, left), (later, right) in pairwise(self.places.items())
            if later - earlier >= MINUTE and right - left >= _NARROWEST_FOLD
        ]
