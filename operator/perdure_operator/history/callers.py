"""Who makes a call, and what they may do in its namespace."""

from enum import StrEnum
from typing import NamedTuple


class Right(StrEnum):
    """None implies another. The first five are verbs in Kubernetes roles."""

    VIEW = "view"  # Ids, types, statuses and counts.
    READ = "read"  # Payloads and failures too.
    START = "start"
    WORK = "work"
    ADMINISTER = "administer"
    MONITOR = "monitor"  # /metrics.
    OPERATE = "operate"  # Only the operator's own replicas and controllers have it.


GRANTABLE = frozenset({Right.VIEW, Right.READ, Right.START, Right.WORK, Right.ADMINISTER})


class Caller(NamedTuple):
    name: str
    rights: frozenset[Right] = frozenset()


NOBODY = Caller("nobody")
