"""Lists and counts as SQL that both SQLite and PostgreSQL accept. No value ever becomes part of a query's text."""

import sys
from collections.abc import Container, Iterable, Iterator, Sequence

from perdure_operator.stores import keys
from perdure_operator.stores.conditions import AllOf, AnyOf, Attribute, Column, Condition, Not, Operator
from perdure_operator.stores.contract import STILL_OPEN, Position, RunRow, StoredRun

Value = str | int | float | bytes
ListedRow = tuple[int, int, int | None, int | None, bytes]  # close time, key, wake_at, part, state

_COLUMNS = {name: f"runs.{name}" for name in RunRow._fields} | {
    "duration": f"(nullif(runs.close_time, {STILL_OPEN}) - runs.execution_time)"
}


class Query:
    """Builds one statement, and gathers its `values` in the order of their placeholders.

    A test of a search attribute is normally made run by run, which fills a page soon if many runs pass it. For the
    tests in `rare`, the runs that pass are looked up first.
    """

    def __init__(self, namespace_id: int, placeholder: str, rare: Container[Attribute] = ()) -> None:
        self.values: list[Value] = []
        self._namespace = f"namespace = {namespace_id:d}"
        self._placeholder = placeholder
        self._rare = rare

    def page(self, condition: Condition | None, after: Position | None, limit: int, parts: Sequence[int]) -> str:
        """Selects `ListedRow`s, in no order."""
        where = self._where(condition)
        if after is not None:
            where += f" AND (close_time, key) < ({self._bind_all(after)})"
        return f"""
            SELECT close_time, key, wake_at, part, state FROM (
                SELECT close_time, key, wake_at FROM runs WHERE {where}
                ORDER BY close_time DESC, key DESC LIMIT {self._bind(limit)}
            ) AS page
            LEFT JOIN parts ON {self._namespace} AND run = key AND part IN ({self._bind_all(parts)})
        """

    def count(self, condition: Condition | None) -> str:
        return f"SELECT status, count(*) FROM runs WHERE {self._where(condition)} GROUP BY status"

    def holders(self, test: Attribute) -> str:
        """Selects the key of each run that passes the test, once for each value that does."""
        return f"SELECT run FROM attributes WHERE {self._namespace} AND {self._terms(test)}"

    def _where(self, condition: Condition | None) -> str:
        return self._namespace if condition is None else f"{self._namespace} AND {self._holds(condition)}"

    def _holds(self, condition: Condition) -> str:
        match condition:
            case Column(name, operator, values):
                return self._compare(_COLUMNS[name], operator, values)
            case Attribute() if condition in self._rare:
                return f"runs.key IN ({self.holders(condition)})"
            case Attribute():
                return f"EXISTS ({self.holders(condition)} AND run = runs.key)"
            case Not(inner):
                # A test of an empty column is NULL, and so would its plain NOT be.
                return f"({self._holds(inner)}) IS NOT TRUE"
            case AllOf(conditions):
                return f"({' AND '.join(map(self._holds, conditions)) or 'TRUE'})"
            case AnyOf(conditions):
                return f"({' OR '.join(map(self._holds, conditions)) or 'FALSE'})"

    def _compare(self, column: str, operator: Operator, values: Sequence[Value]) -> str:
        match operator:
            case "exists":
                return f"{column} IS NOT NULL"
            case "in":
                return f"{column} IN ({self._bind_all(values)})"
            case "starts_with":
                # A range uses the index, and unlike LIKE gives no character a meaning.
                start, end = self._compare(column, ">=", values), _after_prefix(values[0])
                return start if end is None else f"({start} AND {column} < {self._bind(end)})"
            case "=" | "<" | "<=" | ">" | ">=":
                return f"{column} {operator} {self._bind(values[0])}"

    def _terms(self, test: Attribute) -> str:
        if test.operator == "exists":
            return self._compare("term", "starts_with", [keys.name_prefix(test.name)])
        comparison = self._compare("term", test.operator, [keys.term(test.name, value) for value in test.values])
        if test.operator in ("<", "<="):
            return f"{comparison} AND term >= {self._bind(keys.type_prefix(test.name, test.values[0]))}"
        if test.operator in (">", ">="):
            end = keys.type_prefix(test.name, test.values[0]) + keys.AFTER_ANY_VALUE
            return f"{comparison} AND term < {self._bind(end)}"
        return comparison

    def _bind(self, value: Value) -> str:
        self.values.append(value)
        return self._placeholder.format(len(self.values))

    def _bind_all(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._bind, values)) or "NULL"


def attribute_tests(condition: Condition | None) -> Iterator[Attribute]:
    match condition:
        case Attribute():
            yield condition
        case Not(inner):
            yield from attribute_tests(inner)
        case AllOf(conditions) | AnyOf(conditions):
            for each in conditions:
                yield from attribute_tests(each)


def as_page(rows: Iterable[ListedRow]) -> list[tuple[Position, StoredRun]]:
    runs: dict[Position, StoredRun] = {}
    for close_time, key, wake_at, part, state in rows:
        run = runs.setdefault(Position(close_time, key), StoredRun(key, wake_at, []))
        if part is not None:
            run.parts.append((part, state))
            run.parts.sort()
    return sorted(runs.items(), reverse=True)


def _after_prefix(prefix: Value) -> Value | None:
    """The end of the range of values that start with the prefix, if it has one."""
    if isinstance(prefix, bytes):
        return prefix + keys.AFTER_ANY_VALUE
    assert isinstance(prefix, str)
    if not (stem := prefix.rstrip(chr(sys.maxunicode))):
        return None
    # The code points after U+D7FF are surrogates, which text cannot hold.
    return stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))
