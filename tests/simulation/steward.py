"""A WorkflowDeployment's controller at its most restless: it steers, drains and releases at random."""

import asyncio

from perdure.stream import extensions as api
from perdure_operator.engine.errors import FailedPrecondition, Refused
from perdure_operator.engine.times import NEVER
from tests.simulation.programs import QUEUES

VERSIONS = ("v1", "v2")


class Steward:
    def __init__(self, world, cluster):
        self._world = world
        self._cluster = cluster

    async def meddle(self):
        """In the calm, it leaves every pod open."""
        world, is_last = self._world, False
        while not is_last:
            is_last, load = world.is_calm, await self.load()
            holders = [each.holder for version in load.versions.values() for each in version.holders]
            if holders and not is_last and world.chance(0.5):
                await self._cluster.call(
                    "ReleaseWorker", api.ReleaseWorkerRequest("default", world.pick(*holders), NEVER)
                )
            rollout = api.Rollout(
                versions=dict.fromkeys(VERSIONS, QUEUES),
                current=world.pick(*VERSIONS),
                ramping=world.pick("", *VERSIONS),
                percent=world.pick(0, 50),
                pins_runs=world.chance(0.8),
                draining=frozenset(holder.pod for holder in holders[:1] if not is_last),
            )
            request = api.SetRolloutRequest("default", "shop", load.revision, rollout, b"")
            if isinstance(outcome := await self._cluster.call("SetRollout", request), Refused):
                assert isinstance(outcome, FailedPrecondition), outcome
                is_last = False
            await asyncio.sleep(world.up_to(1))

    async def load(self):
        watch = await self._cluster.call("WatchQueues", api.WatchQueuesRequest("default"))
        return watch.fleets.get("shop", api.FleetLoad())

    async def check_that_nothing_is_left(self):
        for name, version in (await self.load()).versions.items():
            assert not (version.pinned_runs or version.holders or version.backlog), f"{name} still counts {version}"
