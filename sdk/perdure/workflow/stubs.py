"""Typed stubs: calling activities as the methods of an interface, which a type checker can follow."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar, Unpack, cast

from perdure.activity.definitions import find_activity
from perdure.signatures import Signature, name_of
from perdure.workflow.activities import execute_activity
from perdure.workflow.options import ActivityConfig

T = TypeVar("T")


def stub(interface: Callable[..., T], **options: Unpack[ActivityConfig]) -> T:
    """An object on which `await stub.debit(order)` executes the activity `debit` with these options.

    The interface is any class with async methods, such as a `Protocol`. `@activity.defn(name=...)` renames one.
    """
    if not inspect.isclass(interface):
        raise TypeError(f"workflow.stub needs a class, and {name_of(interface)} is not one.")
    return cast(T, _Stub(interface, options))


class _Stub:
    def __init__(self, interface: type, options: ActivityConfig) -> None:
        self.__interface = interface
        self.__options = options

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name.startswith("_"):
            raise AttributeError(name)
        activity, signature, parameters = _method(self.__interface, name)

        async def call(*args: Any, **kwargs: Any) -> Any:
            bound = parameters.bind(*args, **kwargs)
            bound.apply_defaults()  # Payloads go by position, so they can leave no gap.
            return await execute_activity(
                activity, args=bound.args, result_type=signature.result_type, **self.__options
            )

        return call


@cache
def _method(interface: type, name: str) -> tuple[str, Signature, inspect.Signature]:
    method = getattr(interface, name, None)
    if not inspect.isroutine(method):
        raise AttributeError(f"{name_of(interface)} has no method {name}.")
    signature = Signature(method)
    if any(each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in signature.parameters):
        raise TypeError(f"{name_of(method)} cannot have keyword-only arguments: payloads have no names.")
    definition = find_activity(method, owner=interface)
    return definition.target.name if definition else name, signature, inspect.Signature(signature.parameters)
