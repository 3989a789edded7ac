"""Durable workflows as code: see `perdure.workflow`, `perdure.activity`, `perdure.client` and `perdure.worker`."""

__version__ = "0.1.0"
