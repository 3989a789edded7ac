import random

import pytest

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.search_attributes import SYSTEM, TYPE_NAMES
from perdure_operator.engine.times import HOUR, SECOND
from perdure_operator.history.filter_syntax import MAX_NESTING
from perdure_operator.history.filters import MAX_TESTS, Filter, parse_filter
from perdure_operator.stores.conditions import Column
from perdure_operator.stores.contract import Batch
from perdure_operator.stores.urls import open_store
from tests.stores.contract_suite import AWKWARD, listed, run_row

CUSTOM = {name: type for type, name in TYPE_NAMES.items()}
RUNS = Batch(
    runs=[
        run_row(1, status=2, close_time=HOUR + 1, history_length=11),
        run_row(2, status=6, close_time=SECOND + 2, history_length=5, parent_workflow_id="order-1"),
        run_row(3),
    ],
    attributes=[
        (1, [("Keyword", "x"), ("Int", 1), ("Double", 1.5), ("Bool", 1), ("Datetime", SECOND), ("Text", "hello")]),
        (2, [("Keyword", "y"), ("Int", -2), ("Bool", 0), ("KeywordList", "p"), ("KeywordList", "q"), ("Text", "bye")]),
    ],
)


@pytest.fixture
async def owner(tmp_path):
    store = await open_store(f"sqlite:///{tmp_path}/store.db")
    yield await store.open("shop")
    await store.close()


async def matching(owner, query):
    return sorted(await listed(owner, parse_filter(query, CUSTOM).condition))


MATCHES = {
    "  ": [1, 2, 3],
    '`WorkflowId`="order-1"': [1],
    "WorkflowId starts_with 'order-' and RunId not in ('run-1', 'run-2')": [3],
    "Keyword = 'x' OR Keyword = 'y' AND Int < 0": [1, 2],
    "(Keyword = 'x' OR Keyword = 'y') AND Int < 0": [2],
    "Keyword != 'x'": [2],
    "NOT Keyword <> 'x'": [1],
    "NOT (Keyword = 'x' AND Int = 1)": [2],
    "NOT (Keyword = 'x' OR WorkflowId = 'order-2')": [],
    "Keyword NOT STARTS_WITH 'x'": [2],
    "Keyword IS NULL": [3],
    "NOT Keyword IS NULL": [1, 2],
    "ParentWorkflowId != 'other'": [2],
    "KeywordList = 'q'": [2],
    "KeywordList NOT IN ('p', 'z')": [1, 3],
    "Text = 'Hello, world'": [1],
    "Text != 'hello'": [2, 3],
    "Int BETWEEN -2 AND 0": [2],
    "Int NOT BETWEEN -2 AND 0 AND Int = '1'": [1],
    "Double > 1": [1],
    "Bool = FALSE": [2],
    "Datetime = '1970-01-01T02:00:01+02:00' AND Datetime = 1000000000": [1],
    "ExecutionStatus = 'ContinuedAsNew'": [2],
    "ExecutionStatus IN (1, 'WORKFLOW_EXECUTION_STATUS_COMPLETED')": [1, 3],
    "ExecutionStatus != 'Running'": [1, 2],
    "CloseTime IS NULL": [3],
    "CloseTime > '1970-01-01T00:30:00Z'": [1, 3],
    "CloseTime < '9999-01-01T00:00:00Z'": [1, 2],
    "ExecutionDuration = '1000ms'": [2],
    "ExecutionDuration = '0.5h30m' AND ExecutionDuration = '01:00:00' AND ExecutionDuration < '2d'": [1],
    "HistoryLength >= 11": [1],
    " AND ".join(f"({name} IS NULL OR {name} IS NOT NULL)" for name in SYSTEM): [1, 2, 3],
}


async def test_what_filters_match(owner):
    await owner.commit(RUNS)
    assert {query: await matching(owner, query) for query in MATCHES} == MATCHES


async def test_a_value_matches_only_itself(owner):
    await owner.commit(
        Batch(
            runs=[run_row(key, workflow_id=text) for key, text in enumerate(AWKWARD)],
            attributes=[(key, [("Keyword", text)]) for key, text in enumerate(AWKWARD)],
        )
    )
    for key, text in enumerate(AWKWARD):
        escaped = text.replace("\\", "\\\\")
        longer = [other for other, each in enumerate(AWKWARD) if each.startswith(text)]
        for literal in ("'" + escaped.replace("'", "''") + "'", '"' + escaped.replace('"', '\\"') + '"'):
            for name in ("WorkflowId", "Keyword"):
                assert await matching(owner, f"{name} = {literal}") == [key]
                assert await matching(owner, f"{name} STARTS_WITH {literal}") == longer


def test_a_backslash_that_escapes_nothing_is_kept():
    assert parse_filter(r"WorkflowId = 'C:\dir\%'", {}).condition == Column("workflow_id", "=", (r"C:\dir\%",))


def test_grouping():
    assert parse_filter("group by ExecutionStatus", {}) == Filter(None, True)
    assert parse_filter("RunId = 'a' GROUP BY `ExecutionStatus`", {}) == Filter(Column("run_id", "=", ("a",)), True)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("Int = 1 AND workflowid = 'a'", "character 13: workflowid is not a valid search attribute"),
        ("WorkflowId = a", "character 14: found a, but expected a value"),
        ("WorkflowId = 'a", "character 14: this quote is never closed"),
        ("(Int = 1", r"its end: expected \)"),
        ("Int = 1; DROP TABLE runs", "character 8: ';' has no meaning"),
        ("WorkflowId LIKE 'a%'", "character 12: LIKE is not supported"),
        ("Int = 1 order by StartTime", "character 9: ORDER BY is not supported"),
        ("GROUP BY WorkflowType", "character 10: GROUP BY takes only ExecutionStatus"),
        ("Text STARTS_WITH 'a'", "character 6: STARTS_WITH is not supported for Text"),
        ("KeywordList > 'a'", "character 13: > is not supported"),
        ("Text = '?'", "character 8: a search of text needs"),
        ("ExecutionStatus = 'Done'", "character 19: .*Running, Completed"),
        ("Int = 9223372036854775808", "character 7: .*64 bits"),
        ("Double = 1e999", "finite"),
        ("StartTime > 'yesterday'", "character 13: .*must look like"),
        ("ExecutionDuration > '5 weeks'", "a duration looks like"),
        ("NOT " * 3000 + "Int = 1", "character 69: a filter may nest"),
        ("(" * 5000, "character 4001: a filter may have 4000"),
        (" OR ".join(["Int = 1"] * (MAX_TESTS + 1)), "500 tests"),
        ("RunId = '" + "x" * 70_000 + "'", "65536 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_filter_says_where(query, message):
    with pytest.raises(InvalidArgument, match=message):
        parse_filter(query, CUSTOM)


async def test_the_largest_filters_run(owner):
    await owner.commit(RUNS)
    deepest = "Int NOT BETWEEN 5 AND 6"
    for level in range(MAX_NESTING):
        deepest = f"Int != 7 {'AND' if level % 2 else 'OR'} ({deepest})"
    widest = " AND ".join(f"Int NOT BETWEEN {number + 5} AND 9999" for number in range(MAX_TESTS))
    longest = f"Int IN ({', '.join(map(str, range(-2, 1900)))})"
    for query in (deepest, widest, longest):
        assert await matching(owner, query) == [1, 2]
        assert await owner.count_runs(parse_filter(query, CUSTOM).condition) == {2: 1, 6: 1}


async def test_mangled_filters_run_or_are_refused(owner):
    rng = random.Random(3)
    pieces = [*" ".join(MATCHES).split(), *AWKWARD, "1e999", "-", "`", "9" * 5000, "'²'", "'0001-01-01T00:00:00+23:00'"]
    refused = 0
    for _ in range(2000):
        query = rng.choice(list(MATCHES)[1:-1]).split()
        query[rng.randrange(len(query))] = rng.choice(pieces)
        try:
            await matching(owner, " ".join(query))
        except InvalidArgument:
            refused += 1
    assert 0 < refused < 2000
