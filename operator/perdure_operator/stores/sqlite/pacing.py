"""Chooses where a commit waits for the disk: on the event loop while that is brief, and in a thread when it is not.

Handing a commit to a thread costs more than a fast disk does. The time that it takes there says little about the disk,
because it includes the wait for the GIL; so the loop tries again now and then, for a small share of its time.
"""

_FREE_SECONDS = 0.0005  # A commit may block the loop for this long and owe nothing.
_REST_PER_SECOND_BLOCKED = 50  # Beyond that, the loop is blocked for at most a fiftieth of the time.
_CREDIT_SECONDS = 1.0  # Rest that can be saved up, so that one hiccup changes nothing.
_LONGEST_REST_SECONDS = 5.0
_SURELY_SLOW_SECONDS = 0.02  # More than the GIL can explain.


class CommitPacer:
    def __init__(self) -> None:
        self._rest_until = float("-inf")
        self._surely_slow = False

    def may_block(self, now: float) -> bool:
        return now >= self._rest_until and not self._surely_slow

    def blocked(self, now: float, seconds: float) -> None:
        if seconds > _FREE_SECONDS:
            rest = min((seconds - _FREE_SECONDS) * _REST_PER_SECOND_BLOCKED, _LONGEST_REST_SECONDS)
            self._rest_until = max(self._rest_until, now - _CREDIT_SECONDS) + rest

    def handed_over(self, seconds: float) -> None:
        self._surely_slow = seconds > _SURELY_SLOW_SECONDS
