import asyncio
from datetime import timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from cryptography.fernet import Fernet

from perdure import workflow
from perdure.client import WorkflowFailureError
from perdure.converter import DataConverter
from perdure.worker import Replayer, Worker

from . import callbacks, transcoder
from .__main__ import cipher
from .activities import Article, Newsroom
from .codec import Encryption
from .workflows import Progress, Publishing

CIPHER = Fernet(Fernet.generate_key())
CONVERTER = DataConverter(payload_codec=Encryption(CIPHER))
DRAFT = Article("Spring tides", ["harbour.mov", "dunes.mov"])
PUBLISHED = Article("Spring tides", ["harbour.m3u8", "dunes.m3u8"])


@pytest.fixture
def workflow_env_options():
    return {"data_converter": CONVERTER}


@pytest.fixture
async def reports(workflow_env):
    async with TestClient(TestServer(callbacks.make_app(workflow_env.client, CIPHER))) as client:
        yield client


def worker(env, outside, definition=Publishing):
    newsroom = Newsroom(origin(outside), CIPHER)
    return Worker(env.client, task_queue="publishing", workflows=[definition], activities=[newsroom])


def origin(server):
    return f"http://{server.host}:{server.port}"


def submit(env, draft):
    return env.client.start_workflow(Publishing.run, draft, id="article", task_queue="publishing")


@pytest.fixture
async def outside(reports):
    async with TestServer(transcoder.make_app(origin(reports), seconds_per_video=0)) as server:
        yield server


async def test_an_article_waits_for_its_editor_and_is_never_in_the_clear(workflow_env, outside):
    async with worker(workflow_env, outside):
        article = await submit(workflow_env, DRAFT)
        await workflow_env.sleep(timedelta(days=2))
        assert await article.query(Publishing.progress) == Progress(videos_left=0, is_approved=False)
        await article.signal(Publishing.approve)
        assert await article.result() == PUBLISHED

    history = b"".join(event.SerializeToString() for event in (await article.fetch_history()).events)
    assert b"announce" in history
    assert b"Spring tides" not in history
    assert b"harbour" not in history


async def test_videos_are_transcoded_side_by_side_and_each_report_counts_once(workflow_env, reports):
    jobs = asyncio.Queue()

    async def take_job(request):
        jobs.put_nowait(await request.json())
        return web.Response(status=202)

    async def report(**body):
        return (await reports.post("/reports", json=body)).status

    app = web.Application()
    app.router.add_post("/jobs", take_job)
    async with TestServer(app) as slow, worker(workflow_env, slow):
        article = await submit(workflow_env, DRAFT)
        await article.signal(Publishing.approve)
        tickets = {job["video"]: job["ticket"] for job in [await jobs.get(), await jobs.get()]}

        assert await report(ticket=tickets["dunes.mov"], stream="dunes.m3u8") == 204
        assert await report(ticket=tickets["dunes.mov"], stream="other.m3u8") == 410
        assert await report(ticket="not a ticket", stream="other.m3u8") == 403
        assert await report(stream="other.m3u8") == 400
        assert await article.query(Publishing.progress) == Progress(videos_left=1, is_approved=True)

        assert await report(ticket=tickets["harbour.mov"], stream="harbour.m3u8") == 204
        assert await article.result() == PUBLISHED


async def test_a_video_that_cannot_be_transcoded_fails_the_article(workflow_env, outside):
    async with worker(workflow_env, outside):
        article = await submit(workflow_env, Article("Notes", ["notes.txt"]))
        with pytest.raises(WorkflowFailureError) as ended:
            await article.result()
    assert ended.value.cause.cause.message == "notes.txt is no video."


def test_any_key_that_openssl_prints_is_taken(monkeypatch):
    monkeypatch.setenv("PUBLISHING_KEY", "+/" * 21 + "A=")
    assert cipher().decrypt(cipher().encrypt(b"draft")) == b"draft"


@workflow.defn(name="Publishing")
class PublishingWithoutAnnouncements:
    @workflow.run
    async def run(self, draft: Article) -> Article:
        await workflow.wait_condition(lambda: hasattr(self, "is_approved"))
        await workflow.stub(Newsroom, start_to_close_timeout=timedelta(hours=1)).publish(draft)
        return draft

    @workflow.signal
    def approve(self) -> None:
        self.is_approved = True


async def test_a_run_from_before_the_patch_still_replays(workflow_env, outside):
    async with worker(workflow_env, outside, PublishingWithoutAnnouncements):
        article = await submit(workflow_env, Article("Words alone", []))
        await article.signal(Publishing.approve)
        await article.result()

    replayer = Replayer(workflows=[Publishing], data_converter=CONVERTER)
    assert (await replayer.replay_workflow(await article.fetch_history())).replay_failure is None
