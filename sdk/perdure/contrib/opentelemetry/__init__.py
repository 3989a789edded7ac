"""Traces with OpenTelemetry, from a client through a workflow to its activities. It needs the extra `opentelemetry`."""

from opentelemetry import trace

from perdure import client, worker
from perdure.contrib.opentelemetry import workflow
from perdure.contrib.opentelemetry.activities import TracedActivity
from perdure.contrib.opentelemetry.calls import TracedCalls

__all__ = ["TracingInterceptor", "workflow"]


class TracingInterceptor(client.Interceptor, worker.Interceptor):
    """Give it to a client, and that client's workers use it too. The default tracer is the global provider's."""

    def __init__(self, tracer: trace.Tracer | None = None) -> None:
        self._tracer = tracer

    @property
    def tracer(self) -> trace.Tracer:
        return self._tracer or trace.get_tracer("perdure")

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return TracedCalls(next, self.tracer)

    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> worker.ActivityInboundInterceptor:
        return TracedActivity(next, self.tracer)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return type("TracedRun", (workflow.TracedRun,), {"tracer": self.tracer})
