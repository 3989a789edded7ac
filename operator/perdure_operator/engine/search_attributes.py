"""Search attributes: which exist, which values each type takes, and what a store indexes for a value.

A payload that has passed `check` is stamped with its type, so it can be indexed without the namespace's mapping.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.common.v1 import Payload, SearchAttributes
from temporalio.api.enums.v1 import IndexedValueType

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.limits import Limits
from perdure_operator.engine.times import NEVER

Type: TypeAlias = IndexedValueType.ValueType
Types = Mapping[str, Type]
IndexValue = str | int | float

TEXT = IndexedValueType.INDEXED_VALUE_TYPE_TEXT
KEYWORD = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
INT = IndexedValueType.INDEXED_VALUE_TYPE_INT
DOUBLE = IndexedValueType.INDEXED_VALUE_TYPE_DOUBLE
BOOL = IndexedValueType.INDEXED_VALUE_TYPE_BOOL
DATETIME = IndexedValueType.INDEXED_VALUE_TYPE_DATETIME
KEYWORD_LIST = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST

TYPE_NAMES = {
    TEXT: "Text",
    KEYWORD: "Keyword",
    INT: "Int",
    DOUBLE: "Double",
    BOOL: "Bool",
    DATETIME: "Datetime",
    KEYWORD_LIST: "KeywordList",
}

# Facts about every run. They can be searched, but not set.
SYSTEM: Types = {
    "WorkflowId": KEYWORD,
    "RunId": KEYWORD,
    "WorkflowType": KEYWORD,
    "TaskQueue": KEYWORD,
    "ExecutionStatus": KEYWORD,
    "StartTime": DATETIME,
    "ExecutionTime": DATETIME,
    "CloseTime": DATETIME,
    "ExecutionDuration": INT,
    "HistoryLength": INT,
    "HistorySizeBytes": INT,
    "StateTransitionCount": INT,
    "ParentWorkflowId": KEYWORD,
    "ParentRunId": KEYWORD,
    "RootWorkflowId": KEYWORD,
    "RootRunId": KEYWORD,
}

# Set by SDKs, the server or the operator, with no registration.
BUILT_IN: Types = {
    "BatcherNamespace": KEYWORD,
    "BatcherUser": KEYWORD,
    "BinaryChecksums": KEYWORD_LIST,
    "BuildIds": KEYWORD_LIST,
    "PerdureAttention": KEYWORD_LIST,
    "PerdureExecution": KEYWORD,
    "TemporalChangeVersion": KEYWORD_LIST,
    "TemporalExternalPayloadCount": INT,
    "TemporalExternalPayloadSizeBytes": INT,
    "TemporalNamespaceDivision": KEYWORD,
    "TemporalPauseInfo": KEYWORD_LIST,
    "TemporalReportedProblems": KEYWORD_LIST,
    "TemporalSchedulePaused": BOOL,
    "TemporalScheduledById": KEYWORD,
    "TemporalScheduledStartTime": DATETIME,
    "TemporalUsedWorkerDeploymentVersions": KEYWORD_LIST,
    "TemporalWorkerDeployment": KEYWORD,
    "TemporalWorkerDeploymentVersion": KEYWORD,
    "TemporalWorkflowVersioningBehavior": KEYWORD,
}

_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_DECODERS: dict[Type, msgspec.json.Decoder[Any]] = {
    TEXT: msgspec.json.Decoder(str | list[str]),
    KEYWORD: msgspec.json.Decoder(str | list[str]),
    INT: msgspec.json.Decoder(_Int64 | list[_Int64]),
    DOUBLE: msgspec.json.Decoder(float | list[float]),
    BOOL: msgspec.json.Decoder(bool | list[bool]),
    DATETIME: msgspec.json.Decoder(str | list[str]),
    KEYWORD_LIST: msgspec.json.Decoder(list[str]),
}
_STAMPED_TYPES = {name.encode(): type for type, name in TYPE_NAMES.items()}
_JSON = b"json/plain"
_JSON_NOTHING = re.compile(rb"\s*(null|\[\s*\])\s*")
_WORD = re.compile(r"[^\W_]+")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)", re.ASCII)


def check(attributes: SearchAttributes, custom: Types, limits: Limits) -> None:
    """Refuses what cannot be indexed. Otherwise stamps each payload with its type, which typed SDK calls need."""
    fields = attributes.indexed_fields
    if not fields:
        return
    if len(fields) > limits.search_attributes:
        raise InvalidArgument(f"The number of search attributes, {len(fields)}, exceeds {limits.search_attributes}.")
    if (size := attributes.ByteSize()) > limits.search_attributes_bytes:
        raise InvalidArgument(
            f"The total size of search attributes, {size} bytes, exceeds size limit {limits.search_attributes_bytes}."
        )
    types = {name: _check_one(name, payload, custom, limits) for name, payload in fields.items()}
    for name, type in types.items():
        fields[name].metadata["type"] = TYPE_NAMES[type].encode()


def is_deletion(payload: Payload) -> bool:
    """Null, or an empty list, takes the attribute away."""
    encoding = payload.metadata.get("encoding")
    return encoding == b"binary/null" or (encoding == _JSON and _JSON_NOTHING.fullmatch(payload.data) is not None)


def index_values(attributes: SearchAttributes) -> list[tuple[str, IndexValue]]:
    """Times become nanoseconds, truth values 0 and 1, and text its words."""
    return [
        (name, value)
        for name, payload in attributes.indexed_fields.items()
        if not is_deletion(payload)
        for value in _decode(payload, _STAMPED_TYPES[payload.metadata["type"]])
    ]


def as_payload(value: object, type: Type) -> Payload:
    """A `DATETIME` is given as a datetime, as RFC 3339 text, or in nanoseconds."""
    if type == DATETIME and isinstance(value, int):
        instant = Timestamp()
        instant.FromNanoseconds(value)
        value = instant.ToJsonString()
    elif isinstance(value, datetime):
        value = value.astimezone(UTC)
    return Payload(metadata={"encoding": _JSON, "type": TYPE_NAMES[type].encode()}, data=msgspec.json.encode(value))


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def parse_time(text: str) -> int:
    """RFC 3339 to nanoseconds. A time too early or late for 64 bits becomes the nearest that is not `NEVER`."""
    if not _RFC_3339.fullmatch(text):
        raise ValueError("a time must look like 2030-01-31T12:00:00Z")
    instant = Timestamp()
    instant.FromJsonString(text)
    return max(-NEVER, min(instant.ToNanoseconds(), NEVER - 1))


def _check_one(name: str, payload: Payload, custom: Types, limits: Limits) -> Type:
    if name in SYSTEM:
        raise InvalidArgument(f"{name} attribute can't be set in SearchAttributes: the server keeps it.")
    if (type := BUILT_IN.get(name) or custom.get(name)) is None:
        raise InvalidArgument(
            f"This namespace has no mapping defined for search attribute {name}. "
            "Register it first, as with `temporal operator search-attribute create`."
        )
    if (size := len(payload.data)) > limits.search_attribute_bytes:
        raise InvalidArgument(
            f"Search attribute {name} has {size} bytes, which exceeds size limit {limits.search_attribute_bytes}."
        )
    if not is_deletion(payload):
        try:
            _decode(payload, type)
        except ValueError as error:
            raise InvalidArgument(
                f"There is an invalid value for search attribute {name} of type {TYPE_NAMES[type]}: {error}."
            ) from None
    return type


def _decode(payload: Payload, type: Type) -> list[IndexValue]:
    if payload.metadata.get("encoding") != _JSON:
        raise ValueError("it must be encoded as json/plain, and pass through no codec")
    decoded = _DECODERS[type].decode(payload.data)
    values: list[Any] = decoded if isinstance(decoded, list) else [decoded]  # Older SDK calls wrap one value in a list.
    if type != KEYWORD_LIST and len(values) != 1:
        raise ValueError("only a KeywordList holds several values")
    if type == TEXT:
        return [*dict.fromkeys(words(values[0]))] or [""]  # Text without words still exists.
    if type == DATETIME:
        return [parse_time(values[0])]
    return [int(values[0])] if type == BOOL else values
