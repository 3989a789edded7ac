"""The newsroom's activities."""

from dataclasses import dataclass

import aiohttp
from cryptography.fernet import Fernet

from perdure import activity


@dataclass(frozen=True)
class Article:
    title: str
    videos: list[str]


class Newsroom:
    def __init__(self, transcoder_url: str, cipher: Fernet) -> None:
        self._transcoder_url = transcoder_url
        self._cipher = cipher

    @activity.defn
    async def transcode(self, video: str) -> str:
        """Hands the video over and frees the worker. The result comes through `callbacks`."""
        ticket = self._cipher.encrypt(activity.info().task_token).decode()  # Without the key, nobody can forge one.
        job = {"video": video, "ticket": ticket}
        async with aiohttp.request("POST", f"{self._transcoder_url}/jobs", json=job, raise_for_status=True):
            activity.raise_complete_async()

    @activity.defn
    async def publish(self, article: Article) -> None:
        activity.logger.info("Publishing %r with %s", article.title, article.videos)

    @activity.defn
    async def announce(self, title: str) -> None:
        activity.logger.info("Telling subscribers of %r", title)
