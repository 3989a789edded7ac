"""What the tests' worker pods serve."""

import asyncio
import os
import socket
from datetime import timedelta
from typing import Any

from perdure import activity, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ApplicationError

AN_HOUR = timedelta(hours=1)
IS_BROKEN = os.environ.get("EDITION") == "broken"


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
    async def run(self, attempts: int, pause_seconds: float = 3600) -> None:
        retry = RetryPolicy(initial_interval=timedelta(seconds=pause_seconds), maximum_attempts=attempts)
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


@activity.defn
async def edition() -> str:
    return os.environ["EDITION"]


@activity.defn
async def delegate() -> None:
    activity.raise_complete_async()


@workflow.defn
class Edition:
    """Tells which code ran it before and after it waited."""

    is_open = False

    @workflow.run
    async def run(self, earlier: list[str] | None = None) -> list[str]:
        if workflow.info().workflow_id.startswith("fragile") and IS_BROKEN:
            raise KeyError("sku")
        seen = [*(earlier or ()), await workflow.execute_activity(edition, start_to_close_timeout=AN_HOUR)]
        await workflow.wait_condition(lambda: self.is_open or bool(earlier))
        seen.append(await workflow.execute_activity(edition, start_to_close_timeout=AN_HOUR))
        if workflow.info().workflow_id == "continuing" and not earlier:
            workflow.continue_as_new(seen)
        return seen

    @workflow.signal
    def open(self) -> None:
        self.is_open = True


@workflow.defn
class Delegate:
    @workflow.run
    async def run(self) -> str:
        return await workflow.execute_activity("delegate", start_to_close_timeout=AN_HOUR, activity_id="errand")
