"""A span for each call of a client that reaches a workflow's code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.trace import SpanKind, Tracer

from perdure.client import OutboundInterceptor, WorkflowHandle, WorkflowUpdateHandle, inputs
from perdure.contrib.opentelemetry import spans


class TracedCalls(OutboundInterceptor):
    def __init__(self, next: OutboundInterceptor, tracer: Tracer) -> None:
        super().__init__(next)
        self._tracer = tracer

    @contextmanager
    def _sending(self, name: str, workflow_id: str, *messages: spans.Message) -> Iterator[None]:
        with spans.current_span(self._tracer, name, SpanKind.CLIENT, {spans.WORKFLOW_ID: workflow_id}):
            for message in messages:
                spans.send_context(message)
            yield

    async def start_workflow(self, input: inputs.StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        verb = "SignalWithStartWorkflow" if input.start_signal else "StartWorkflow"
        with self._sending(f"{verb}:{input.workflow}", input.id, input):
            return await self.next.start_workflow(input)

    async def signal_workflow(self, input: inputs.SignalWorkflowInput) -> None:
        with self._sending(f"SignalWorkflow:{input.signal}", input.id, input):
            await self.next.signal_workflow(input)

    async def query_workflow(self, input: inputs.QueryWorkflowInput) -> Any:
        with self._sending(f"QueryWorkflow:{input.query}", input.id, input):
            return await self.next.query_workflow(input)

    async def start_workflow_update(self, input: inputs.StartWorkflowUpdateInput) -> WorkflowUpdateHandle[Any]:
        with self._sending(f"StartWorkflowUpdate:{input.update}", input.id, input):
            return await self.next.start_workflow_update(input)

    async def start_update_with_start_workflow(
        self, input: inputs.StartWorkflowUpdateWithStartInput
    ) -> WorkflowUpdateHandle[Any]:
        start, update = input.start_workflow_input, input.update_workflow_input
        with self._sending(f"StartUpdateWithStartWorkflow:{start.workflow}", start.id, start, update):
            return await self.next.start_update_with_start_workflow(input)
