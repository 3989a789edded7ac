"""Values to JSON that any SDK can read. A value that JSON would change is refused, and no error quotes a value."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import time
from math import isfinite
from typing import Any

import msgspec


class ConversionError(TypeError):
    """A value cannot become a payload, or a payload cannot become the type that its receiver declares."""


def write_json(value: object) -> bytes:
    try:
        data = _encode(value)
        if type(value) is not str and (b"null" in data or _MAY_HIDE_A_LOSS(data)):  # Infinity and NaN turn into null.
            _refuse_losses(msgspec.to_builtins(value, builtin_types=[time], enc_hook=_simplify))
    except ConversionError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        reason = _REASONS.get(type(error), f"its serializer raised {type(error).__name__}")
        raise ConversionError(f"This {type(value).__qualname__} cannot be sent: {reason}.") from None
    return data


# A time of day, or a key that may not have been a string. Most values have neither, and are spared the walk.
_MAY_HIDE_A_LOSS = re.compile(rb'"(?:\d\d:\d\d:\d\d|(?:-?\d[^"]{0,40}|true|false)":)').search

_REASONS: dict[type, str] = {
    TypeError: "a dictionary's keys must be like strings or numbers",
    UnicodeEncodeError: "it holds text that is not valid Unicode",
    RecursionError: "it holds itself, or is nested too deeply",
}


def _simplify(value: Any) -> object:
    """Stands in for a value of a type that msgspec does not know."""
    _refuse_secret(value)
    if value is None or isinstance(value, bool):  # These, and the next, come here only as a dictionary's keys.
        return _encode(value).decode()
    if isinstance(value, tuple | frozenset | dict):
        raise TypeError
    if hasattr(value, "model_dump"):
        return _dump_model(value)
    for scalar, unwrap in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if isinstance(value, scalar):
            return unwrap(value)  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection):
        return list(value)
    raise ConversionError(
        "Send a dataclass or a pydantic model, or give the client a payload converter: "
        f"an object of type {type(value).__qualname__} is not JSON serializable"
    )


def _dump_model(model: Any) -> object:
    dumped = model.model_dump(round_trip=True, by_alias=False)  # In JSON mode pydantic has hidden losses already.
    _refuse_losses(dumped)
    _refuse_dropped_fields(model, dumped)
    try:
        return model.model_dump(mode="json", round_trip=True)
    except UnicodeDecodeError:
        raise ConversionError(
            f"This {type(model).__qualname__} holds bytes that are not text. "
            'Set ser_json_bytes="base64" and val_json_bytes="base64" in its model_config.'
        ) from None


def _refuse_dropped_fields(value: Any, dumped: Any) -> None:
    """pydantic leaves out a field that is excluded, and those that a subclass adds to a field's declared class."""
    if isinstance(value, str | int | float):
        return
    pairs: Iterable[tuple[Any, Any]] = ()
    if hasattr(value, "model_dump"):
        if not isinstance(dumped, dict) or value.__pydantic_decorators__.model_serializers:
            return
        fields = type(value).model_fields
        for name in fields.keys() - dumped.keys():
            if name in value.model_fields_set and getattr(value, name) != fields[name].default:
                raise ConversionError(
                    f"The field {name!r} of this {type(value).__qualname__} would be lost, because it is excluded "
                    "or its holder declares a base class. Declare the subclass, or send a model without the field."
                )
        pairs = ((getattr(value, name), dumped[name]) for name in fields.keys() & dumped.keys())
    elif isinstance(value, dict) and isinstance(dumped, dict):
        pairs = zip(value.values(), dumped.values(), strict=False)
    elif isinstance(value, list | tuple) and isinstance(dumped, list | tuple):
        pairs = zip(value, dumped, strict=False)
    for inner, inner_dumped in pairs:
        _refuse_dropped_fields(inner, inner_dumped)


def _refuse_losses(tree: object) -> None:
    pending = [tree]
    for node in pending:
        if node is None or isinstance(node, (str, int)):
            continue
        if isinstance(node, dict):
            pending += node.values()
            if len(set(map(type, node))) > 1 and len(msgspec.json.decode(_encode(dict.fromkeys(node, 0)))) < len(node):
                raise ConversionError('Two keys of a dictionary, such as 1 and "1", would arrive as one.')
        elif isinstance(node, time):
            if node.tzinfo and node.utcoffset() is None:
                raise ConversionError("A time of day would lose its time zone. Send the zone's name beside it.")
        elif isinstance(node, float):
            if not isfinite(node):
                raise ConversionError("JSON has no infinity and no NaN. Send None or a Decimal in its place.")
        elif isinstance(node, Collection) and not isinstance(node, bytes):
            pending += node
        else:
            _refuse_secret(node)


def _refuse_secret(value: object) -> None:
    if hasattr(value, "get_secret_value"):
        raise ConversionError(
            f"A {type(value).__qualname__} would arrive as asterisks. Send a reference to the secret, "
            "or its get_secret_value() through a codec that encrypts."
        )


_encode = msgspec.json.Encoder(enc_hook=_simplify).encode
