"""Log lines that say what they are about: a namespace, a workflow id and a run id, whichever logger writes them."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from pythonjsonlogger.core import RESERVED_ATTRS, merge_record_extra
from pythonjsonlogger.json import JsonFormatter as _PlainJsonFormatter

from perdure.escapes import harmless

# What the current task works on. It is a function, so that work which logs nothing pays nothing.
subject: ContextVar[Callable[[], Mapping[str, Any]]] = ContextVar("perdure.logs", default=dict)

# The last two are for handlers that were written for temporalio, and repeat the subject.
_NOT_FIELDS = {*RESERVED_ATTRS, "temporal_workflow", "temporal_activity"}
_BEARER_TOKEN = re.compile(r"\bBearer [\w.:~+/=-]{16,}")  # A library's error may show the headers of its request.
_WORD = re.compile(r"[\w./:@+-]+", re.ASCII)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {**subject.get()(), **getattr(record, "temporal_workflow", {})}
    return merge_record_extra(record, fields, _NOT_FIELDS)


def _without_tokens(line: str) -> str:
    return _BEARER_TOKEN.sub("Bearer ...", line)


class JsonFormatter(_PlainJsonFormatter):
    """One object on each line, with the record's subject and its `extra` as fields."""

    def __init__(self) -> None:
        super().__init__(
            "%(levelname)s %(name)s %(message)s",
            timestamp="time",
            rename_fields={"levelname": "level", "name": "logger", "exc_info": "exception"},
            reserved_attrs=list(_NOT_FIELDS),
        )

    def format(self, record: logging.LogRecord) -> str:
        return _without_tokens(super().format(record))

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        super().add_fields(log_data, record, message_dict | _fields(record))


class TextFormatter(logging.Formatter):
    """For people. The fields follow the message, as `name=value`."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return harmless(_without_tokens(super().format(record)))

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={_quoted(str(value))}" for name, value in _fields(record).items())
        return " ".join([super().formatMessage(record), *fields])


def _quoted(text: str) -> str:
    return text if _WORD.fullmatch(text) else json.dumps(text)


def configure() -> None:
    """Logs to standard error as PERDURE_LOG_FORMAT and PERDURE_LOG_LEVEL say, unless logging is already set up."""
    usual = "json" if "KUBERNETES_SERVICE_HOST" in os.environ else "text"
    formatter = _choose("PERDURE_LOG_FORMAT", usual, {"json": JsonFormatter, "text": TextFormatter})
    levels = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
    level = _choose("PERDURE_LOG_LEVEL", "info", levels)
    if logging.root.handlers:
        return
    handler = logging.StreamHandler()
    handler.setFormatter(formatter())
    # At the debug level, libraries log the bodies of requests, and with them payloads and tokens.
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler])
    for ours in ("perdure", "perdure_operator"):
        logging.getLogger(ours).setLevel(level)
    logging.captureWarnings(True)
    ContextLogger.details_on_message = False


def _choose(variable: str, default: str, choices: Mapping[str, Any]) -> Any:
    name = os.environ.get(variable, "").strip().lower() or default
    if name not in choices:
        raise ValueError(f"{variable} must be one of {', '.join(choices)}, not {name!r}.")
    return choices[name]


class ContextLogger(logging.LoggerAdapter[logging.Logger]):
    """What the loggers of workflows and activities have in common: they name the speaker under any formatter."""

    details_on_message = True  # Not needed under the formatters above.

    def __init__(self, logger: logging.Logger, extra: Mapping[str, Any] | None) -> None:
        super().__init__(logger, extra or {})

    @property
    def base_logger(self) -> logging.Logger:
        return self.logger

    def describe(self, extra: dict[str, Any]) -> Mapping[str, Any] | None:
        """Adds to the record's `extra`, and gives what the message should end with."""
        raise NotImplementedError

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            extra = kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
            if (details := self.describe(extra)) and self.details_on_message:
                # With arguments the message is a format, and an id may have a percent sign.
                msg = f"{msg} ({str(details).replace('%', '%%') if args else details})"
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            self.logger.log(level, msg, *args, **kwargs)
