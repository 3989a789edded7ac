"""Durable workflows as code: see `perdure.workflow`, `perdure.activity`, `perdure.client` and `perdure.worker`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name):
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib.metadata import version  # Only on demand, or every command would wait for this import.

        return version("perdure")
