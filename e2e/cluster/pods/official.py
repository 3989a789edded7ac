"""A worker on Temporal's SDK, with no code for Perdure. With BUILD set, it declares a version of its own."""

import asyncio
import os
import socket
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.envconfig import ClientConfig
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

AN_HOUR = timedelta(hours=1)


@activity.defn
async def occupy(seconds: float) -> list[str | int]:
    await asyncio.sleep(seconds)
    return [socket.gethostname(), activity.info().attempt]


@activity.defn
async def edition() -> str:
    return os.environ["EDITION"]


@workflow.defn
class Occupy:
    @workflow.run
    async def run(self, seconds: float) -> list[str | int]:
        return await workflow.execute_activity(occupy, seconds, start_to_close_timeout=AN_HOUR)


@workflow.defn
class Edition:
    is_open = False

    @workflow.run
    async def run(self) -> list[str]:
        before = await workflow.execute_activity(edition, start_to_close_timeout=AN_HOUR)
        await workflow.wait_condition(lambda: self.is_open)
        return [before, await workflow.execute_activity(edition, start_to_close_timeout=AN_HOUR)]

    @workflow.signal
    def open(self) -> None:
        self.is_open = True


async def main():
    declared = None
    if build := os.environ.get("BUILD"):
        declared = WorkerDeploymentConfig(WorkerDeploymentVersion("own", build), True, VersioningBehavior.PINNED)
    await Worker(
        await Client.connect(**ClientConfig.load_client_connect_config()),
        task_queue=os.environ["TEMPORAL_TASK_QUEUE"],
        workflows=[Occupy, Edition],
        activities=[occupy, edition],
        workflow_runner=UnsandboxedWorkflowRunner(),
        deployment_config=declared,
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
