"""Workflows for the commands to act on."""

import asyncio
from datetime import timedelta

from perdure import activity, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ApplicationError

charges = []


@activity.defn
async def charge(complaint: str) -> int:
    charges.append(complaint)
    if complaint:
        raise ApplicationError(complaint, type="Declined")
    return len(charges)


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, first=None, second=None):
        return first if second is None else [first, second]


@workflow.defn
class Payment:
    @workflow.run
    async def run(self, complaint: str = "", attempts: int = 1) -> list[int]:
        policy = RetryPolicy(maximum_attempts=attempts, initial_interval=timedelta(hours=1))
        options = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": policy}
        return [await workflow.execute_activity(charge, each, **options) for each in ("", complaint)]


@workflow.defn
class Basket:
    def __init__(self):
        self.items = []

    @workflow.run
    async def run(self, laps: int = 0) -> list:
        await workflow.wait_condition(lambda: "checkout" in self.items)
        if laps:
            workflow.continue_as_new(laps - 1)
        return self.items

    @workflow.signal
    def add(self, item):
        self.items.append(item)

    @workflow.query
    def contents(self, start: int = 0):
        return self.items[start:]

    @workflow.update
    async def weigh(self, grams: int) -> int:
        self.items.append(grams)
        return len(self.items)

    @weigh.validator
    def check_weight(self, grams: int) -> None:
        if grams < 0:
            raise ValueError("Nothing weighs that little.")


@workflow.defn
class Nap:
    @workflow.run
    async def run(self) -> None:
        await asyncio.sleep(86400)


WORKFLOWS = [Echo, Payment, Basket, Nap]
