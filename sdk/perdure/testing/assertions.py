"""A failed `assert` in workflow code fails the workflow, and so the test. Otherwise its task would be retried."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from perdure import client, worker
from perdure.exceptions import ApplicationError


class FailOnAssertions(client.Interceptor, worker.Interceptor):
    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _Inbound


class _Inbound(worker.WorkflowInboundInterceptor):
    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        with _as_failure():
            return await super().execute_workflow(input)

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        with _as_failure():
            await super().handle_signal(input)

    async def handle_update_handler(self, input: worker.HandleUpdateInput) -> Any:
        with _as_failure():
            return await super().handle_update_handler(input)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        failure = ApplicationError(str(error), type="AssertionError", non_retryable=True)
        raise failure.with_traceback(error.__traceback__) from None
