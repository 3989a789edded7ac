"""A run's history as the JSON that Temporal's tools read, written as it is read."""

from contextlib import suppress
from urllib.parse import quote

import msgspec
from aiohttp import web
from google.protobuf.json_format import MessageToDict

from perdure_operator.console import reading
from perdure_operator.console.visits import Visit
from perdure_operator.engine.errors import Refused
from perdure_operator.history.pacing import paced


async def history(visit: Visit) -> web.StreamResponse:
    run = await reading.describe(visit)
    name = quote(f"{run.workflow_execution_info.execution.workflow_id[:150]}.json", safe="")
    response = web.StreamResponse(headers={"Content-Disposition": f"attachment; filename*=UTF-8''{name}"})
    response.content_type = "application/json"
    separator = b'{"events": [\n'
    try:
        with suppress(ConnectionError):  # The download was cancelled.
            async for page in reading.pages(visit, run):
                lines = [msgspec.json.encode(MessageToDict(event)) async for event in paced(page)]
                await response.prepare(visit.request)  # Only now, so that a refusal is still a page.
                await response.write(separator + b",\n".join(lines))
                separator = b",\n"
            await response.write_eof(b"\n]}\n")
    except Refused:
        if not response.prepared:
            raise
        visit.request.protocol.force_close()  # Or the browser would keep half a history as if it were whole.
    return response
