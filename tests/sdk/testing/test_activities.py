import asyncio
from dataclasses import replace
from datetime import date

import pytest

from perdure import activity
from perdure.activity.definitions import activity_target
from perdure.exceptions import CancelledError
from perdure.testing import mock_activity


@activity.defn
def count_to(last: int) -> str:
    [done] = activity.info().heartbeat_details or [0]
    for number in range(done + 1, last + 1):
        activity.heartbeat(number)
    return "done"


@activity.defn
async def wait_for_ever() -> activity.ActivityCancellationDetails | None:
    try:
        activity.heartbeat()
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        return activity.cancellation_details()


def test_an_activity_resumes_from_its_last_heartbeat(activity_env):
    beats = []
    activity_env.info = replace(activity_env.default_info(), heartbeat_details=[2])
    activity_env.on_heartbeat = beats.append
    assert activity_env.run(count_to, 4) == "done"
    assert beats == [3, 4]
    assert not activity.in_activity()


def test_cancelling_interrupts_a_plain_function(activity_env):
    activity_env.on_heartbeat = lambda number: activity_env.cancel()
    with pytest.raises(CancelledError):
        activity_env.run(count_to, 4)


async def test_cancelling_reaches_a_coroutine_and_spares_the_test(activity_env):
    details = activity.ActivityCancellationDetails(timed_out=True)
    activity_env.on_heartbeat = lambda: activity_env.cancel(details)
    assert await activity_env.run(wait_for_ever) == details
    assert await activity_env.run(wait_for_ever) == details
    assert not asyncio.current_task().cancelling()


async def test_worker_shutdown_wakes_whoever_waits_for_it(activity_env):
    waiting = asyncio.create_task(activity_env.run(activity.wait_for_worker_shutdown))
    assert not activity_env.run(activity.is_worker_shutdown)
    activity_env.worker_shutdown()
    await waiting


class Diary:
    @activity.defn(name="NextFreeDay")
    def next_free_day(self, after: date) -> date: ...


@activity.defn
class Holidays:
    async def __call__(self, year: int) -> list[date]: ...


@pytest.mark.parametrize("original", [count_to, Diary.next_free_day, Diary().next_free_day, Holidays, Holidays()])
def test_a_mock_has_the_name_and_the_types_of_its_original(original):
    assert activity_target(mock_activity(original)) == activity_target(original)


async def test_a_mock_needs_only_a_name_and_returns_none_by_default():
    mock = mock_activity("Refund")
    assert activity_target(mock).name == "Refund"
    assert await mock(5) is None


def test_only_an_activity_can_be_mocked():
    with pytest.raises(TypeError, match="print is not an activity"):
        mock_activity(print)
