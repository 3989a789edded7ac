import os
import subprocess
import sys
from pathlib import Path

from tests.simulation.history import unpack
from tests.simulation.simulation import simulate
from tests.simulation.world import FAULTS

EVENTS = {
    *(f"workflow_task_{what}" for what in ("scheduled", "started", "completed", "failed", "timed_out")),
    *(f"activity_task_{what}" for what in ("started", "completed", "failed", "timed_out", "canceled")),
    *(f"workflow_execution_{end}" for end in ("completed", "failed", "timed_out", "canceled", "terminated")),
    *(f"child_workflow_execution_{end}" for end in ("completed", "failed", "timed_out", "canceled", "terminated")),
    *(f"workflow_execution_update_{stage}" for stage in ("admitted", "accepted", "completed")),
    "workflow_execution_continued_as_new",
    "workflow_execution_signaled",
    "start_child_workflow_execution_failed",
    "external_workflow_execution_signaled",
    "external_workflow_execution_cancel_requested",
    "timer_fired",
    "timer_canceled",
}


def test_200_seeds_hold_and_meet_every_fault_and_kind_of_event():
    faults, events = set(), set()
    for seed in range(200):
        story = simulate(seed)
        faults |= story.faults
        events |= {unpack(event)[0] for entry in story.ledger.runs.values() for event in entry.history.events}
    assert faults == set(FAULTS)
    assert events >= EVENTS


def test_a_seed_tells_the_same_story_in_any_process():
    command = [sys.executable, "-m", "tests.simulation", "--count", "6", "--trace"]
    first, second = (
        subprocess.run(
            command,
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()[:-1]
        for hash_seed in ("1", "2")
    )
    assert len(first) > 1000
    assert first == second
