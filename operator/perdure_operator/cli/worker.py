"""`perdure worker`."""

import asyncio
import logging
import os
import threading
from datetime import timedelta
from typing import Any

import click
import msgspec
import prometheus_client

from perdure.client import Client, Interceptor
from perdure.client.client import DEFAULT_ADDRESS
from perdure.converter import DataConverter
from perdure.service import RPCError
from perdure.worker import Worker, discovery
from perdure_operator.cli import loading, serving

logger = logging.getLogger("perdure.worker")

_LAST_REPORTS_SECONDS = 3  # With the default grace, this ends before Kubernetes sends SIGKILL.
_SLOTS = click.IntRange(min=1)


@click.command()
@click.argument("modules", nargs=-1, required=True)
@click.option("--task-queue", "-q", "queues", multiple=True, help="Repeat it for more. In a pod it can be left out.")
@click.option("--address", metavar="URL", help=f"The server. [default: $PERDURE_ADDRESS, or {DEFAULT_ADDRESS}]")
@click.option("--namespace", metavar="NAME", help="On that server. [default: $PERDURE_NAMESPACE, or default]")
@loading.data_converter_option
@loading.interceptors_option
@click.option("--max-concurrent-activities", type=_SLOTS, default=100, show_default=True, help="For each queue.")
@click.option("--max-concurrent-workflow-tasks", type=_SLOTS, default=100, show_default=True, help="For each queue.")
@click.option("--max-cached-workflows", type=click.IntRange(min=0), default=1000, show_default=True)
@click.option(
    "--grace-seconds",
    type=click.FloatRange(min=0, max=365 * 86400),
    default=25,
    show_default=True,
    help="How long activities may go on after SIGTERM before they are cancelled.",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    envvar="PERDURE_METRICS_PORT",
    help="Serve Prometheus metrics on this port, to anyone who can reach it.",
)
def worker(
    modules: tuple[str, ...],
    queues: tuple[str, ...],
    address: str | None,
    namespace: str | None,
    data_converter: DataConverter,
    grace_seconds: float,
    metrics_port: int | None,
    **options: Any,
) -> None:
    """Serve the workflows and activities that MODULES define."""
    task_queues = list(queues) or _queues_of_the_pod()
    loaded = [loading.load_module(name) for name in modules]
    if metrics_port:
        _serve_metrics(metrics_port)

    async def main(stop: asyncio.Event) -> None:
        try:
            workflows, activities = discovery.workflows_in(loaded), discovery.activities_in(loaded)
            if not (workflows or activities):
                raise ValueError(f"Nothing in {', '.join(modules)} has perdure's @workflow.defn or @activity.defn.")
            client = await Client.connect(
                address,
                namespace=namespace,
                data_converter=data_converter,
                interceptors=[each for each in options["interceptors"] if isinstance(each, Interceptor)],
                lazy=True,  # A worker may start before its server.
            )
            serving_worker = Worker(
                client,
                task_queue=task_queues,
                workflows=workflows,
                activities=activities,
                graceful_shutdown_timeout=timedelta(seconds=grace_seconds),
                **options,
            )
        except (OSError, TypeError, ValueError) as error:
            raise click.ClickException(str(error)) from error
        try:
            async with serving_worker:
                logger.info("Serving %s in %s at %s", ", ".join(task_queues), client.namespace, client.connection.url)
                await stop.wait()
                logger.info("Finishing the tasks in hand")
                _leave_after(grace_seconds + _LAST_REPORTS_SECONDS)
        except RPCError as error:
            raise click.ClickException(error.message) from error
        finally:
            await client.close()

    serving.run(main)


def _serve_metrics(port: int) -> None:
    try:
        prometheus_client.start_http_server(port)
    except OSError as error:
        raise click.ClickException(f"Cannot serve metrics on port {port}: {error.strerror}. Choose another.") from error


def _leave_after(seconds: float) -> None:
    """A server that is away, or a thread that is inside one long call, could hold the process up for ever."""

    def leave() -> None:
        logger.error("Leaving with tasks unreported. The server hands them out again when they time out.")
        os._exit(1)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()


def _queues_of_the_pod() -> list[str]:
    if not (listed := os.environ.get("PERDURE_TASK_QUEUES")):
        raise click.UsageError("Name a queue with --task-queue.")
    try:
        return msgspec.json.decode(listed, type=list[str])
    except msgspec.DecodeError as error:
        raise click.UsageError(f'PERDURE_TASK_QUEUES must be a JSON list like ["orders"]: {error}.') from None
