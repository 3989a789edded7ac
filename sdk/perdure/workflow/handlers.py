"""`@workflow.signal`, `@workflow.query` and `@workflow.update`: the messages that a run can be sent."""

import warnings
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from perdure.signatures import Signature, Target, name_of

Kind = Literal["signal", "query", "update"]

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
SignalT = TypeVar("SignalT", bound=Callable[..., Awaitable[None] | None])

_MARK = "__perdure_handler__"


class HandlerUnfinishedPolicy(Enum):
    """What to do about a handler that is still running when its run closes."""

    WARN_AND_ABANDON = 1
    ABANDON = 2


class UnfinishedUpdateHandlersWarning(RuntimeWarning):
    """A run closed before one of its update handlers had returned."""


class UnfinishedSignalHandlersWarning(RuntimeWarning):
    """A run closed before one of its signal handlers had returned."""


class UpdateMethodMultiParam(Protocol[P, T_co]):
    """An update method, which can be given a validator."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co | Awaitable[T_co]: ...

    def __get__(self, instance: object, owner: type | None = None) -> Self: ...

    def validator(self, vfunc: Callable[P, None]) -> Callable[P, None]:
        """Marks a method that refuses the update by raising. A refused update leaves no trace in the history."""


@dataclass
class Handler:
    kind: Kind
    name: str | None  # A dynamic handler has none.
    fn: Callable[..., Any]
    is_method: bool = True  # False for one that the run set itself, which needs no `self`.
    unfinished_policy: HandlerUnfinishedPolicy = HandlerUnfinishedPolicy.WARN_AND_ABANDON
    description: str | None = None
    validator: Callable[..., None] | None = None
    signature: Signature = field(init=False)
    takes_varargs: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.signature = Signature(self.fn)
        if self.name is not None or self.signature.ends_with_raw_values(str):
            return
        wanted = f"Dynamic {self.kind} handler {name_of(self.fn)} should take (name: str, args: Sequence[RawValue])"
        parameters = self.signature.parameters
        if self.kind == "update" or len(parameters) != 2 or parameters[1].kind is not parameters[1].VAR_POSITIONAL:
            raise TypeError(f"{wanted}.")
        warnings.warn(f"{wanted}: *args is deprecated.", DeprecationWarning, stacklevel=4)
        self.takes_varargs = True

    @cached_property
    def target(self) -> Target:
        if self.name is None:
            raise ValueError(f"A dynamic {self.kind} has no name of its own: send it by the name that it should get.")
        return Target(self.name, self.signature.arg_types, self.signature.result_type)


def _decorate(kind: Kind, fn: Any, name: str | None, dynamic: bool | None, **options: Any) -> Any:
    def mark(fn: Any) -> Any:
        if not callable(fn):
            raise TypeError(f"@workflow.{kind} goes on a method, not on {fn!r}. To set a name, write name=...")
        if name and dynamic:
            raise ValueError(f"The {kind} {name_of(fn)} cannot both have a name and be dynamic.")
        handler = Handler(kind, None if dynamic else name or fn.__name__, fn, **options)
        setattr(fn, _MARK, handler)

        def validator(vfunc: Callable[..., None]) -> Callable[..., None]:
            if handler.validator:
                raise ValueError(f"The update {name_of(fn)} has two validators.")
            handler.validator = vfunc
            return vfunc

        if kind == "update":
            vars(fn)["validator"] = validator
        return fn

    return mark if fn is None else mark(fn)


@overload
def signal(fn: SignalT) -> SignalT: ...
@overload
def signal(
    *,
    name: str | None = None,
    dynamic: bool = False,
    unfinished_policy: HandlerUnfinishedPolicy = ...,
    description: str | None = None,
) -> Callable[[SignalT], SignalT]: ...
def signal(fn: Any = None, *, name: str | None = None, dynamic: bool = False, **options: Any) -> Any:
    """Marks a method that takes a message and gives no answer. A `dynamic` one gets those with no other handler."""
    return _decorate("signal", fn, name, dynamic, **options)


@overload
def query(fn: FunctionT) -> FunctionT: ...
@overload
def query(
    *, name: str | None = None, dynamic: bool = False, description: str | None = None
) -> Callable[[FunctionT], FunctionT]: ...
def query(fn: Any = None, *, name: str | None = None, dynamic: bool = False, description: str | None = None) -> Any:
    """Marks a method that reads a run's state. It may change nothing, and cannot wait."""
    return _decorate("query", fn, name, dynamic, description=description)


class _UpdateDecorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Awaitable[T]]) -> UpdateMethodMultiParam[P, T]: ...
    @overload
    def __call__(self, fn: Callable[P, T]) -> UpdateMethodMultiParam[P, T]: ...


@overload
def update(fn: Callable[P, Awaitable[T]]) -> UpdateMethodMultiParam[P, T]: ...
@overload
def update(fn: Callable[P, T]) -> UpdateMethodMultiParam[P, T]: ...
@overload
def update(
    *,
    name: str | None = None,
    dynamic: bool = False,
    unfinished_policy: HandlerUnfinishedPolicy = ...,
    description: str | None = None,
) -> _UpdateDecorator: ...
def update(fn: Any = None, *, name: str | None = None, dynamic: bool = False, **options: Any) -> Any:
    """Marks a method that takes a message and answers it. `@its_name.validator` marks a check that comes first."""
    return _decorate("update", fn, name, dynamic, **options)


def find_handler(candidate: object) -> Handler | None:
    found = getattr(candidate, _MARK, None)
    return found if isinstance(found, Handler) else None


def handler_target(kind: Kind, handler: str | Callable[..., Any]) -> Target:
    if isinstance(handler, str):
        return Target(handler)
    found = find_handler(handler)
    if found is None or found.kind != kind:
        raise TypeError(f"{name_of(handler)} is no {kind}. Decorate it with @workflow.{kind} from perdure.")
    return found.target
