from datetime import datetime, timedelta, timezone

import pytest
from temporalio.api.common.v1 import Payload, SearchAttributes
from temporalio.converter import decode_typed_search_attributes

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.limits import Limits
from perdure_operator.engine.search_attributes import DATETIME, TYPE_NAMES, as_payload, check, index_values, is_deletion
from perdure_operator.engine.times import NEVER, SECOND

CUSTOM = {name: type for type, name in TYPE_NAMES.items()}


def attributes(**values):
    fields = {name: Payload(metadata={"encoding": b"json/plain"}, data=data) for name, data in values.items()}
    return SearchAttributes(indexed_fields=fields)


@pytest.mark.parametrize(
    ("name", "data", "indexed"),
    [
        ("Keyword", b'"North West"', ["North West"]),
        ("Keyword", b'["wrapped"]', ["wrapped"]),
        ("KeywordList", b'["a", "b"]', ["a", "b"]),
        ("Text", '"Große big_BIG-world"'.encode(), ["grosse", "big", "world"]),
        ("Text", b'"..."', [""]),
        ("Int", b"-9223372036854775808", [-(2**63)]),
        ("Double", b"2", [2.0]),
        ("Bool", b"true", [1]),
        ("Datetime", b'"1970-01-01T01:00:01.000000001+01:00"', [SECOND + 1]),
        ("Datetime", b'"9999-01-01T00:00:00Z"', [NEVER - 1]),
        ("TemporalChangeVersion", b'["patch-1"]', ["patch-1"]),
        ("Keyword", b"null", []),
        ("Int", b"[ ]", []),
    ],
)
def test_what_is_indexed(name, data, indexed):
    given = attributes(**{name: data})
    check(given, CUSTOM, Limits())
    assert repr(index_values(given)) == repr([(name, value) for value in indexed])
    assert is_deletion(given.indexed_fields[name]) == (not indexed)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("Unknown", b"1", "no mapping defined for search attribute Unknown"),
        ("WorkflowId", b'"x"', "can't be set"),
        ("Keyword", b"1", "Keyword of type Keyword"),
        ("Keyword", b'["a", "b"]', "only a KeywordList"),
        ("Keyword", b'"\\ud800"', "invalid value"),
        ("Keyword", b'"\xff"', "invalid value"),
        ("Keyword", b"", "invalid value"),
        ("Keyword", b"[" * 2000, "invalid value"),
        ("Keyword", b'"%b"' % (b"x" * 2047), "2049 bytes"),
        ("KeywordList", b'"a"', "invalid value"),
        ("Int", b"1.5", "invalid value"),
        ("Int", b"true", "invalid value"),
        ("Int", b"9223372036854775808", "invalid value"),
        ("Double", b"1e999", "invalid value"),
        ("Datetime", b'"2030-01-31"', "must look like"),
        ("Datetime", b'"2030-02-31T00:00:00Z"', "invalid value"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause_and_stamps_nothing(name, data, message):
    values = {"Bool": b"true", name: data}
    given = attributes(**values)
    with pytest.raises(InvalidArgument, match=message):
        check(given, CUSTOM, Limits())
    assert given == attributes(**values)


@pytest.mark.parametrize("limits", [Limits(search_attributes=1), Limits(search_attributes_bytes=50)])
def test_limits_on_the_whole(limits):
    with pytest.raises(InvalidArgument, match="exceeds"):
        check(attributes(Int=b"1", Bool=b"true"), CUSTOM, limits)


def test_an_encrypted_value_is_refused():
    given = attributes(Keyword=b"null")
    given.indexed_fields["Keyword"].metadata["encoding"] = b"binary/encrypted"
    with pytest.raises(InvalidArgument, match="no codec"):
        check(given, CUSTOM, Limits())


def test_the_official_sdk_reads_stamped_payloads():
    instant = datetime(1970, 1, 1, 2, 0, 1, tzinfo=timezone(timedelta(hours=2)))
    given = attributes(Int=b"7")
    check(given, CUSTOM, Limits())
    given.indexed_fields["A"].CopyFrom(as_payload(instant, DATETIME))
    given.indexed_fields["B"].CopyFrom(as_payload(SECOND, DATETIME))
    typed = decode_typed_search_attributes(given)
    assert {pair.key.name: pair.value for pair in typed} == {"Int": 7, "A": instant, "B": instant}
