"""The workflow's logger, which says each thing once however often the run is replayed."""

import logging
from collections.abc import Mapping, MutableMapping
from typing import Any

from perdure.workflow import unsafe
from perdure.workflow.facts import current_update
from perdure.workflow.runtime.current import this_thread


class LoggerAdapter(logging.LoggerAdapter[logging.Logger]):
    """Says which run is speaking: in the message, and in the record's `temporal_workflow`."""

    def __init__(self, logger: logging.Logger, extra: Mapping[str, Any] | None) -> None:
        super().__init__(logger, extra or {})
        self.workflow_info_on_message = True
        self.workflow_info_on_extra = True
        self.full_workflow_info_on_extra = False
        self.log_during_replay = False

    @property
    def base_logger(self) -> logging.Logger:
        return self.logger

    def isEnabledFor(self, level: int) -> bool:
        if this_thread.run and not self.log_during_replay and unsafe.is_replaying_history_events():
            return False
        return super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        if run := this_thread.run:
            details = run.log_details()
            if update := current_update.get(None):
                details |= {"update_id": update.id, "update_name": update.name}
            extra = kwargs["extra"] = dict(kwargs.get("extra") or {})
            if self.workflow_info_on_extra:
                extra["temporal_workflow"] = details
            if self.full_workflow_info_on_extra:
                extra["workflow_info"] = run.info
            if self.workflow_info_on_message:
                msg = f"{msg} ({details})"
        return msg, kwargs


logger = LoggerAdapter(logging.getLogger("perdure.workflow"), None)
