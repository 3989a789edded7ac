"""A program takes the same steps with the cache on, with it off, and with its worker killed at any point."""

import asyncio
from collections import Counter
from random import Random

import pytest

from perdure.client import Client
from perdure.service import RPCError, RPCStatusCode
from perdure.worker import Replayer, Worker
from tests.sdk.worker.programs import ACTIVITIES, TIMEOUT, WORKFLOWS, Interpreter, generate
from tests.sdk.worker.stage import QUEUE


class Doomed(Client):
    """From its `lifetime`-th report on, nothing that it sends arrives."""

    def __init__(self, client, lifetime):
        super().__init__(**client.config())
        self.lifetime = lifetime
        self.reports = 0
        self.has_died = asyncio.Event()
        self.loop = asyncio.get_running_loop()
        self.offer = client.connection.offer
        self._call = client.connection.call

    @property
    def connection(self):
        return self

    def call(self, method, request, response_type):
        self.reports += 1
        if self.reports < self.lifetime:
            return self._call(method, request, response_type)
        self.has_died.set()
        lost = self.loop.create_future()
        lost.set_exception(RPCError("Killed", RPCStatusCode.NOT_FOUND, b""))
        return lost


def steps_of(history):
    """The steps in order. Those of a race are only counted."""
    steps, raced = [], Counter()
    for event in history.events:
        kind = event.WhichOneof("attributes")
        step = getattr(event, kind)
        if kind.startswith("workflow_task") or not hasattr(step, "workflow_task_completed_event_id"):
            continue
        if kind == "marker_recorded_event_attributes":
            details = b"".join(payload.data for payload in step.details["result"].payloads)
            raced[details] += details.isdigit()
            steps += [] if details.isdigit() else [(step.marker_name, details)]
        elif kind == "activity_task_scheduled_event_attributes" and step.activity_type.name != "report":
            steps.append((step.activity_type.name, step.activity_id, step.input.payloads[0].data))
        else:
            steps.append((kind, getattr(step, "timer_id", None)))
    return steps, raced


async def play(stage, program, *, lifetime=float("inf"), **options):
    doomed = Doomed(stage.client, lifetime)
    handle = await stage.start(Interpreter, program)
    result, death = asyncio.ensure_future(handle.result()), asyncio.ensure_future(doomed.has_died.wait())
    async with Worker(doomed, task_queue=QUEUE, workflows=WORKFLOWS, activities=ACTIVITIES, **options):
        await asyncio.wait([result, death], return_when=asyncio.FIRST_COMPLETED)
    death.cancel()
    stage.env.jump(TIMEOUT * 1.1)
    async with stage.worker(*WORKFLOWS, activities=ACTIVITIES, **options):
        trace = await result
        replayed, _, _ = await handle.query(Interpreter.state)
    assert replayed == trace
    history = await handle.fetch_history()
    assert not any(event.HasField("workflow_task_failed_event_attributes") for event in history.events)
    # The last activity's argument holds the order of every race, and every random number and time.
    assert not (await Replayer(workflows=WORKFLOWS).replay_workflow(history)).changed_arguments
    return (trace, steps_of(history)), doomed.reports


@pytest.mark.parametrize("seed", range(12))
async def test_a_program_has_one_history(stage, seed):
    program = generate(seed)
    expected, reports = await play(stage, program)
    assert (await play(stage, program, max_cached_workflows=0))[0] == expected
    for lifetime in Random(seed).sample(range(1, reports + 1), 2):
        assert (await play(stage, program, lifetime=lifetime))[0] == expected, f"killed at report {lifetime}"


async def test_a_worker_can_be_killed_at_every_step(stage):
    branches = [["sleep", 600], ["local"], ["child"]], [["sleep", 1200], ["activity"], ["sleep", 4800]]
    program = [["patch"], ["timeout", 2400, [["gather", *branches]]], ["rush"]]
    expected, reports = await play(stage, program)
    for lifetime in range(1, reports + 1):
        assert (await play(stage, program, lifetime=lifetime))[0] == expected, f"killed at report {lifetime}"
