"""Turns a filter in Temporal's language into a condition, with each value in the form that the store indexes.

As in SQL, a run that lacks an attribute passes neither a test of it nor that test's negation. Lists and text are the
exceptions: a run that has none does not contain the value.
"""

import math
import re
from fractions import Fraction
from typing import Any, cast

from lark import Token, Tree
from msgspec import Struct
from temporalio.api.enums.v1 import WorkflowExecutionStatus

from perdure_operator.engine import times
from perdure_operator.engine.search_attributes import (
    BOOL,
    BUILT_IN,
    DATETIME,
    DOUBLE,
    KEYWORD,
    KEYWORD_LIST,
    SYSTEM,
    TEXT,
    TYPE_NAMES,
    IndexValue,
    Type,
    Types,
    parse_time,
    words,
)
from perdure_operator.history.filter_syntax import MAX_NESTING, MAX_TOKENS, bad_filter, excerpt, parse
from perdure_operator.stores.conditions import AllOf, AnyOf, Attribute, Column, Condition, Not, Operator
from perdure_operator.stores.contract import STILL_OPEN

MAX_TESTS = 500

_COLUMNS = {
    "WorkflowId": "workflow_id",
    "RunId": "run_id",
    "WorkflowType": "workflow_type",
    "TaskQueue": "task_queue",
    "ExecutionStatus": "status",
    "StartTime": "start_time",
    "ExecutionTime": "execution_time",
    "CloseTime": "close_time",
    "ExecutionDuration": "duration",
    "HistoryLength": "history_length",
    "HistorySizeBytes": "history_bytes",
    "StateTransitionCount": "transitions",
    "ParentWorkflowId": "parent_workflow_id",
    "ParentRunId": "parent_run_id",
    "RootWorkflowId": "root_workflow_id",
    "RootRunId": "root_run_id",
}
STATUS_NAMES = {
    number: name.removeprefix("WORKFLOW_EXECUTION_STATUS_").title().replace("_", "")
    for name, number in WorkflowExecutionStatus.items()
}
_STATUSES = {name: number for number, name in STATUS_NAMES.items()} | dict(WorkflowExecutionStatus.items())

_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_UNITS = {"ns": 1, "us": 1000, "µs": 1000, "ms": times.MILLISECOND, "s": times.SECOND}
_UNITS |= {"m": times.MINUTE, "h": times.HOUR, "d": times.DAY}
_AMOUNT = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{1,20}})?)({'|'.join(_UNITS)})")
_DURATION = re.compile(f"(?:{_AMOUNT.pattern}){{1,8}}")
_CLOCK = re.compile(r"([0-9]{1,20}):([0-5][0-9]):([0-5][0-9])")


class Filter(Struct, frozen=True):
    condition: Condition | None = None
    group_by_status: bool = False


def parse_filter(query: str, custom: Types) -> Filter:
    if not query.strip():
        return Filter()
    where, group = cast(tuple[Tree[Token] | None, Token | None], parse(query).children)
    if group is not None and group.strip("`") != "ExecutionStatus":
        raise bad_filter(group.start_pos, "GROUP BY takes only ExecutionStatus")
    return Filter(None if where is None else _Reader(custom).condition(where, False, 0), group is not None)


class _Reader:
    def __init__(self, custom: Types) -> None:
        self._custom = custom
        self._tests = 0
        self._words = 0

    def condition(self, tree: Tree[Token], negated: bool, depth: int) -> Condition:
        """Carries each NOT down to the tests, where a missing attribute is dealt with."""
        if depth > MAX_NESTING:
            raise bad_filter(tree.meta.start_pos, f"a filter may nest {MAX_NESTING} deep")
        children: list[Any] = tree.children
        if tree.data == "negated":
            return self.condition(children[1], not negated, depth + 1)
        if tree.data in ("all_of", "any_of"):
            conditions = tuple(self.condition(child, negated, depth + 1) for child in children)
            return AllOf(conditions) if (tree.data == "all_of") != negated else AnyOf(conditions)
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise bad_filter(tree.meta.start_pos, f"a filter may make {MAX_TESTS} tests; IN takes many values in one")
        if tree.data == "compare":
            name, sign, *literals = children
            negated ^= sign in ("!=", "<>")
        else:
            name, inversion, sign, *literals = children
            negated ^= inversion is not None
        return self._test(name, sign, literals, negated)

    def _test(self, name_token: Token, sign: Token, literals: list[Token], negated: bool) -> Condition:
        name = name_token.strip("`")
        if (type := SYSTEM.get(name) or BUILT_IN.get(name) or self._custom.get(name)) is None:
            raise bad_filter(name_token.start_pos, f"{excerpt(name_token)} is not a valid search attribute")

        def test(operator: Operator, *values: IndexValue) -> Condition:
            return Column(_COLUMNS[name], operator, values) if name in SYSTEM else Attribute(name, operator, values)

        if sign.type == "NULL":
            exists = test("<", STILL_OPEN) if name == "CloseTime" else test("exists")
            return exists if negated else Not(exists)

        operator = "=" if sign in ("!=", "<>") else sign.lower()
        if not _supports(name, type, operator):
            raise bad_filter(sign.start_pos, f"{sign} is not supported for {name}, of type {TYPE_NAMES[type]}")
        values = [_value(name, type, literal) for literal in literals]
        if type == TEXT:
            passes = test("in", *self._words_of(literals[0]))
        elif operator == "between":
            passes = AllOf((test(">=", values[0]), test("<=", values[1])))
        else:
            passes = test(cast(Operator, operator), *values)
        if not negated:
            return passes
        return Not(passes) if type in (TEXT, KEYWORD_LIST) else AllOf((test("exists"), Not(passes)))

    def _words_of(self, literal: Token) -> list[str]:
        found = words(_unquote(literal))
        self._words += len(found)
        if not found or self._words > MAX_TOKENS:
            raise bad_filter(literal.start_pos, f"a search of text needs from 1 to {MAX_TOKENS} words")
        return found


def _supports(name: str, type: Type, operator: str) -> bool:
    if operator == "starts_with":
        return type == KEYWORD and name != "ExecutionStatus"
    if type == TEXT:
        return operator == "="
    return type != KEYWORD_LIST or operator in ("=", "in")


def _value(name: str, type: Type, literal: Token) -> IndexValue:
    try:
        return _convert(name, type, _unquote(literal), quoted=literal.type == "STRING")
    except ValueError as error:
        raise bad_filter(literal.start_pos, f"{excerpt(literal)} is no value for {name}: {error}") from None


def _convert(name: str, type: Type, text: str, *, quoted: bool) -> IndexValue:
    if name == "ExecutionStatus":
        if quoted and text not in _STATUSES:
            raise ValueError(f"a status is one of {', '.join(STATUS_NAMES.values())}")
        return _STATUSES[text] if quoted else _integer(text)
    if name == "ExecutionDuration" and quoted and not text.isdigit():
        return _duration(text)
    if type in (KEYWORD, KEYWORD_LIST, TEXT):
        return text
    if type == DATETIME and quoted:
        return parse_time(text)
    if type == BOOL:
        if text.lower() not in ("true", "false"):
            raise ValueError("it takes true or false")
        return int(text.lower() == "true")
    return _real(text) if type == DOUBLE else _integer(text)


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not -(2**63) <= int(text) < 2**63:
        raise ValueError("it takes a whole number that fits 64 bits")
    return int(text)


def _real(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError("it takes a finite number")


def _duration(text: str) -> int:
    if clock := _CLOCK.fullmatch(text):
        text = "{}h{}m{}s".format(*clock.groups())
    if not _DURATION.fullmatch(text):
        raise ValueError("a duration looks like '250ms', '1h30m', '2d' or '01:30:00'")
    return min(int(sum(Fraction(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(text))), times.NEVER)


def _unquote(literal: Token) -> str:
    """A quote is doubled or follows a backslash. A backslash that begins no escape stands for itself."""
    if literal.type != "STRING":
        return str(literal)
    quote = literal[0]
    return re.sub(
        rf"\\(.)|{quote}{quote}",
        lambda found: quote if found[1] is None else _ESCAPES.get(found[1], found[0]),
        literal[1:-1],
        flags=re.DOTALL,
    )
