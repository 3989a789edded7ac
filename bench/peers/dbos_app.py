"""The order as a DBOS workflow. DBOS is a library, so a bare WSGI handler calls it, at the path that Restate uses."""

import json
import os
from collections.abc import Callable
from typing import Any

from dbos import DBOS, SetWorkflowID

DBOS(
    config={
        "name": "bench",
        "system_database_url": os.environ["BENCH_DATABASE"],
        "executor_id": str(os.getpid()),  # Or each process would recover the other's runs.
        "log_level": "WARNING",
    }
)


@DBOS.step()
def fulfil(stage: str, purchase: dict[str, Any]) -> str:
    return f"{stage} {purchase['id']}"


@DBOS.workflow()
def order(purchase: dict[str, Any]) -> list[str]:
    return [fulfil(stage, purchase) for stage in ("debit", "reserve", "ship", "complete")]


def app(request: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    result = None
    if request["REQUEST_METHOD"] == "POST":
        with SetWorkflowID(request["PATH_INFO"].split("/")[2]):
            result = order(json.loads(request["wsgi.input"].read()))
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(result).encode()]


DBOS.launch()
