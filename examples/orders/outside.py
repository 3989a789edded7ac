"""Stands in for the bank, the warehouse and the carrier."""

import asyncio
import os

MAX_PARCEL_QUANTITY = 100

_LATENCY_SECONDS = float(os.environ.get("ORDERS_LATENCY_SECONDS", "0"))


async def ask(system: str, request: str, *, key: str | None) -> str:
    """Returns a reference. An activity can run twice, so a real system would use `key` to act only once."""
    print(f"{system}: {request} for {key}", flush=True)
    await asyncio.sleep(_LATENCY_SECONDS)
    return f"{system}/{key}"
