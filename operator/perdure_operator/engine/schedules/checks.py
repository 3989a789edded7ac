"""Holds a schedule to the namespace's limits when it is written, so that a bad workflow is refused then, not later."""

from temporalio.api.workflowservice.v1 import CreateScheduleRequest, UpdateScheduleRequest

from perdure_operator.engine.runs import labels, retries, starts
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.schedules import views
from perdure_operator.engine.schedules.actions import rfc3339


def check(context: Context, request: CreateScheduleRequest | UpdateScheduleRequest) -> None:
    """Also gives search attributes their types and a retry policy its defaults, as a description shows them."""
    limits = context.limits
    limits.check_name("ScheduleId", request.schedule_id)
    limits.check_name("RequestId", request.request_id, required=False)
    labels.check_memo(request.memo, context)
    labels.check_search_attributes(request.search_attributes, context)
    if not request.schedule.action.HasField("start_workflow"):
        return

    workflow = request.schedule.action.start_workflow
    limits.check_name("WorkflowId", workflow.workflow_id, required=request.schedule.policies.keep_original_workflow_id)
    limits.check_payload("the workflow's summary and details", workflow.user_metadata.ByteSize())
    labels.check_search_attributes(workflow.search_attributes, context)
    if workflow.HasField("retry_policy"):
        retries.normalize(workflow.retry_policy)

    started = starts.first_event(context, workflow).workflow_execution_started_event_attributes
    started.workflow_id += f"-{rfc3339(context.now)}"
    views.mark(started.search_attributes, request.schedule_id, context.now)
    starts.check(context, started)
