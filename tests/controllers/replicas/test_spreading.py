import pytest

from perdure_operator.controllers.replicas.leases import Pulses
from perdure_operator.controllers.replicas.spreading import plan_moves

# Holders, those that stay, those that leave, and the moves that replica `a` makes.
CASES = {
    "new namespaces go to the lightest": ({"x": "a", "y": None, "z": None}, "ab", "", {"y": "b", "z": "a"}),
    "a dead replica's are taken": ({"x": "gone"}, "a", "", {"x": "a"}),
    "a leaving replica spreads its own": ({"x": "a", "y": "a"}, "bc", "a", {"x": "b", "y": "c"}),
    "and nobody takes them from it": ({"x": "b"}, "a", "b", {}),
    "the last replica keeps them": ({"x": "a"}, "", "a", {}),
    "a newcomer gets one at a time": (dict.fromkeys("wxyz", "a"), "ab", "", {"z": "b"}),
    "from their holder only": (dict.fromkeys("wxyz", "b"), "ab", "", {}),
    "an odd one out stays": ({"x": "a", "y": "a", "z": "b"}, "ab", "", {}),
}


@pytest.mark.parametrize(("holders", "staying", "leaving", "moves"), CASES.values(), ids=CASES.keys())
def test_moves(holders, staying, leaving, moves):
    assert plan_moves(holders, set(staying), set(leaving), "a") == moves


def pulse(name, renewal):
    return {"metadata": {"name": name}, "spec": {"renewTime": str(renewal)}}


def test_a_replica_is_dead_once_we_have_watched_it_miss_its_renewals():
    pulses = Pulses()
    seen = [pulses.expired([pulse("live", now), pulse("dead", 0)], now) for now in range(12)]
    assert seen == [set()] * 11 + [{"dead"}]


def test_time_in_which_we_could_not_look_counts_against_nobody():
    pulses = Pulses()
    assert [pulses.expired([pulse("quiet", 0)], now) for now in (0, 60, 61)] == [set()] * 3
