"""A worker's interceptors, and the part of them that sees activities. The first in a list is the outermost."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from temporalio.api.common.v1 import Payload

from perdure.activity import Info
from perdure.workflow.interceptors import WorkflowInboundInterceptor


@dataclass
class ExecuteActivityInput:
    fn: Callable[..., Any]
    args: Sequence[Any]
    executor: Executor | None  # Of a threaded activity.
    headers: Mapping[str, Payload]


@dataclass
class WorkflowInterceptorClassInput:
    unsafe_extern_functions: MutableMapping[str, Callable[..., Any]]


class ActivityOutboundInterceptor:
    def __init__(self, next: "ActivityOutboundInterceptor") -> None:
        self.next = next

    def info(self) -> Info:
        return self.next.info()

    def heartbeat(self, *details: Any) -> None:
        self.next.heartbeat(*details)


class ActivityInboundInterceptor:
    """Each attempt gets its own. To see outgoing calls too, wrap `outbound` in `init`."""

    def __init__(self, next: "ActivityInboundInterceptor") -> None:
        self.next = next

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self.next.init(outbound)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        return await self.next.execute_activity(input)


class Interceptor:
    """If one of a client's interceptors is also of this class, that client's workers use it."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return next

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor] | None:
        return None
