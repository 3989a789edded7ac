"""The Lease, on the real API server. These need no installation."""

import asyncio
import secrets

import pytest

from e2e.cluster.kubectl import Namespace
from perdure_operator.controllers.kube.client import Key, Kube
from perdure_operator.controllers.kube.lease import Lease, LeaseLost

pytestmark = pytest.mark.core


@pytest.fixture
async def lease_of():
    namespace = Namespace.create(f"e2e-{secrets.token_hex(4)}")
    async with Kube.connect() as kube:
        yield lambda holder, seconds: Lease(kube, Key(namespace.name, "turn"), holder, seconds)
    namespace.delete()


async def test_of_many_at_once_one_gets_it_and_keeps_it_until_it_lets_go(lease_of):
    leases = [lease_of(name, 2) for name in "abc"]
    waiting = {asyncio.create_task(lease.acquire()): lease for lease in leases}
    while waiting:
        [first], _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        holder = waiting.pop(first)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(holder.renew(), 3 if len(waiting) == 2 else 0.5)
        assert not any(task.done() for task in waiting)
        await holder.release()


async def test_neither_a_release_nor_a_restart_means_waiting_for_it_to_run_out(lease_of):
    await lease_of("a", 3600).acquire()
    restarted = lease_of("a", 3600)
    await restarted.acquire()
    await restarted.release()
    await asyncio.wait_for(lease_of("b", 3600).acquire(), 30)


async def test_a_silent_holder_is_replaced_and_cannot_undo_that(lease_of):
    silent = lease_of("a", 1)
    await silent.acquire()
    await lease_of("b", 3600).acquire()
    await silent.release()
    with pytest.raises(LeaseLost, match="b has taken over"):
        await silent.renew()
