"""Random programs leave the same histories on Perdure as on Temporal.

PROGRAMS=300 runs more of them, and FIRST_SEED chooses which. `-k itself` checks the test rather than Perdure: a
program that holds a race makes Temporal disagree with a second Temporal.
"""

import asyncio
import os
from collections import defaultdict
from contextlib import contextmanager

import pytest

from bench import servers
from e2e.differential.comparison import differences
from e2e.differential.driver import play, prepare

pytestmark = pytest.mark.timeout(300)

# A new search attribute has to be usable at once.
TEMPORAL_SETTINGS = servers.TEMPORAL_SETTINGS | {"system.forceSearchAttributesCacheRefreshOnRead": True}
AT_ONCE = 10
FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PROGRAMS", "30")))


def batches(first_marks=()):
    for start in range(0, len(SEEDS), AT_ONCE):
        seeds = SEEDS[start : start + AT_ONCE]
        yield pytest.param(seeds, id=f"seeds {seeds[0]}-{seeds[-1]}", marks=() if start else first_marks)


@contextmanager
def prepared(start_server, *arguments):
    with start_server(*arguments) as server:
        asyncio.run(prepare(server.grpc_address))
        yield server.grpc_address


@pytest.fixture(scope="module")
def perdure():
    with prepared(servers.perdure_on_sqlite) as address:
        yield address


@pytest.fixture(scope="module")
def temporal():
    with prepared(servers.temporal, TEMPORAL_SETTINGS) as address:
        yield address


@pytest.fixture(scope="module")
def second_temporal():
    with prepared(servers.temporal, TEMPORAL_SETTINGS) as address:
        yield address


async def assert_alike(reference, subject, seeds, prefix):
    async def play_all(address):
        return await asyncio.gather(*(play(address, f"{prefix}-{seed}", seed) for seed in seeds))

    expected, actual = await asyncio.gather(play_all(reference), play_all(subject))
    found = defaultdict(list)
    for seed, wanted, got in zip(seeds, expected, actual, strict=True):
        for field, description in differences(wanted, got):
            found[field].append(f"seed {seed}: {description}")
    if found:
        lines = [f"{field} ({len(cases)} times), as in {cases[0]}" for field, cases in sorted(found.items())]
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.mark.parametrize("seeds", list(batches(first_marks=pytest.mark.core)))
async def test_perdure_agrees_with_temporal(temporal, perdure, seeds):
    await assert_alike(temporal, perdure, seeds, "program")


@pytest.mark.parametrize("seeds", list(batches()))
async def test_temporal_agrees_with_itself(temporal, second_temporal, seeds):
    await assert_alike(temporal, second_temporal, seeds, "control")
