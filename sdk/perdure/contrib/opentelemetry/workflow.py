"""A run's spans. Each is exported once the server has recorded the task that made it, so none is ever doubled.

No span stays open between tasks, since the next may be on another worker. One that lasts, such as the run's own, is
made whole at its end, and all of them are children of the span that started the workflow.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind
from opentelemetry.util.types import Attributes
from temporalio.api.common.v1 import Payload

from perdure.contrib.opentelemetry import spans
from perdure.workflow import interceptors, unsafe
from perdure.workflow.runtime.activities import ActivityHandle
from perdure.workflow.runtime.children import ChildWorkflowHandle
from perdure.workflow.runtime.current import current_run

_tracer: ContextVar[trace.Tracer] = ContextVar("perdure.tracer")


def completed_span(name: str, *, attributes: Attributes = None, exception: Exception | None = None) -> None:
    """Marks this point of a workflow in its trace. Without a `TracingInterceptor` it does nothing."""
    if _tracer.get(None):
        _span(name, SpanKind.INTERNAL, attributes=attributes, error=exception)


def _span(
    name: str,
    kind: SpanKind,
    *,
    since_ns: int = 0,
    links: Sequence[trace.Link] = (),
    attributes: Attributes = None,
    error: BaseException | None = None,
) -> trace.Span:
    if unsafe.is_replaying_history_events():
        return trace.INVALID_SPAN
    run = current_run()
    attributes = {spans.WORKFLOW_ID: run.workflow_id, spans.RUN_ID: run.run_id, **(attributes or {})}
    now_ns = _now_ns()
    with unsafe.sandbox_unrestricted():
        span = _tracer.get().start_span(name, None, kind, attributes, links, start_time=since_ns or now_ns)
        if error:
            spans.note_failure(span, error)
        run.once(partial(span.end, now_ns))
    return span


@contextmanager
def _on_exit(note: Callable[[BaseException | None], object]) -> Iterator[None]:
    try:
        yield
    except GeneratorExit:  # The garbage collector's doing, which may be outside the run.
        raise
    except BaseException as error:
        note(error)
        raise
    note(None)


def _lasting(name: str, links: Sequence[trace.Link] = ()) -> AbstractContextManager[None]:
    since_ns = _now_ns()
    return _on_exit(lambda error: _span(name, SpanKind.SERVER, since_ns=since_ns, links=links, error=error))


def _end_run(error: BaseException | None) -> None:
    if not (run := current_run()).closing:
        _span(f"RunWorkflow:{run.workflow_type}", SpanKind.SERVER, since_ns=run.started_ns, error=error)


def _now_ns() -> int:
    if not unsafe.is_read_only():
        return current_run().loop.now_ns
    with unsafe.sandbox_unrestricted():  # A query may come long after the run's own time.
        return time.time_ns()


def _link_to_sender(headers: Mapping[str, Payload]) -> list[trace.Link]:
    sender = trace.get_current_span(spans.received_context(headers)).get_span_context()
    return [trace.Link(sender)] if sender.is_valid else []


class TracedRun(interceptors.WorkflowInboundInterceptor):
    tracer: trace.Tracer

    def init(self, outbound: interceptors.WorkflowOutboundInterceptor) -> None:
        """It runs in the run's own context, which every task of the run copies, and which ends with the run."""
        inherited = spans.received_context(current_run().started.header.fields)
        if not trace.get_current_span(inherited).get_span_context().is_valid:
            inherited = trace.set_span_in_context(self._stand_in_for_starter(), inherited)
        context.attach(inherited)
        _tracer.set(self.tracer)
        spans.name_trace_in_logs()
        self.next.init(_TracedSteps(outbound))

    def _stand_in_for_starter(self) -> trace.Span:
        """A run that a schedule or a resource has started gets a trace that every worker can derive."""
        run = current_run()
        digest = hashlib.sha256((run.started.first_execution_run_id or run.run_id).encode()).digest()
        trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
        sampler = getattr(self.tracer, "sampler", None)  # The SDK's tracers have one, and the API does not say so.
        with unsafe.sandbox_unrestricted():
            is_sampled = not sampler or sampler.should_sample(context.Context(), trace_id, "").decision.is_sampled()
        return trace.NonRecordingSpan(trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(is_sampled)))

    async def execute_workflow(self, input: interceptors.ExecuteWorkflowInput) -> Any:
        with _on_exit(_end_run):
            return await self.next.execute_workflow(input)

    async def handle_signal(self, input: interceptors.HandleSignalInput) -> None:
        with (
            _on_exit(lambda error: _end_run(error) if error else None),  # What a handler raises ends the run.
            _lasting(f"HandleSignal:{input.signal}", _link_to_sender(input.headers)),
        ):
            await self.next.handle_signal(input)

    async def handle_update_handler(self, input: interceptors.HandleUpdateInput) -> Any:
        with _lasting(f"HandleUpdate:{input.update}", _link_to_sender(input.headers)):
            return await self.next.handle_update_handler(input)

    async def handle_query(self, input: interceptors.HandleQueryInput) -> Any:
        """A query is no part of the run's story, so it goes in its caller's trace, or in none."""
        context.attach(spans.received_context(input.headers))  # Each query has a context of its own.
        if not trace.get_current_span().get_span_context().is_valid:
            return await self.next.handle_query(input)
        with _lasting(f"HandleQuery:{input.query}"):
            return await self.next.handle_query(input)


class _TracedSteps(interceptors.WorkflowOutboundInterceptor):
    def _send(self, name: str, message: spans.Message) -> None:
        spans.send_context(message, trace.set_span_in_context(_span(name, SpanKind.CLIENT)))

    def start_activity(self, input: interceptors.StartActivityInput) -> ActivityHandle[Any]:
        self._send(f"StartActivity:{input.activity}", input)
        return self.next.start_activity(input)

    def start_local_activity(self, input: interceptors.StartLocalActivityInput) -> ActivityHandle[Any]:
        # No span of its own: one that began in an earlier task is issued by a replay, and may still have to run.
        spans.send_context(input)
        return self.next.start_local_activity(input)

    async def start_child_workflow(self, input: interceptors.StartChildWorkflowInput) -> ChildWorkflowHandle[Any, Any]:
        self._send(f"StartChildWorkflow:{input.workflow}", input)
        return await self.next.start_child_workflow(input)

    async def signal_child_workflow(self, input: interceptors.SignalChildWorkflowInput) -> None:
        self._send(f"SignalChildWorkflow:{input.signal}", input)
        await self.next.signal_child_workflow(input)

    async def signal_external_workflow(self, input: interceptors.SignalExternalWorkflowInput) -> None:
        self._send(f"SignalExternalWorkflow:{input.signal}", input)
        await self.next.signal_external_workflow(input)

    def continue_as_new(self, input: interceptors.ContinueAsNewInput) -> NoReturn:
        spans.send_context(input)
        self.next.continue_as_new(input)
