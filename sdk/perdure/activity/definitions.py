"""`@activity.defn`, and the way back from a decorated function to its definition."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, overload

from perdure.signatures import Signature, Target, name_of

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_MARK = "__perdure_activity__"


@dataclass(frozen=True)
class ActivityDefinition:
    name: str | None  # The dynamic activity has none.
    signature: Signature
    no_thread_cancel_exception: bool

    @cached_property
    def target(self) -> Target:
        if self.name is None:
            raise ValueError("A dynamic activity has no name of its own: call it by the name that it should get.")
        return Target(self.name, self.signature.arg_types, self.signature.result_type)


@overload
def defn(fn: FunctionT) -> FunctionT: ...
@overload
def defn(
    *, name: str | None = None, no_thread_cancel_exception: bool = False, dynamic: bool = False
) -> Callable[[FunctionT], FunctionT]: ...
def defn(
    fn: Any = None, *, name: str | None = None, no_thread_cancel_exception: bool = False, dynamic: bool = False
) -> Any:
    """Marks a function, a method or a callable class as an activity.

    A `dynamic` one takes a `Sequence[RawValue]` and serves every name that the worker does not know. With
    `no_thread_cancel_exception`, cancelling a threaded activity only sets `is_cancelled()`.
    """

    def mark(fn: FunctionT) -> FunctionT:
        if not callable(fn):
            raise TypeError(f"@activity.defn goes on a function, not on {fn!r}. To set a name, write name=...")
        if name and dynamic:
            raise ValueError(f"Activity {name_of(fn)} cannot both have a name and be dynamic.")
        if _MARK in vars(fn):
            raise ValueError(f"{name_of(fn)} has @activity.defn twice.")
        signature = Signature(fn)
        if any(each.kind is inspect.Parameter.KEYWORD_ONLY for each in signature.parameters):
            raise TypeError(f"Activity {name_of(fn)} cannot have keyword-only arguments: payloads have no names.")
        if dynamic and not signature.ends_with_raw_values():
            raise TypeError(f"Dynamic activity {name_of(fn)} must take one Sequence[RawValue].")
        own_name = None if dynamic else name or getattr(fn, "__name__", type(fn).__name__)
        setattr(fn, _MARK, ActivityDefinition(own_name, signature, no_thread_cancel_exception))
        return fn

    return mark if fn is None else mark(fn)


def find_activity(candidate: object, *, owner: type | None = None) -> ActivityDefinition | None:
    """A method needs no decorator if it overrides one that has it, as in the implementation of an interface."""
    if inspect.ismethod(candidate):
        owner = type(candidate.__self__)
    name = getattr(candidate, "__name__", "")
    for each in (candidate, *(vars(base).get(name) for base in (owner.__mro__ if owner else ()))):
        if isinstance(found := getattr(each, _MARK, None), ActivityDefinition):
            return found
    return None


def activity_methods(cls: type) -> list[str]:
    members = inspect.getmembers(cls, inspect.isroutine)
    return [name for name, member in members if find_activity(member, owner=cls)]


def activity_definition(fn: object) -> ActivityDefinition:
    if found := find_activity(fn):
        return found
    raise TypeError(f"{name_of(fn)} is not an activity. Decorate it with @activity.defn from perdure.")


def activity_target(activity: str | Callable[..., Any]) -> Target:
    if isinstance(activity, str):
        return Target(activity)
    return (getattr(activity, _MARK, None) or activity_definition(activity)).target
