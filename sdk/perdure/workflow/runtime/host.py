"""What a worker, or a replayer, provides to all of its runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from perdure.converter.conversion import Conversion
from perdure.workflow.definitions import WorkflowDefinition
from perdure.workflow.facts import PatchActivationInput
from perdure.workflow.interceptors import WorkflowInboundInterceptor


@dataclass(frozen=True, kw_only=True)
class Host:
    namespace: str
    workflows: Mapping[str | None, WorkflowDefinition]
    conversion: Conversion
    interceptors: Sequence[type[WorkflowInboundInterceptor]]
    extern_functions: Mapping[str, Callable[..., object]]
    failure_exception_types: tuple[type[BaseException], ...]
    is_guarded: bool
    deadlock_seconds: float | None
    version: tuple[str, str] = ("", "")  # A deployment's name and a build id.
    patch_activation_callback: Callable[[PatchActivationInput], bool] | None = None
    check_local_activity: Callable[[str], object] = lambda name: None
