"""The activities of the random programs."""

import asyncio
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from e2e.differential.stage import Stage


@activity.defn
async def flaky(failures: int, refusal: str) -> str:
    info = activity.info()
    if info.attempt > failures:
        return f"attempt {info.attempt} after heartbeat {info.heartbeat_details}"
    if not info.is_local:
        activity.heartbeat(info.attempt)
    raise ApplicationError(
        f"Attempt {info.attempt} failed.",
        {"some": "details"},
        type="Listed" if refusal == "listed" else "Flaky",
        non_retryable=refusal == "non_retryable",
        next_retry_delay=timedelta(milliseconds=30) if refusal == "with_delay" else None,
    )


@activity.defn
async def hand_over(name: str) -> str:
    """Leaves the result to the driver, or to a timeout."""
    Stage.of(activity.info().task_queue).announce(name, activity.info().task_token)
    activity.raise_complete_async()


@activity.defn
async def beat(name: str, obeys: bool) -> str:
    Stage.of(activity.info().task_queue).announce(name)
    try:
        while True:
            activity.heartbeat("still here")
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        if obeys:
            raise
        return "finished all the same"


@activity.defn
async def await_signals(name: str, count: int) -> None:
    """As a local activity, this keeps a workflow task open while the signals arrive, so the server must buffer them."""
    stage = Stage.of(activity.info().task_queue)
    stage.ask(name, "signal_at_once", activity.info().workflow_id, count, name)
    await stage.announced(name)


ALL = [flaky, hand_over, beat, await_signals]
