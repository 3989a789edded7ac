"""A run's memo and search attributes. Changes merge by key, and a null value takes its key away."""

from collections.abc import Mapping, MutableMapping

from temporalio.api.common.v1 import Memo, Payload, SearchAttributes

from perdure_operator.engine import search_attributes
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Run


def check_memo(memo: Memo, context: Context) -> None:
    if (size := memo.ByteSize()) > context.limits.memo_bytes:
        raise InvalidArgument(
            f"Memo size exceeds limit: it has {size} bytes, and may have {context.limits.memo_bytes}."
        )


def check_search_attributes(attributes: SearchAttributes, context: Context) -> None:
    search_attributes.check(attributes, context.search_attributes, context.limits)


def check_search_attributes_size(attributes: SearchAttributes, context: Context) -> None:
    """For all that a run would have after an upsert."""
    limits, count, size = context.limits, len(attributes.indexed_fields), attributes.ByteSize()
    if count > limits.search_attributes or size > limits.search_attributes_bytes:
        raise InvalidArgument(
            f"The run would have {count} search attributes of {size} bytes, "
            f"and may have {limits.search_attributes} of {limits.search_attributes_bytes}."
        )


def upsert_memo(run: Run, changes: Memo) -> None:
    if changes.fields:
        labels = run.labels
        merge(labels.memo.fields, changes.fields)
        run.add(labels)


def upsert_search_attributes(run: Run, changes: SearchAttributes) -> None:
    if changes.indexed_fields:
        labels = run.labels
        merge(labels.search_attributes.indexed_fields, changes.indexed_fields)
        run.add(labels)


def put(run: Run, name: str, kind: search_attributes.Type, value: str | list[str] | None) -> None:
    """Sets a search attribute that the server keeps, or takes it away if the value is empty."""
    labels = run.labels
    fields = labels.search_attributes.indexed_fields
    if value:
        fields[name].CopyFrom(search_attributes.as_payload(value, kind))
    elif name in fields:
        del fields[name]
    else:
        return
    run.add(labels)


def merge(fields: MutableMapping[str, Payload], changes: Mapping[str, Payload]) -> None:
    for name, payload in changes.items():
        if not search_attributes.is_deletion(payload):
            fields[name].CopyFrom(payload)
        elif name in fields:
            del fields[name]
