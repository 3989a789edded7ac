"""The article's workflow."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta

from perdure import workflow
from perdure.common import RetryPolicy

from .activities import Article, Newsroom

RETRIES = RetryPolicy(initial_interval=timedelta(seconds=10), maximum_attempts=5)


@dataclass
class Progress:
    videos_left: int
    is_approved: bool = False


@workflow.defn
class Publishing:
    @workflow.init
    def __init__(self, draft: Article) -> None:
        self._progress = Progress(videos_left=len(draft.videos))
        self._newsroom = workflow.stub(Newsroom, start_to_close_timeout=timedelta(hours=1), retry_policy=RETRIES)

    @workflow.run
    async def run(self, draft: Article) -> Article:
        article = replace(draft, videos=await asyncio.gather(*map(self._transcode, draft.videos)))
        await workflow.wait_condition(lambda: self._progress.is_approved)
        await self._newsroom.publish(article)
        # A run that passed this point before announcements were added still replays without one.
        if workflow.patched("announce"):
            await self._newsroom.announce(article.title)
        return article

    async def _transcode(self, video: str) -> str:
        stream = await self._newsroom.transcode(video)
        self._progress.videos_left -= 1
        return stream

    @workflow.signal
    def approve(self) -> None:
        self._progress.is_approved = True

    @workflow.query
    def progress(self) -> Progress:
        return self._progress
