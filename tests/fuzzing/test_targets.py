"""The fuzzer's targets, fed seeded mutations of their samples."""

import random

import pytest

from tests.fuzzing.targets import TARGETS

ROUNDS = {"tokens": 150, "frames": 150, "commands": 100}
EXTREMES = [b"\0", b"\xff", b"\x7f", b"-1", b"9" * 30, b"\xff" * 9 + b"\x01", b"(" * 200, "\u0130\u0663\u00b2".encode()]
# MessagePack skips what it does not know by recursion, however deep that goes.
NESTED = [prefix + b"\x91" * 50_000 + b"\x01" for prefix in (b"\x91\x93\x04\x01", b"\x95\xa1w\xa1r\x01\x01\x91")]


def mutated(samples, chance):
    data = chance.choice(samples)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randint(0, len(data)), chance.choice(samples)
        piece = other[(start := chance.randint(0, len(other))) : start + chance.randint(1, 12)]
        new = chance.choice([b"", piece, chance.choice(EXTREMES), chance.randbytes(1), bytes([chance.randrange(16)])])
        data = data[:at] + new + data[at + chance.choice([0, 1, len(new), len(new)]) :]
    return data


@pytest.mark.parametrize("target", TARGETS)
def test_malformed_input_is_refused_and_does_no_harm(target):
    chance = random.Random(target)
    with TARGETS[target]() as (feed, samples):
        for data in [*samples, b"", *NESTED, *(mutated(samples, chance) for _ in range(ROUNDS.get(target, 1000)))]:
            try:
                feed(data)
            except Exception as error:
                error.add_note(f"The input was {data[:2000]!r}")
                raise
