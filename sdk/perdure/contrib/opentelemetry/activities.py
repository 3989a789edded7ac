"""A span for each attempt of an activity. It is the current one, so the activity's own spans go under it."""

from typing import Any

from opentelemetry import context
from opentelemetry.trace import SpanKind, Tracer

from perdure import activity
from perdure.contrib.opentelemetry import spans
from perdure.worker import ActivityInboundInterceptor, ExecuteActivityInput


class TracedActivity(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tracer: Tracer) -> None:
        super().__init__(next)
        self._tracer = tracer

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        attributes = {
            spans.WORKFLOW_ID: info.workflow_id or "",
            spans.RUN_ID: info.workflow_run_id or "",
            spans.ACTIVITY_ID: info.activity_id,
        }
        token = context.attach(spans.received_context(input.headers))
        try:
            with spans.current_span(self._tracer, f"RunActivity:{info.activity_type}", SpanKind.SERVER, attributes):
                spans.name_trace_in_logs()
                return await self.next.execute_activity(input)
        finally:
            context.detach(token)
