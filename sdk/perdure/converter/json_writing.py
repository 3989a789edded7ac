"""Values to JSON that any SDK can read. A value that JSON would change is refused, and no error quotes a value."""

from collections.abc import Collection, Mapping
from math import isfinite
from typing import Any

import msgspec


class ConversionError(TypeError):
    """A value cannot become a payload, or a payload cannot become the type that its receiver declares."""


def write_json(value: object) -> bytes:
    try:
        data = _encode(value)
        if b"null" in data:  # Which is also what infinity and NaN turn into.
            _refuse_losses(msgspec.to_builtins(value, enc_hook=_simplify))
    except ConversionError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        reason = _REASONS.get(type(error), f"its serializer raised {type(error).__name__}")
        raise ConversionError(f"This {type(value).__qualname__} cannot be sent: {reason}.") from None
    return data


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
        f"A {type(value).__qualname__} has no JSON form. Send a dataclass or a pydantic model, "
        "or give the client a payload converter for it."
    )


def _dump_model(model: Any) -> object:
    _refuse_losses(model.model_dump(round_trip=True))  # In JSON mode pydantic has hidden them already.
    try:
        return model.model_dump(mode="json", round_trip=True)
    except UnicodeDecodeError:
        raise ConversionError(
            f"This {type(model).__qualname__} holds bytes that are not text. "
            'Set ser_json_bytes="base64" and val_json_bytes="base64" in its model_config.'
        ) from None


def _refuse_losses(tree: object) -> None:
    pending = [tree]
    for node in pending:
        if node is None or isinstance(node, (str, int)):
            continue
        if isinstance(node, dict):
            pending += node.values()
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
