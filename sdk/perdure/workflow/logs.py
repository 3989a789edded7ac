"""The workflow's logger, which says each thing once however often the run is replayed."""

import logging
from collections.abc import Mapping
from typing import Any

from perdure.logs import ContextLogger
from perdure.workflow import unsafe
from perdure.workflow.facts import current_update
from perdure.workflow.runtime.current import this_thread


class LoggerAdapter(ContextLogger):
    """Says which run is speaking: in the message, and in the record's `temporal_workflow`."""

    workflow_info_on_message = True
    workflow_info_on_extra = True
    full_workflow_info_on_extra = False
    log_during_replay = False

    def isEnabledFor(self, level: int) -> bool:
        if this_thread.run and not self.log_during_replay and unsafe.is_replaying_history_events():
            return False
        return super().isEnabledFor(level)

    def describe(self, extra: dict[str, Any]) -> Mapping[str, Any] | None:
        if not (run := this_thread.run):
            return None
        details = run.log_details()
        if update := current_update.get(None):
            details |= {"update_id": update.id, "update_name": update.name}
        if self.workflow_info_on_extra:
            extra["temporal_workflow"] = details
        if self.full_workflow_info_on_extra:
            extra["workflow_info"] = run.info
        return details if self.workflow_info_on_message else None


logger = LoggerAdapter(logging.getLogger("perdure.workflow"), None)
