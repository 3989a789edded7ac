"""Priorities order a queue's backlog: 1 goes first, 5 last."""

from temporalio.api.common.v1 import Priority

from perdure_operator.engine.errors import InvalidArgument

DEFAULT = 3
LOWEST = 5


def check(priority: Priority) -> None:
    if priority.priority_key < 0 or not priority.fairness_weight >= 0:
        raise InvalidArgument("A priority's key and fairness weight cannot be negative.")
    if len(priority.fairness_key.encode()) > 64:
        raise InvalidArgument("A priority's fairness key may have at most 64 bytes.")


def level(priority: Priority, inherited: int = DEFAULT) -> int:
    return min(priority.priority_key, LOWEST) or inherited


def inherit(parent: Priority, own: Priority) -> Priority:
    merged = Priority()
    merged.CopyFrom(parent)
    merged.MergeFrom(own)
    return merged
