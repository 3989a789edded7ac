"""Imports the user's code, which `perdure worker` and `perdure replay` name in the same way."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import click
import temporalio.converter

from perdure.converter import DataConverter
from perdure.worker import Interceptor
from perdure.workflow.runtime import guard


def load_module(name: str) -> ModuleType:
    """Looks in the current folder first, as `python -m` does. An error inside the module keeps its traceback."""
    guard.install()  # First, so that it also sees references that the module stores, as in `default_factory=time.time`.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    dotted = ".".join(Path(name.removesuffix(".py")).parts)
    if not all(part.replace("-", "_").isidentifier() for part in dotted.split(".")):
        raise click.UsageError(f"{name!r} is no module's name. Name one below the current folder, like shop.orders.")
    try:
        return importlib.import_module(dotted)
    except ModuleNotFoundError as error:
        if f"{dotted}.".startswith(f"{error.name}."):
            raise click.UsageError(f"There is no module {dotted} in {here} or among the installed packages.") from None
        raise


class _Object(click.ParamType[Any]):
    name = "MODULE:NAME"

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        module, _, name = value.partition(":")
        found = getattr(load_module(module), name, None)
        if not isinstance(found, self._kind):
            self.fail(f"{value} is not the MODULE:NAME of an object of the class {self._kind.__name__}.", param, ctx)
        return found


data_converter_option = click.option(
    "--data-converter",
    type=_Object(temporalio.converter.DataConverter),
    default=DataConverter.default,
    help="A DataConverter to use, such as one with a codec.",
)
interceptors_option = click.option(
    "--interceptor",
    "interceptors",
    type=_Object(Interceptor),
    multiple=True,
    help="An Interceptor. Repeat it for more.",
)
