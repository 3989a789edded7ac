"""The runs that a worker keeps between their tasks. It holds only states that the server has recorded."""

from collections import OrderedDict

from perdure.workflow.runtime.run import Run


class RunCache:
    """A run is taken out while it is worked on, so none is evicted in the middle of a task."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._runs: OrderedDict[str, Run] = OrderedDict()

    @property
    def size(self) -> int:
        return len(self._runs)

    def take(self, run_id: str) -> Run | None:
        return self._runs.pop(run_id, None)

    def keep(self, run: Run) -> None:
        self._runs[run.run_id] = run
        self._shrink(self.capacity)

    def clear(self) -> None:
        self._shrink(0)

    def _shrink(self, size: int) -> None:
        while len(self._runs) > size:
            self._runs.popitem(last=False)[1].evict()
