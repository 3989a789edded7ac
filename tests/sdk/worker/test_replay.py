import asyncio

import pytest

from perdure import workflow
from perdure.client import WorkflowHistory
from perdure.worker import Replayer
from perdure.workflow import NondeterminismError
from tests.sdk.worker import programs
from tests.sdk.worker.record_histories import HISTORIES
from tests.sdk.worker.stage import MINUTE, echo, line_of


def version(body):
    """A workflow named Order, whose code is `body`."""

    @workflow.defn(name="Order")
    class Order:
        @workflow.run
        async def run(self):
            return await body()

    return Order


async def replay(stage, old, new):
    await stage.run(version(old))
    return await Replayer(workflows=[version(new)]).replay_workflow(await stage.handle.fetch_history())


async def two_calls():
    return [await workflow.execute_activity(echo, text, **MINUTE) for text in ("debit", "credit")]


async def two_local_calls():
    return [await workflow.execute_local_activity(echo, text, **MINUTE) for text in ("debit", "credit")]


async def sleeps_first():
    await workflow.sleep(1)  # another kind


async def calls_another():
    await workflow.execute_activity("ship", **MINUTE)  # another name


async def calls_in_a_task():
    await asyncio.gather(workflow.execute_activity("ship", **MINUTE))  # in a task


async def swaps():
    for text in ("credit", "debit"):
        await workflow.execute_activity(echo, text, **MINUTE)  # swapped


async def swaps_locally():
    for text in ("credit", "debit"):
        await workflow.execute_local_activity(echo, text, **MINUTE)  # swapped locally


async def calls_more():
    workflow.start_activity(echo, "debit", **MINUTE)
    await workflow.sleep(1)  # one more


MISMATCHES = {
    "another kind": (two_calls, sleeps_first, "event 5 records the activity echo, but the code issued timer 1"),
    "another name": (two_calls, calls_another, "records the activity echo, but the code issued the activity ship"),
    "in a task": (two_calls, calls_in_a_task, "issued the activity ship"),
    "swapped": (two_calls, swaps, "with the arguments of event 11"),
    "swapped locally": (two_local_calls, swaps_locally, "would get another call's result"),
    "one more": (two_calls, calls_more, "records no further step, but the code issued timer 1"),
}


@pytest.mark.parametrize("case", MISMATCHES)
async def test_a_mismatch_names_the_run_both_steps_and_the_line(stage, case):
    old, new, explanation = MISMATCHES[case]
    with pytest.raises(NondeterminismError, match=explanation) as caught:
        await replay(stage, old, new)
    assert stage.handle.id in str(caught.value)
    assert line_of(case, __file__) in str(caught.value)


async def test_other_changes_of_arguments_are_reported_and_strand_nothing(stage):
    async def new():
        for text in ("debit", "refund"):
            await workflow.execute_activity(echo, text, **MINUTE)  # changed

    (change,) = (await replay(stage, two_calls, new)).changed_arguments
    assert line_of("changed", __file__) in change
    assert "refund" not in change


async def patched():
    if workflow.patched("nap"):
        await workflow.sleep(1)
    return await two_calls()


async def deprecated():
    workflow.deprecate_patch("nap")
    await workflow.sleep(1)
    return await two_calls()


async def final():
    await workflow.sleep(1)
    return await two_calls()


@pytest.mark.parametrize(("old", "new"), [(two_calls, patched), (patched, deprecated), (deprecated, final)])
async def test_each_stage_of_a_patch_replays_the_one_before(stage, old, new):
    assert (await replay(stage, old, new)).replay_failure is None


async def test_a_patch_cannot_be_dropped_without_deprecating_it(stage):
    with pytest.raises(NondeterminismError, match="records the patch nap"):
        await replay(stage, patched, final)


async def test_a_stranded_run_carries_on_when_its_code_is_restored(stage):
    async with stage.worker(version(final)):
        handle = await stage.start(version(final))
        await stage.event(handle, "timer_started")
    async with stage.worker(version(two_calls)):
        stage.env.jump(1)
        assert "records timer 1" in (await stage.event(handle, "workflow_task_failed")).failure.message
    stage.env.jump(60)
    async with stage.worker(version(final)):
        assert await handle.result() == ["debit", "credit"]


async def test_the_histories_of_every_release_replay():
    files = sorted(HISTORIES.rglob("*.json"))
    assert files
    for file in files:
        history = WorkflowHistory.from_json(file.stem, file.read_text())
        assert not (await Replayer(workflows=programs.WORKFLOWS).replay_workflow(history)).changed_arguments, file
