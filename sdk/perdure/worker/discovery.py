"""Finds the workflows and activities that modules define, for `perdure worker` and `perdure replay`."""

import inspect
from collections.abc import Iterator, Sequence
from types import ModuleType

from perdure.activity.definitions import activity_methods, find_activity
from perdure.signatures import name_of
from perdure.workflow.definitions import find_workflow

_FOREIGN_MARKS = [f"__temporal_{kind}_definition" for kind in ("workflow", "activity", "signal", "query")]


def workflows_in(modules: Sequence[ModuleType]) -> list[type]:
    return [each for each in _members(modules) if inspect.isclass(each) and find_workflow(each)]


def activities_in(modules: Sequence[ModuleType]) -> list[object]:
    """Functions, objects with activity methods, and a new object of each such class that has none and no subclass."""
    members = _members(modules)
    found = [each for each in members if not inspect.isclass(each) and _has_activities(each)]
    classes = [each for each in members if inspect.isclass(each) and (find_activity(each) or activity_methods(each))]
    taken = [type(getattr(each, "__self__", each)) for each in found]
    for cls in classes:
        is_interface = inspect.isabstract(cls) or getattr(cls, "_is_protocol", False)
        if not (is_interface or any(issubclass(other, cls) for other in [*taken, *(set(classes) - {cls})])):
            found.append(_instantiate(cls))
    return found


def _has_activities(member: object) -> bool:
    return bool(find_activity(member) or activity_methods(type(member)))


def _instantiate(cls: type) -> object:
    try:
        inspect.signature(cls).bind()
    except TypeError:
        raise TypeError(
            f"{name_of(cls)} has activities, and needs arguments. Make an object of it at the top of its module."
        ) from None
    return cls()


def _members(modules: Sequence[ModuleType]) -> list[object]:
    return list({id(member): member for module in modules for member in _own_members(module)}.values())


def _own_members(module: ModuleType) -> Iterator[object]:
    """A function or class that it merely imports, perhaps to call it on another queue, counts only in `__all__`."""
    exported = getattr(module, "__all__", ())
    for name, member in vars(module).items():
        is_definition = inspect.isclass(member) or inspect.isfunction(member)
        if not is_definition or name in exported or f"{member.__module__}.".startswith(f"{module.__name__}."):
            if is_definition and _has_foreign_decorator(member):
                raise TypeError(f"{name_of(member)} has a decorator of temporalio. Import it from perdure instead.")
            yield member


def _has_foreign_decorator(definition: object) -> bool:
    parts = [definition, *(vars(definition).values() if inspect.isclass(definition) else ())]
    functions_and_classes = (part for part in parts if inspect.isclass(part) or inspect.isfunction(part))
    return any(mark in vars(part) for part in functions_and_classes for mark in _FOREIGN_MARKS)
