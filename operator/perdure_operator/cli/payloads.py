"""A workflow's values, in from the command line and out to it."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from typing import IO, Any

import click
import msgspec
from google.protobuf.json_format import MessageToDict
from temporalio.api.common.v1 import Payload

from perdure.common import RawValue
from perdure.stream.frames import MAX_REQUEST_BYTES
from perdure_operator.cli import documents
from perdure_operator.cli.terminal import Stop

_MOST_FILE_BYTES = 4 * MAX_REQUEST_BYTES  # Indentation and UTF-16 make a file larger than its payload.


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `args`. They are read before any connection is made."""

    @click.option(
        "--input",
        "-i",
        "texts",
        multiple=True,
        metavar="VALUE",
        help="An argument, as JSON, YAML or plain words. Repeat it for more.",
    )
    @click.option(
        "--input-file",
        "-f",
        "files",
        type=click.File("rb"),
        multiple=True,
        metavar="FILE",
        help="An argument from a file of JSON or YAML, or from stdin with -. Repeat it for more.",
    )
    @wraps(command)
    def with_args(texts: tuple[str, ...], files: tuple[IO[bytes], ...], **options: Any) -> None:
        if texts and files:
            raise click.UsageError("--input and --input-file cannot be mixed, since their order would be lost.")
        command(args=[*map(_typed, texts), *map(_from_file, files)], **options)

    return with_args


def _typed(text: str) -> RawValue:
    return _argument("--input", lambda: documents.read_typed(text))


def _from_file(file: IO[bytes]) -> RawValue:
    name, data = getattr(file, "name", "<stdin>"), file.read(_MOST_FILE_BYTES + 1)
    if len(data) > _MOST_FILE_BYTES:
        raise Stop(f"{name} is larger than any argument may be. Store it elsewhere, and pass its address.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Stop(f"{name} is not Unicode text, at byte {error.start + 1}. Save it as UTF-8.") from None
    return _argument(name, lambda: documents.read(text, is_json=name.lower().endswith(".json")))


def _argument(source: str, read: Callable[[], object]) -> RawValue:
    try:
        return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=documents.to_json(read())))
    except (ValueError, ArithmeticError) as error:
        raise Stop(f"Cannot read {source}: {error}. Give one value, as JSON or YAML.") from None


def value_of(payload: Payload) -> Any:
    """One that is not JSON, such as an encrypted one, is given as it is: its metadata and data in base64."""
    encoding = payload.metadata.get("encoding", b"")
    if encoding == b"binary/null":
        return None
    try:
        return documents.from_json(payload.data) if encoding.startswith(b"json/") else MessageToDict(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, ArithmeticError, RecursionError):
        return MessageToDict(payload)


def first_value(payloads: Sequence[Payload]) -> Any:
    return value_of(payloads[0]) if payloads else None
