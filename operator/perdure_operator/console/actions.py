"""What a visitor can do to a run. Each action is a form at a URL of its own, which is also its confirmation."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from aiohttp import web
from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution, WorkflowType
from temporalio.api.enums.v1.update_pb2 import UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED
from temporalio.api.query.v1 import WorkflowQuery
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.update.v1 import Input, Meta, Request, WaitPolicy
from temporalio.api.workflowservice import v1 as api

from perdure_operator.console import reading
from perdure_operator.console.refusals import http_status
from perdure_operator.console.timeline import Row
from perdure_operator.console.values import WHOLE_BYTES, arguments, values_in
from perdure_operator.console.visits import Visit
from perdure_operator.engine.errors import DeadlineExceeded, NotFound, PermissionDenied, Refused, Unauthenticated


class Form(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return ""

    @property
    def request_id(self) -> str:
        """The same for a form that is sent twice as it is, so that it acts once."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(sorted(self.items()))))


class Action(NamedTuple):
    method: str  # The call whose right it takes.
    perform: Callable[[Visit, Form], Awaitable[WorkflowExecution | Message]]  # Gives the run to go to, or an answer.


async def ask(visit: Visit) -> web.Response:
    return await _page(visit, Form(name=visit.text("name"), nonce=str(uuid.uuid4())))


async def act(visit: Visit) -> web.Response:
    name, form = visit.request.match_info["action"], Form()
    try:
        form.update(await visit.form())
        outcome = await ACTIONS[name].perform(visit, form)
    except Unauthenticated:
        raise
    except Refused as refusal:
        return await _page(visit, form, error=refusal.message, status=http_status(refusal))
    if isinstance(outcome, WorkflowExecution):
        raise web.HTTPSeeOther(visit.url("run", id=outcome.workflow_id, run=outcome.run_id, done=name))
    answer = list(values_in(outcome, WHOLE_BYTES))
    return await _page(visit, Form(form, nonce=str(uuid.uuid4())), answer=answer)


async def _page(
    visit: Visit, form: Form, *, error: str = "", status: int = HTTPStatus.OK, answer: object = None
) -> web.Response:
    name = visit.request.match_info["action"]
    if not visit.may(ACTIONS[name].method):
        raise PermissionDenied(f"{visit.caller.name} may not {name} a run in namespace {visit.namespace!r}.")
    context: dict[str, Any] = {}
    if name == "start":
        context["queues"] = sorted((await visit.loads()).queues)
    else:
        context["run"] = run = await reading.describe(visit)
        if name == "reset":
            context["step"] = await _step_to_redo(visit, run)
    return await visit.page("action", status=status, action=name, form=form, error=error, answer=answer, **context)


async def _step_to_redo(visit: Visit, run: api.DescribeWorkflowExecutionResponse) -> Row:
    _, steps = await reading.read(visit, run)
    if step := steps.get(visit.number("step")):
        row = Row(step, {}, visit.now, run_is_open=False)
        if row.reset_point:
            return row
    raise NotFound("The run cannot be reset to that step. Choose one on its timeline.")


def _execution(visit: Visit) -> WorkflowExecution:
    return WorkflowExecution(workflow_id=visit.text("id"), run_id=visit.text("run"))


async def _start(visit: Visit, form: Form) -> WorkflowExecution:
    request = api.StartWorkflowExecutionRequest(
        workflow_id=form["id"].strip() or form.request_id,
        workflow_type=WorkflowType(name=form["type"].strip()),
        task_queue=TaskQueue(name=form["queue"].strip()),
        input=arguments(form["input"]),
        identity=visit.identity,
        request_id=form.request_id,
    )
    await visit.call(request, api.StartWorkflowExecutionResponse)
    return WorkflowExecution(workflow_id=request.workflow_id)


async def _signal(visit: Visit, form: Form) -> WorkflowExecution:
    request = api.SignalWorkflowExecutionRequest(
        workflow_execution=_execution(visit),
        signal_name=form["name"].strip(),
        input=arguments(form["input"]),
        identity=visit.identity,
        request_id=form.request_id,
    )
    await visit.call(request, api.SignalWorkflowExecutionResponse)
    return request.workflow_execution


async def _query(visit: Visit, form: Form) -> Message:
    query = WorkflowQuery(query_type=form["name"].strip(), query_args=arguments(form["input"]))
    return await visit.call(
        api.QueryWorkflowRequest(execution=_execution(visit), query=query), api.QueryWorkflowResponse
    )


async def _update(visit: Visit, form: Form) -> Message:
    request = api.UpdateWorkflowExecutionRequest(
        workflow_execution=_execution(visit),
        wait_policy=WaitPolicy(lifecycle_stage=UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED),
        request=Request(
            meta=Meta(update_id=form.request_id, identity=visit.identity),
            input=Input(name=form["name"].strip(), args=arguments(form["input"])),
        ),
    )
    response = await visit.call(request, api.UpdateWorkflowExecutionResponse)
    if not response.HasField("outcome"):
        raise DeadlineExceeded("The update has not finished. Send it again unchanged to wait on: it runs only once.")
    return response.outcome


async def _cancel(visit: Visit, form: Form) -> WorkflowExecution:
    request = api.RequestCancelWorkflowExecutionRequest(
        workflow_execution=_execution(visit), reason=form["reason"], identity=visit.identity, request_id=form.request_id
    )
    await visit.call(request, api.RequestCancelWorkflowExecutionResponse)
    return request.workflow_execution


async def _terminate(visit: Visit, form: Form) -> WorkflowExecution:
    request = api.TerminateWorkflowExecutionRequest(
        workflow_execution=_execution(visit), reason=form["reason"], identity=visit.identity
    )
    await visit.call(request, api.TerminateWorkflowExecutionResponse)
    return request.workflow_execution


async def _reset(visit: Visit, form: Form) -> WorkflowExecution:
    run = await reading.describe(visit)
    request = api.ResetWorkflowExecutionRequest(
        workflow_execution=run.workflow_execution_info.execution,
        workflow_task_finish_event_id=(await _step_to_redo(visit, run)).reset_point,
        reason=form["reason"],
        identity=visit.identity,
        request_id=form.request_id,
    )
    response = await visit.call(request, api.ResetWorkflowExecutionResponse)
    return WorkflowExecution(workflow_id=visit.text("id"), run_id=response.run_id)


async def _retry(visit: Visit, form: Form) -> WorkflowExecution:
    """Ending a pause ends the backoff too. ResetActivity would, but it also grants a fresh set of attempts."""
    activity: dict[str, Any] = {
        "execution": _execution(visit),
        "id": visit.text("activity"),
        "identity": visit.identity,
    }
    await asyncio.gather(
        visit.call(api.PauseActivityRequest(**activity), api.PauseActivityResponse),
        visit.call(api.UnpauseActivityRequest(**activity), api.UnpauseActivityResponse),
    )
    return _execution(visit)


ACTIONS: Mapping[str, Action] = {
    "start": Action("StartWorkflowExecution", _start),
    "signal": Action("SignalWorkflowExecution", _signal),
    "query": Action("QueryWorkflow", _query),
    "update": Action("UpdateWorkflowExecution", _update),
    "cancel": Action("RequestCancelWorkflowExecution", _cancel),
    "terminate": Action("TerminateWorkflowExecution", _terminate),
    "reset": Action("ResetWorkflowExecution", _reset),
    "retry": Action("UnpauseActivity", _retry),
}
