"""JSON and YAML, read and written so that no value changes on the way.

YAML gets JSON's values: a bare word is a number, a boolean or null only if JSON spells one that way. So `NO`, `01234`,
`12:30` and `2027-01-04` stay text, and a number keeps every digit.
"""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec
import yaml
from yaml.composer import Composer

from perdure.escapes import STEERING
from perdure.stream.frames import MAX_REQUEST_BYTES

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z")
_WORDS = {"": None, "~": None} | {
    spelling(word): value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (str.lower, str.title, str.upper)
}
_MEANT_AS_JSON = re.compile(r'[\s\[]*\{\s*["“”]|\s*\[[\s\[]*["“”]')
_TAG = "tag:yaml.org,2002:"

_encoder = msgspec.json.Encoder(decimal_format="number")
from_json = msgspec.json.Decoder(float_hook=Decimal).decode
to_json = _encoder.encode


class BadDocument(ValueError):
    pass


def read(text: str, *, is_json: bool = False) -> Any:
    """Broken JSON often is valid YAML with another meaning, so what begins like JSON has to be JSON."""
    try:
        try:
            return json.loads(text, parse_float=Decimal, parse_constant=_refuse_constant, object_pairs_hook=_mapping)
        except json.JSONDecodeError as error:
            if is_json or _MEANT_AS_JSON.match(text):
                raise BadDocument(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
        return _read_yaml(text)
    except RecursionError:
        raise BadDocument("it holds itself, or is nested too deeply") from None


def read_typed(text: str) -> Any:
    """As `read`, but ordinary words need no second pair of quotes, and a # among them starts no comment."""
    is_structured = text.lstrip().startswith(("{", "[", '"')) or ": " in text or "\n" in text
    return read(text) if is_structured else _bare(text) if text else text


def _refuse_constant(name: str) -> None:
    raise BadDocument(f"JSON has no number {name}")


def _mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise BadDocument(f"the key {key!r} appears twice")
        mapping[key] = value
    return mapping


def _bare(word: str) -> Any:
    return Decimal(word) if _NUMBER.match(word) else _WORDS.get(word, word)


class _Composer(Composer, yaml.CBaseLoader):
    """Parses in C, but composes in Python, where deep nesting is an error and no crash. It adds no tag to a node."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        Composer.__init__(self)

    def resolve(self, kind: object, value: object, implicit: object) -> str:
        return ""


def _read_yaml(text: str) -> Any:
    try:
        nodes = [node for node in yaml.compose_all(text, _Composer) if not _is_blank(node)]
    except yaml.MarkedYAMLError as error:
        raise _bad(error.problem_mark, error.problem) from None
    except yaml.YAMLError as error:
        raise BadDocument(str(error).partition("\n")[0]) from None
    if len(nodes) != 1:
        raise BadDocument(f"it holds {len(nodes)} documents, and an argument is one" if nodes else "it is empty")
    return _Values().of(nodes[0])


class _Values:
    """Counts what it makes, because a few lines of aliases can stand for terabytes."""

    def __init__(self) -> None:
        self._bytes = 0

    def _count(self, node: yaml.Node) -> None:
        self._bytes += 1 + len(node.value)
        if self._bytes > MAX_REQUEST_BYTES:
            raise BadDocument(f"it stands for more than {MAX_REQUEST_BYTES:,} bytes")

    def of(self, node: yaml.Node) -> Any:
        self._count(node)
        if node.tag not in ("", f"{_TAG}str"):
            raise _bad(node.start_mark, f"JSON has nothing like the tag {node.tag}")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style or node.tag else _bare(node.value)
        if isinstance(node, yaml.MappingNode):
            return self._of_mapping(node)
        return [self.of(item) for item in node.value]

    def _of_mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        own, inherited = [], dict[str, Any]()
        for key, value in node.value:
            self._count(key)
            if not isinstance(key, yaml.ScalarNode):
                raise _bad(key.start_mark, "a key must be text")
            if node.flow_style and _is_blank(value):  # As in {a:1}, after a shell has taken JSON's quotes.
                raise _bad(key.start_mark, f"{key.value!r} has no value; a colon needs a space after it")
            if key.value != "<<" or key.style:
                own.append((key.value, self.of(value)))
                continue
            merged = self.of(value)
            for each in merged if isinstance(merged, list) else [merged]:
                if not isinstance(each, dict):
                    raise _bad(key.start_mark, "<< takes mappings")
                inherited = each | inherited
        return inherited | _mapping(own)


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not (node.value or node.style)


def _bad(mark: Any, problem: str | None) -> BadDocument:
    return BadDocument(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        """Only double quotes can hold an escape. PyYAML alone would leave 1e3 bare, which others read as a number."""
        needs_quotes = STEERING.search(text) or _NUMBER.match(text)
        return self.represent_scalar(f"{_TAG}str", text, '"' if needs_quotes else "|" if "\n" in text else None)

    def represent_decimal(self, number: Decimal) -> yaml.Node:
        digits, mark, exponent = str(number).partition("E")
        return self.represent_scalar(f"{_TAG}float", digits + ("" if "." in digits else ".0") + mark + exponent)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Decimal, _Dumper.represent_decimal)


def as_yaml(value: object) -> str:
    try:
        text = yaml.dump(from_json(to_json(value)), Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30)
    except RecursionError:
        return as_json(value)  # Which is YAML too.
    return text.removesuffix("\n...\n").removesuffix("\n")


def as_json(value: object, *, indent: int = 2) -> str:
    return msgspec.json.format(to_json(value), indent=indent).decode()
