"""JSON to the type that its receiver declares, or else to plain values. No error quotes a value.

msgspec reads nearly everything in one pass. What it cannot (a union of dataclasses, a deque, bytes that the official
Python SDK wrote as a list) is read again by temporalio's slower walk, which hands each leaf back to msgspec.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum, EnumType
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from temporalio.converter import JSONTypeConverter, value_to_type

from perdure.converter.json_writing import ConversionError, write_json


def read_json(data: bytes, hint: Any = None) -> Any:
    try:
        return _decoder(hint)(data)
    except (ValueError, TypeError, NameError, RecursionError) as error:
        with suppress(Exception):
            return value_to_type(hint or Any, json.loads(data), _LEAVES)
        name = hint.__qualname__ if isinstance(hint, type) else hint or "JSON"
        raise ConversionError(f"The payload cannot be read as {name}: {_explain(error)}") from None


@lru_cache(maxsize=4096)
def _decoder(hint: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(hint or Any, dec_hook=_build).decode


def _build(hint: Any, value: Any) -> Any:
    """Makes a value of a type that msgspec does not know."""
    if hint is object:
        return value
    if hasattr(hint, "model_validate_json"):
        # As JSON, because a strict model takes a date from a string only then.
        return hint.model_validate_json(msgspec.json.encode(value), by_alias=True, by_name=True)
    if isinstance(value, str | int | float) and issubclass(hint, type(value)):
        return hint(value)
    raise ConversionError(f"JSON cannot become a {getattr(hint, '__qualname__', hint)}")


class _Leaves(JSONTypeConverter):
    def to_typed_value(self, hint: Any, value: Any) -> Any:
        origin = get_origin(hint) or hint
        if origin is Annotated:
            return value_to_type(get_args(hint)[0], value, _LEAVES)
        if origin in (Union, UnionType):
            return _read_union(get_args(hint), value)
        if hint is bytes and isinstance(value, list):
            return bytes(value)
        if isinstance(hint, EnumType):  # msgspec reads only those whose values are all strings or all integers.
            for member in list[Enum](hint):
                if json.loads(write_json(member)) == value:
                    return member
        if dataclasses.is_dataclass(hint) or (_is_container(origin) and isinstance(value, list | dict)):
            return JSONTypeConverter.Unhandled
        return msgspec.convert(value, hint, dec_hook=_build)


_LEAVES = [_Leaves()]


def _is_container(cls: Any) -> bool:
    if not isinstance(cls, type) or issubclass(cls, str | bytes | bytearray | Enum) or hasattr(cls, "_fields"):
        return False
    return issubclass(cls, Collection) or cls.__module__ == "collections.abc"


def _read_union(members: tuple[Any, ...], value: Any) -> Any:
    """The first member that keeps all of the value, or else the first that fits."""
    fitting = []
    for member in members:
        with suppress(TypeError, ValueError):
            fitting.append(value_to_type(member, value, _LEAVES))
            if json.loads(write_json(fitting[-1])) == value:
                return fitting[-1]
    if not fitting:
        raise ConversionError("It fits no member of the union")
    return fitting[0]


# msgspec's other messages quote the value, and so may those of a user's validators.
_HARMLESS = re.compile(r"Expected `|Object missing required|Invalid (UUID|RFC3339|ISO8601|decimal|base64)|JSON is mal")
_PLACE = re.compile(r" - at `\$[\w.\[\]]*`$")


def _explain(error: Exception) -> str:
    text, cause = str(error), error.__cause__
    if isinstance(error, NameError):
        return f"its annotations cannot be resolved ({text})"
    if isinstance(cause, ConversionError) or (cause is None and _HARMLESS.match(text)):
        return text
    reason = "it holds a value that the type does not allow"
    if list_errors := getattr(cause, "errors", None):  # pydantic's. Past the field, a location can be a user's key.
        reason = ", ".join(" ".join([*map(str, each["loc"][:1]), f"({each['type']})"]) for each in list_errors()[:5])
    return reason + (place[0] if (place := _PLACE.search(text)) else "")
