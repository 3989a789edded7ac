"""What the loggers of workflows and activities have in common."""

import logging
from collections.abc import Mapping
from typing import Any


class ContextLogger(logging.LoggerAdapter[logging.Logger]):
    """Adds who is speaking to each message and to its record."""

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
            if details := self.describe(extra):
                # With arguments the message is a format, and an id may have a percent sign.
                msg = f"{msg} ({str(details).replace('%', '%%') if args else details})"
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            self.logger.log(level, msg, *args, **kwargs)
