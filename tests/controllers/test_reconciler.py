import asyncio
from contextlib import closing

from perdure_operator.controllers.reconciler import Reconciler


async def test_wake_ups_during_a_run_merge_into_one_more_and_delay_no_other_key():
    started, release = asyncio.Queue(), asyncio.Event()

    async def run(key):
        started.put_nowait(key)
        await release.wait()

    with closing(Reconciler("test", run)) as reconciler:
        reconciler.wake("slow")
        assert await started.get() == "slow"
        for key in ("slow", "slow", "slow", "other"):
            reconciler.wake(key)
        assert await started.get() == "other"
        release.set()
        assert await started.get() == "slow"
        reconciler.wake("last")
        assert await started.get() == "last"


async def test_a_run_is_repeated_after_a_failure_and_when_it_asks():
    outcomes, done = [ValueError("once"), 0.0], asyncio.Event()

    async def run(_key):
        if not outcomes:
            return done.set()
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    with closing(Reconciler("test", run)) as reconciler:
        reconciler.wake("key")
        await asyncio.wait_for(done.wait(), 30)
