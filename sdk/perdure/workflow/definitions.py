"""`@workflow.defn` and its companions. A class that could not run is refused when it is defined, with every reason."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, overload

from temporalio.common import VersioningBehavior

from perdure.signatures import Signature, Target, name_of
from perdure.workflow.handlers import Handler, Kind, find_handler

ClassT = TypeVar("ClassT", bound=type)
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
AsyncT = TypeVar("AsyncT", bound=Callable[..., Awaitable[Any]])

_MARK = "__perdure_workflow__"
_ROLE = "__perdure_role__"


@dataclass(frozen=True)
class DynamicWorkflowConfig:
    """What a dynamic workflow chooses for one run, in place of the arguments of `@workflow.defn`."""

    failure_exception_types: Sequence[type[BaseException]] | None = None
    versioning_behavior: VersioningBehavior = VersioningBehavior.UNSPECIFIED


@dataclass(frozen=True)
class WorkflowDefinition:
    name: str | None  # The dynamic workflow has none.
    cls: type
    run_fn: Callable[..., Awaitable[Any]]
    signature: Signature
    handlers: Mapping[tuple[Kind, str | None], Handler]
    init_takes_args: bool
    dynamic_config_fn: Callable[[Any], DynamicWorkflowConfig] | None
    guarded: bool
    failure_exception_types: tuple[type[BaseException], ...]
    versioning_behavior: VersioningBehavior

    @cached_property
    def target(self) -> Target:
        if self.name is None:
            raise ValueError("A dynamic workflow has no name of its own: start it by the name that it should get.")
        return Target(self.name, self.signature.arg_types, self.signature.result_type)


@overload
def defn(cls: ClassT) -> ClassT: ...
@overload
def defn(
    *,
    name: str | None = None,
    sandboxed: bool = True,
    dynamic: bool = False,
    failure_exception_types: Sequence[type[BaseException]] = (),
    versioning_behavior: VersioningBehavior = ...,
) -> Callable[[ClassT], ClassT]: ...
def defn(
    cls: Any = None,
    *,
    name: str | None = None,
    sandboxed: bool = True,
    dynamic: bool = False,
    failure_exception_types: Sequence[type[BaseException]] = (),
    versioning_behavior: VersioningBehavior = VersioningBehavior.UNSPECIFIED,
) -> Any:
    """Marks a class as a workflow.

    `sandboxed=False` turns the determinism guard off for it. A `dynamic` one takes a `Sequence[RawValue]` and serves
    every type that the worker does not know. `failure_exception_types` fail the run, where other plain exceptions
    hold it until the code is fixed.
    """

    def mark(cls: ClassT) -> ClassT:
        if not inspect.isclass(cls):
            raise TypeError(f"@workflow.defn goes on a class, not on {name_of(cls)}.")
        if faults := list(_faults(cls, name=name, dynamic=dynamic)):
            raise ValueError(f"{cls.__qualname__} is not a valid workflow: {'; '.join(faults)}.")
        (run_fn,) = _methods(cls, "run")
        definition = WorkflowDefinition(
            name=None if dynamic else name or cls.__name__,
            cls=cls,
            run_fn=run_fn,
            signature=Signature(run_fn),
            handlers={(handler.kind, handler.name): handler for handler in _handlers(cls)},
            init_takes_args=bool(_methods(cls, "init")),
            dynamic_config_fn=next(iter(_methods(cls, "dynamic_config")), None),
            guarded=sandboxed,
            failure_exception_types=tuple(failure_exception_types),
            versioning_behavior=versioning_behavior,
        )
        setattr(cls, _MARK, definition)
        setattr(run_fn, _MARK, definition)
        return cls

    return mark if cls is None else mark(cls)


def run(fn: AsyncT) -> AsyncT:
    """Marks the method that a run executes. Its result is the run's result."""
    if not Signature(fn).is_async:
        raise ValueError(f"@workflow.run needs an async function, and {name_of(fn)} is not one.")
    setattr(fn, _ROLE, "run")
    return fn


def init(fn: FunctionT) -> FunctionT:
    """Gives `__init__` the run's arguments too, so that the first signal or update finds the state ready."""
    if fn.__name__ != "__init__":
        raise ValueError(f"@workflow.init goes on __init__, not on {name_of(fn)}.")
    setattr(fn, _ROLE, "init")
    return fn


def dynamic_config(fn: Callable[[Any], DynamicWorkflowConfig]) -> Callable[[Any], DynamicWorkflowConfig]:
    """Marks the method of a dynamic workflow that chooses each run's `DynamicWorkflowConfig`."""
    if (signature := Signature(fn)).is_async or signature.parameters:
        raise ValueError(f"@workflow.dynamic_config needs a plain method that takes only self, unlike {name_of(fn)}.")
    setattr(fn, _ROLE, "dynamic_config")
    return fn


def find_workflow(candidate: object) -> WorkflowDefinition | None:
    """The definition of a class or of its run method. A subclass does not inherit it."""
    found = getattr(candidate, _MARK, None)
    if isinstance(found, WorkflowDefinition) and (found.cls is candidate or not inspect.isclass(candidate)):
        return found
    return None


def workflow_definition(workflow: object) -> WorkflowDefinition:
    if found := find_workflow(workflow):
        return found
    raise ValueError(
        f"{name_of(workflow)} is not a workflow. Decorate the class with @workflow.defn "
        "and its main method with @workflow.run, both from perdure."
    )


def workflow_target(workflow: str | Callable[..., Any]) -> Target:
    return Target(workflow) if isinstance(workflow, str) else workflow_definition(workflow).target


def _role(member: object) -> str | None:
    handler = find_handler(member)
    role = handler.kind if handler else getattr(member, _ROLE, None)
    return role if isinstance(role, str) else None


def _methods(cls: type, role: str) -> list[Any]:
    return [member for _, member in inspect.getmembers(cls) if _role(member) == role]


def _handlers(cls: type) -> list[Handler]:
    return [handler for _, member in inspect.getmembers(cls) if (handler := find_handler(member))]


def _same_parameters(first: Callable[..., Any], second: Callable[..., Any]) -> bool:
    def shape(fn: Callable[..., Any]) -> list[object]:
        return [(each.kind, each.annotation, each.default) for each in Signature(fn).parameters]

    return shape(first) == shape(second)


def _faults(cls: type, *, name: str | None, dynamic: bool) -> Iterator[str]:
    if _MARK in vars(cls):
        yield "it has @workflow.defn twice"
    if name and dynamic:
        yield "it cannot both have a name and be dynamic"

    runs = _methods(cls, "run")
    if len(runs) != 1:
        yield f"it needs one @workflow.run method, and has {len(runs)}"
    elif runs[0] not in vars(cls).values():
        yield f"it inherits {name_of(runs[0])}, and needs a @workflow.run method of its own"
    elif dynamic and not Signature(runs[0]).ends_with_raw_values():
        yield "a dynamic workflow's run method must take one Sequence[RawValue]"
    elif not all(_same_parameters(each, runs[0]) for each in _methods(cls, "init")):
        yield "the parameters of its @workflow.init and @workflow.run methods differ"
    if len(_methods(cls, "dynamic_config")) > dynamic:
        yield "only a dynamic workflow can have a @workflow.dynamic_config method, and only one"

    seen: dict[object, Handler] = {}
    for handler in _handlers(cls):
        if (other := seen.setdefault((handler.kind, handler.name), handler)) is not handler:
            label = f"the {handler.kind} {handler.name!r}" if handler.name else f"every other {handler.kind}"
            yield f"both {other.fn.__name__} and {handler.fn.__name__} handle {label}"
        if handler.validator and not _same_parameters(handler.validator, handler.fn):
            yield f"the parameters of {handler.fn.__name__} and its validator {handler.validator.__name__} differ"

    for base in cls.__mro__[1:]:
        for attribute, member in vars(base).items():
            if (role := _role(member)) and role != "init" and _role(getattr(cls, attribute)) != role:
                yield f"{attribute} overrides {name_of(member)} and lacks its @workflow.{role}"
