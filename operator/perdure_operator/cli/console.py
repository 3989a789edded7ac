"""`perdure console`."""

import asyncio
import os
import ssl
import threading
import webbrowser
from contextlib import AbstractAsyncContextManager

import click
from aiohttp import web
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

from perdure.client import Client
from perdure.service import TLSConfig
from perdure_operator.cli.options import workflow_id_argument
from perdure_operator.cli.remote import Session, remote
from perdure_operator.cli.target import RemoteCommand
from perdure_operator.cli.terminal import Stop, remark, say
from perdure_operator.console import paths
from perdure_operator.console.relay import relayed_console


@click.command(cls=RemoteCommand)
@workflow_id_argument(required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on this machine. [default: any]")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@remote
async def console(session: Session, workflow_id: str | None, port: int, no_browser: bool) -> None:
    """Open the web console, signed in, at the list of runs or at one run.

    If the server needs a token, the command stays to pass the pages on, so that the token never reaches the browser.
    """
    client = session.client
    await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    path = paths.run(client.namespace, workflow_id) if workflow_id else paths.runs(client.namespace)

    def show(link: str) -> None:
        say(link)
        if not no_browser:  # A browser that runs in the terminal blocks until it ends, and needs the relay meanwhile.
            threading.Thread(target=webbrowser.open, args=[link], daemon=bool(client.api_key)).start()

    if not client.api_key:
        show(client.connection.url + path)
        return
    try:
        async with _relay(client, path, port) as link:
            show(link)
            remark(f"This link signs in one browser, {session.place}. Ctrl-C ends the session.")
            await asyncio.Event().wait()
    except OSError as error:
        raise Stop(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port.") from None


def _relay(client: Client, path: str, port: int) -> AbstractAsyncContextManager[str]:
    key, tls = client.api_key, client.service_client.config.tls

    async def token() -> str:
        try:
            return await key() if callable(key) else key or ""
        except Stop as trouble:
            raise web.HTTPBadGateway(text=trouble.message) from None

    ca, name = (tls.server_root_ca_cert, tls.domain) if isinstance(tls, TLSConfig) else (None, None)
    context = ssl.create_default_context(cadata=ca.decode()) if ca else None
    return relayed_console(client.connection.url, path, token=token, tls=context, server_name=name, port=port)
