"""What the tests' worker pods serve."""

import asyncio
import socket
from datetime import timedelta
from typing import Any

from perdure import activity, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ApplicationError

AN_HOUR = timedelta(hours=1)


@activity.defn
async def occupy(seconds: float) -> list[str | int]:
    await asyncio.sleep(seconds)
    return [socket.gethostname(), activity.info().attempt]


@activity.defn
async def charge() -> None:
    raise ApplicationError("card 4242 declined", type="Declined")


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, value: Any) -> Any:
        return value


@workflow.defn
class Occupy:
    @workflow.run
    async def run(self, seconds: float) -> list[str | int]:
        return await workflow.execute_activity(occupy, seconds, start_to_close_timeout=AN_HOUR)


@workflow.defn
class Charge:
    @workflow.run
    async def run(self, attempts: int) -> None:
        retry = RetryPolicy(initial_interval=AN_HOUR, maximum_attempts=attempts)
        await workflow.execute_activity(charge, start_to_close_timeout=AN_HOUR, retry_policy=retry)


@workflow.defn
class Nap:
    @workflow.run
    async def run(self, seconds: float) -> str:
        await workflow.sleep(seconds)
        return "rested"


@workflow.defn
class Parent:
    @workflow.run
    async def run(self) -> str:
        return await workflow.execute_child_workflow(Nap.run, 3600, id="napping-child")


@workflow.defn
class Countdown:
    @workflow.run
    async def run(self, count: int) -> str:
        if count:
            workflow.continue_as_new(count - 1)
        return "lift-off"


@workflow.defn
class Broken:
    @workflow.run
    async def run(self) -> None:
        raise KeyError("sku")


@workflow.defn
class Gate:
    is_open = False

    @workflow.run
    async def run(self) -> str:
        await workflow.wait_condition(lambda: self.is_open)
        return "passed"

    @workflow.signal
    def open(self) -> None:
        self.is_open = True

    @workflow.query
    def state(self) -> str:
        return "open" if self.is_open else "shut"

    @workflow.update
    def knock(self) -> str:
        return "who is there?"
