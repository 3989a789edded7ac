"""Every benchmark, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from bench import features, lists, orders, workers
from bench.measuring import Samples
from bench.systems import SYSTEMS, Queue, Site

BOTH_DOORS = ("temporal", "official", "sqlite")
BOTH_SDKS = ("official", "sqlite")
ON_THIS_DISK = tuple(system for system in SYSTEMS if system != "configmaps")


@dataclass(frozen=True)
class Benchmark:
    measure: Callable[[Site, Queue], Samples]
    table: str
    systems: tuple[str, ...]
    repeats_itself: bool = False  # Then it runs in one round only.
    sync_ms: float = 0  # Added to each of the server's syncs.


BENCHMARKS = {
    "order": Benchmark(orders.order, "orders", tuple(SYSTEMS)),
    "local": Benchmark(orders.local, "orders", ("sqlite",)),
    "slow-disk": Benchmark(orders.on_slow_disk, "orders", ON_THIS_DISK, sync_ms=orders.SLOW_SYNC_MS),
    "signals": Benchmark(features.signals, "features", BOTH_DOORS),
    "updates": Benchmark(features.updates, "features", BOTH_DOORS),
    "children": Benchmark(features.children, "features", BOTH_DOORS),
    "fan-out": Benchmark(features.fan_out, "features", BOTH_DOORS),
    "history": Benchmark(features.history, "features", BOTH_DOORS),
    "replay": Benchmark(workers.replay, "workers", BOTH_SDKS, repeats_itself=True),
    "cache": Benchmark(workers.cache, "workers", BOTH_SDKS, repeats_itself=True),
    "start": Benchmark(workers.start, "workers", BOTH_SDKS, repeats_itself=True),
    "guard": Benchmark(workers.guard, "workers", ("sqlite",), repeats_itself=True),
    "list": Benchmark(lists.lists, "lists", BOTH_DOORS, repeats_itself=True),  # Last, because it fills the store.
}
