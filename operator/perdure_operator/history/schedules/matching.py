"""Filters on schedules. They are few enough to be in memory, so a condition is tested here and not in the store."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.schedules.state import Schedule
from perdure_operator.engine.search_attributes import KEYWORD, IndexValue, Types, index_values
from perdure_operator.history.filters import parse_filter
from perdure_operator.stores.conditions import AllOf, AnyOf, Attribute, Column, Condition, Not

Values = Mapping[str, Sequence[IndexValue]]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "starts_with": str.startswith,
}


def matcher(query: str, custom: Types) -> Callable[[Schedule], bool]:
    found = parse_filter(query, {**custom, "ScheduleId": KEYWORD})
    if found.group_by_status:
        raise InvalidArgument("GROUP BY is for counting runs, not schedules.")
    if found.condition is None:
        return lambda schedule: True
    holds = _compile(found.condition)
    return lambda schedule: holds(_values(schedule))


def _values(schedule: Schedule) -> Values:
    values: dict[str, list[IndexValue]] = {}
    for name, value in index_values(schedule.definition.attributes):
        values.setdefault(name, []).append(value)
    values["ScheduleId"] = [schedule.definition.schedule_id]
    values["TemporalSchedulePaused"] = [int(schedule.progress.paused)]
    return values


def _compile(condition: Condition) -> Callable[[Values], bool]:
    match condition:
        case Attribute(name):
            return lambda values: any(_passes(value, condition) for value in values.get(name, ()))
        case Not(inner):
            holds = _compile(inner)
            return lambda values: not holds(values)
        case AllOf(conditions) | AnyOf(conditions):
            combine, parts = all if isinstance(condition, AllOf) else any, list(map(_compile, conditions))
            return lambda values: combine(part(values) for part in parts)
        case Column():
            raise InvalidArgument(
                "This is an invalid query: it names an attribute that only runs have. "
                "A schedule has ScheduleId, TemporalSchedulePaused and its own search attributes."
            )


def _passes(value: IndexValue, test: Attribute) -> bool:
    if test.operator == "exists":
        return True
    if test.operator == "in":
        return value in test.values
    # An attribute may have been registered again, with another type, since the schedule was given its value.
    is_comparable = isinstance(value, str) == isinstance(test.values[0], str)
    return is_comparable and _COMPARISONS[test.operator](value, test.values[0])
