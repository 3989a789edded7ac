"""The parsers of text. Each may refuse its input as an invalid argument, and anything else that it raises is a bug."""

import asyncio
from contextlib import contextmanager, suppress

from temporalio.api.common.v1 import Payload, SearchAttributes
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure_operator.engine import search_attributes
from perdure_operator.engine.cron import next_cron_time
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.limits import Limits
from perdure_operator.engine.schedules.spec import canonical
from perdure_operator.engine.schedules.timetable import Timetable
from perdure_operator.engine.times import SECOND
from perdure_operator.history.filters import parse_filter
from perdure_operator.stores import keys
from perdure_operator.stores.sqlite import SqliteStore

NOW = 1_774_744_200 * SECOND  # Half an hour before Europe's clocks go forward.
CUSTOM = {name: type for type, name in search_attributes.TYPE_NAMES.items()}

FILTERS = [
    "WorkflowId starts_with 'order-' and RunId not in ('a', \"b\\n\") or `TaskQueue` <> 'it''s'",
    "not (Int between -1 and 20 or Double >= 1.5e3) and Bool = true group by ExecutionStatus",
    "ExecutionStatus = 'Running' and CloseTime is not null and StartTime < '2030-01-31T12:00:00.5+01:00'",
    "ExecutionDuration > '1h30.5m' or ExecutionDuration < '01:30:00' or ExecutionDuration = '15'",
    "Text = 'two words' and KeywordList in ('p', 'q') and Datetime != 12 and Keyword is null",
]
CRON_STRINGS = [
    "30 2 * * *",
    "CRON_TZ=Europe/Berlin */15 1-5,22 ? jan-mar mon-fri",
    "TZ=Australia/Lord_Howe 0 0 L * 5#2",
    "@every 1h30m/15.5s # with a phase",
    "@weekly",
    "0 15 10 29 feb sun-7/2 2028-2099",
]
VALUES = ['"some text"', '["a", "b"]', "-12", "1.5e3", "true", '"2030-01-31T12:00:00.123+01:00"', "null"]


def _text(data):
    return data.decode(errors="replace")  # Protobuf lets nothing but UTF-8 through.


@contextmanager
def filters():
    """What is accepted is also put to a store."""

    def feed(data):
        with suppress(InvalidArgument):
            runner.run(owner.count_runs(parse_filter(_text(data), CUSTOM).condition))

    with asyncio.Runner() as runner:
        store = SqliteStore(None)
        owner = runner.run(store.open("default"))
        yield feed, [text.encode() for text in FILTERS]
        runner.run(store.close())


@contextmanager
def cron():
    def feed(data):
        with suppress(InvalidArgument):
            assert NOW < next_cron_time(_text(data), NOW) < 2**63

    yield feed, [text.encode() for text in CRON_STRINGS]


@contextmanager
def schedules():
    def feed(data):
        with suppress(InvalidArgument):
            spec = canonical(ScheduleSpec(cron_string=_text(data).split("\n")))
            assert canonical(spec) == spec
            times = [NOW, *(slot.nominal for slot in Timetable(spec, "seed").slots(NOW, limit=3).slots)]
            assert times == sorted(set(times))

    yield feed, [text.encode() for text in (*CRON_STRINGS, "@daily\n@every 7s")]


@contextmanager
def attributes():
    def feed(data):
        for name in CUSTOM:
            given = SearchAttributes(indexed_fields={name: Payload(metadata={"encoding": b"json/plain"}, data=data)})
            with suppress(InvalidArgument):
                search_attributes.check(given, CUSTOM, Limits())
                keys.terms([(1, search_attributes.index_values(given))])

    yield feed, [text.encode() for text in VALUES]
