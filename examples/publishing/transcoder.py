"""Stands in for the outside service. It knows nothing of Perdure: it takes a job, and reports on it later."""

import asyncio

import aiohttp
from aiohttp import web


def make_app(callbacks_url: str, seconds_per_video: float = 3) -> web.Application:
    jobs: set[asyncio.Task[None]] = set()

    async def transcode(video: str, ticket: str) -> None:
        await asyncio.sleep(seconds_per_video)
        name, _, kind = video.rpartition(".")
        outcome = {"stream": f"{name}.m3u8"} if kind == "mov" else {"error": f"{video} is no video."}
        async with aiohttp.request("POST", f"{callbacks_url}/reports", json={"ticket": ticket, **outcome}):
            pass

    async def take_job(request: web.Request) -> web.Response:
        jobs.add(job := asyncio.create_task(transcode(**await request.json())))
        job.add_done_callback(jobs.discard)
        return web.Response(status=202)

    app = web.Application()
    app.router.add_post("/jobs", take_job)
    return app
