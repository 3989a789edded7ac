"""A stream belongs to no namespace, so it counts against its caller's team."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.api.enums.v1.failed_cause_pb2 import RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT

from perdure_operator.engine.errors import ResourceExhausted
from perdure_operator.history.callers import Caller
from perdure_operator.history.pacing import Pace

# A tenant can make any number of ServiceAccounts and WorkflowDeployments, so those of one namespace are one team.
_MEMBER = re.compile(r"(?:system:serviceaccount|workflowdeployment):([^:/]+)")


class Teams:
    def __init__(self, most_streams: int) -> None:
        self._most_streams = most_streams
        self._streams: dict[str, int] = {}
        self._paces: dict[str, Pace] = {}

    @contextmanager
    def stream_of(self, caller: Caller) -> Iterator[Pace]:
        """Raises `ResourceExhausted`. However many streams a team has, they keep one pace."""
        team = f"Namespace {member[1]}" if (member := _MEMBER.match(caller.name)) else f"The caller {caller.name!r}"
        if (streams := self._streams.get(team, 0)) >= self._most_streams:
            reason = f"{team} has as many open streams as it may have: {streams} (the limit open_streams)"
            raise ResourceExhausted(reason, RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT)
        self._streams[team] = streams + 1
        try:
            yield self._paces.setdefault(team, Pace())
        finally:
            self._streams[team] -= 1
            if not self._streams[team]:
                del self._streams[team], self._paces[team]
