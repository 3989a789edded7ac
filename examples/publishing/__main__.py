"""The example's processes and commands. All but the transcoder need 32 random bytes, in base64, in PUBLISHING_KEY."""

import asyncio
import os
import signal
from base64 import b64decode, urlsafe_b64encode

import click
from aiohttp import web
from cryptography.fernet import Fernet

from perdure.client import Client
from perdure.converter import DataConverter
from perdure.worker import Worker

from . import callbacks, transcoder
from .activities import Article, Newsroom
from .codec import Encryption
from .workflows import Publishing

HOST = os.environ.get("HOST", "127.0.0.1")
CALLBACKS_URL = os.environ.get("CALLBACKS_URL", "http://127.0.0.1:8081")
TRANSCODER_URL = os.environ.get("TRANSCODER_URL", "http://127.0.0.1:8082")


def cipher() -> Fernet:
    try:
        return Fernet(urlsafe_b64encode(b64decode(os.environ.get("PUBLISHING_KEY", ""))))
    except ValueError:
        raise click.UsageError("Set PUBLISHING_KEY to the output of `openssl rand -base64 32`.") from None


def connect() -> Client:
    """Any event loop may use the client."""
    return asyncio.run(Client.connect(data_converter=DataConverter(payload_codec=Encryption(cipher()))))


main = click.Group(help=__doc__)


@main.command("worker")
def serve_the_queue() -> None:
    async def serve(client: Client, newsroom: Newsroom) -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with Worker(client, task_queue="publishing", workflows=[Publishing], activities=[newsroom]):
            await stop.wait()

    asyncio.run(serve(connect(), Newsroom(TRANSCODER_URL, cipher())))


@main.command("callbacks")
def serve_callbacks() -> None:
    web.run_app(callbacks.make_app(connect(), cipher()), host=HOST, port=8081)


@main.command("transcoder")
def serve_the_transcoder() -> None:
    web.run_app(transcoder.make_app(CALLBACKS_URL), host=HOST, port=8082)


@main.command()
@click.argument("title")
@click.argument("videos", nargs=-1)
def submit(title: str, videos: tuple[str, ...]) -> None:
    """Prints the new article's id. Ids are not encrypted, so it does not hold the title."""
    id = f"article-{os.urandom(4).hex()}"
    asyncio.run(connect().start_workflow(Publishing.run, Article(title, list(videos)), id=id, task_queue="publishing"))
    click.echo(id)


@main.command()
@click.argument("id")
def progress(id: str) -> None:
    click.echo(asyncio.run(connect().get_workflow_handle(id).query(Publishing.progress)))


@main.command()
@click.argument("id")
def approve(id: str) -> None:
    asyncio.run(connect().get_workflow_handle(id).signal(Publishing.approve))


if __name__ == "__main__":
    main()
