from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client import Histogram as TheirHistogram

from perdure import metrics
from perdure.metrics import LONGEST_NAME, MOST_SERIES, OTHER, Counter, Histogram


def test_a_histogram_reads_as_prometheus_clients_own_does():
    ours = Histogram("wait_seconds", "A wait.", ["queue"])
    theirs = TheirHistogram("wait_seconds", "A wait.", ["queue"], buckets=metrics.SECONDS, registry=None)
    for seconds in (0, 0.001, 0.0011, 1, 7.5, 1e9):
        ours.record(("q",), seconds)
        theirs.labels("q").observe(seconds)
    (expected,) = theirs.collect()
    assert ours.metric().samples == [sample for sample in expected.samples if "created" not in sample.name]


def test_names_past_the_bound_are_counted_together_and_keep_their_outcome():
    counter = Counter("runs", "", ["type"], fixed=["outcome"])
    for number in range(10 * MOST_SERIES):
        counter.record((f"type {number}", "failed" if number % 2 else "completed"))
    counter.record(("type 0", "completed"))
    assert len(counter) == MOST_SERIES + 2
    assert counter["type 0", "completed"] == [2]
    assert counter[OTHER, "failed"] == counter[OTHER, "completed"] == [9 * MOST_SERIES / 2]


def test_a_name_that_is_too_long_is_no_label():
    counter = Counter("runs", "", ["type"])
    counter.record(("x" * (LONGEST_NAME + 1),))
    assert counter == {(OTHER,): [1]}


def test_a_full_metric_gives_the_places_of_idle_names_to_new_ones(monkeypatch):
    monkeypatch.setattr(metrics, "_IDLE_SECONDS", 0)
    counter = Counter("runs", "", ["queue"])
    for number in range(MOST_SERIES + 1):
        counter.record((str(number),))
    counter.record(("0",))
    counter.record(("new",))
    assert counter == {("0",): [2], (OTHER,): [1], ("new",): [1]}


def test_a_name_stays_text():
    class One:
        def collect(self):
            counter = Counter("runs", "", ["type"])
            counter.record(('a"} 1\nup{b="',))
            return [counter.metric()]

    (registry := CollectorRegistry()).register(One())
    assert generate_latest(registry).decode().splitlines()[2:] == [r'runs_total{type="a\"} 1\nup{b=\""} 1.0']
