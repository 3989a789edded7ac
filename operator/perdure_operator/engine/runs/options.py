"""The options of a run that can change while it runs."""

from google.protobuf.field_mask_pb2 import FieldMask
from temporalio.api.enums.v1.event_type_pb2 import EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionOptions

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.runs import priorities, versions, workflow_tasks
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Run


def options_of(run: Run) -> WorkflowExecutionOptions:
    options = WorkflowExecutionOptions(versioning_override=run.override, priority=run.started.priority)
    if run.priority != priorities.level(options.priority):
        options.priority.priority_key = run.priority
    return options


def check(changes: WorkflowExecutionOptions, mask: FieldMask) -> None:
    if not all(path.partition(".")[0] in ("versioning_override", "priority") for path in mask.paths):
        raise InvalidArgument("The update mask may name only versioning_override and priority.")
    if not mask.IsValidForDescriptor(WorkflowExecutionOptions.DESCRIPTOR):
        raise InvalidArgument("The update mask names a field that WorkflowExecutionOptions does not have.")
    if changes.HasField("versioning_override"):
        versions.check_override(changes.versioning_override)
    priorities.check(changes.priority)


def change(run: Run, context: Context, changes: WorkflowExecutionOptions, mask: FieldMask, identity: str) -> None:
    before, after = options_of(run), options_of(run)
    mask.MergeMessage(changes, after, replace_message_field=True)
    if after == before:
        return
    event = context.event(EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED)
    updated = event.workflow_execution_options_updated_event_attributes
    updated.identity = identity
    if after.versioning_override.ByteSize():
        updated.versioning_override.CopyFrom(after.versioning_override)
    else:
        updated.unset_versioning_override = run.override is not None
    if after.priority != before.priority:
        updated.priority.CopyFrom(after.priority)
    _deliver(run, context, event)


def attach_request(run: Run, context: Context, request_id: str) -> None:
    event = context.event(EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED)
    event.workflow_execution_options_updated_event_attributes.attached_request_id = request_id
    _deliver(run, context, event)


def on_updated(run: Run, context: Context, event: HistoryEvent) -> None:
    updated = event.workflow_execution_options_updated_event_attributes
    if updated.HasField("versioning_override") or updated.unset_versioning_override:
        versions.set_override(run, None if updated.unset_versioning_override else updated.versioning_override)
        run.touched.update(activity.id for activity in run.activities.values())  # They may be for other workers now.
    if updated.HasField("priority"):
        run.priority = priorities.level(updated.priority)


def _deliver(run: Run, context: Context, event: HistoryEvent) -> None:
    event.worker_may_ignore = True
    on_updated(run, context, event)
    workflow_tasks.deliver(run, context, event, needs_task=False)
