"""The last link of each interceptor chain, which does the work."""

from typing import Any, NoReturn

from perdure.workflow import interceptors
from perdure.workflow.facts import Info
from perdure.workflow.runtime.activities import ActivityHandle, QueuedActivity
from perdure.workflow.runtime.children import ChildWorkflowHandle
from perdure.workflow.runtime.current import current_run
from perdure.workflow.runtime.externals import send_signal
from perdure.workflow.runtime.local_activities import LocalActivity
from perdure.workflow.runtime.new_runs import ContinueAsNewError


class Inbound(interceptors.WorkflowInboundInterceptor):
    def __init__(self) -> None:
        pass

    def init(self, outbound: interceptors.WorkflowOutboundInterceptor) -> None:
        current_run().outbound = outbound

    async def execute_workflow(self, input: interceptors.ExecuteWorkflowInput) -> Any:
        return await input.run_fn(current_run().instance, *input.args)

    async def handle_signal(self, input: interceptors.HandleSignalInput) -> None:
        await current_run().mailbox.call("signal", input.signal, *input.args)

    async def handle_query(self, input: interceptors.HandleQueryInput) -> Any:
        return await current_run().mailbox.call("query", input.query, *input.args)

    def handle_update_validator(self, input: interceptors.HandleUpdateInput) -> None:
        mailbox = current_run().mailbox
        if validator := (handler := mailbox.require("update", input.update)).validator:
            mailbox.bound(handler, validator)(*input.args)

    async def handle_update_handler(self, input: interceptors.HandleUpdateInput) -> Any:
        return await current_run().mailbox.call("update", input.update, *input.args)


class Outbound(interceptors.WorkflowOutboundInterceptor):
    def __init__(self) -> None:
        pass

    def info(self) -> Info:
        return current_run().info

    def start_activity(self, input: interceptors.StartActivityInput) -> ActivityHandle[Any]:
        return QueuedActivity(current_run(), input)

    def start_local_activity(self, input: interceptors.StartLocalActivityInput) -> ActivityHandle[Any]:
        return LocalActivity(current_run(), input)

    async def start_child_workflow(self, input: interceptors.StartChildWorkflowInput) -> ChildWorkflowHandle[Any, Any]:
        child: ChildWorkflowHandle[Any, Any] = ChildWorkflowHandle(current_run(), input)
        await child.wait_for_start()
        return child

    async def signal_child_workflow(self, input: interceptors.SignalChildWorkflowInput) -> None:
        await send_signal(current_run(), input)

    async def signal_external_workflow(self, input: interceptors.SignalExternalWorkflowInput) -> None:
        await send_signal(current_run(), input)

    def continue_as_new(self, input: interceptors.ContinueAsNewInput) -> NoReturn:
        raise ContinueAsNewError(input)
