"""Tasks as workers get them."""

from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_KIND_NORMAL
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse, PollWorkflowTaskQueueResponse

from perdure_operator.engine.runs import activities, priorities, tokens, updates
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Activity, Run, WorkflowTask
from perdure_operator.engine.times import set_duration, set_timestamp


def for_run(run: Run) -> PollWorkflowTaskQueueResponse:
    """What a workflow task and a query have in common, but for the history."""
    response = PollWorkflowTaskQueueResponse(previous_started_event_id=run.last_started_id, attempt=1)
    execution, queue = response.workflow_execution, response.workflow_execution_task_queue
    execution.workflow_id, execution.run_id = run.workflow_id, run.run_id
    queue.name, queue.kind = run.task_queue, TASK_QUEUE_KIND_NORMAL
    response.workflow_type.name = run.workflow_type
    return response


def for_workflow_task(run: Run, task: WorkflowTask) -> PollWorkflowTaskQueueResponse:
    response = for_run(run)
    response.task_token = tokens.write(run, task.scheduled_id, task.started_at)
    response.started_event_id, response.attempt = task.started_id, task.attempt
    set_timestamp(response.scheduled_time, task.scheduled_at)
    set_timestamp(response.started_time, task.started_at)
    if run.open_updates:
        response.messages.extend(updates.send(run, task))
    return response


def for_activity(run: Run, context: Context, activity: Activity) -> PollActivityTaskQueueResponse:
    scheduled = activities.scheduled(run, activity)
    response = PollActivityTaskQueueResponse()
    response.task_token = tokens.write(run, activity.id, activity.started_at)
    response.workflow_namespace = context.namespace
    response.activity_id, response.attempt = activity.activity_id, activity.attempt
    response.activity_type.name = scheduled.activity_type.name
    response.input.CopyFrom(scheduled.input)
    response.header.CopyFrom(scheduled.header)
    response.retry_policy.CopyFrom(activities.policy(run, activity))
    if activity.heartbeat_details is not None:
        response.heartbeat_details.CopyFrom(activity.heartbeat_details)
    execution = response.workflow_execution
    execution.workflow_id, execution.run_id = run.workflow_id, run.run_id
    response.workflow_type.name = run.workflow_type
    set_timestamp(response.scheduled_time, activity.scheduled_at)
    set_timestamp(response.started_time, context.now)
    set_timestamp(response.current_attempt_scheduled_time, activity.ready_at)
    set_duration(response.schedule_to_close_timeout, activity.schedule_to_close)
    set_duration(response.start_to_close_timeout, activity.start_to_close)
    set_duration(response.heartbeat_timeout, activity.heartbeat_timeout)
    if scheduled.HasField("priority") or run.started.HasField("priority"):
        response.priority.CopyFrom(priorities.inherit(run.started.priority, scheduled.priority))
    return response
