"""A namespace's batch operations. Each stores its targets first, then commits every act with the progress it makes."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from temporalio.api.enums.v1 import BatchOperationState

from perdure_operator.engine import batches
from perdure_operator.engine.batches import COMPLETED, FAILED, RUNNING, Order, Progress, Target
from perdure_operator.engine.errors import InvalidArgument, NotFound, Refused
from perdure_operator.engine.runs import signals
from perdure_operator.engine.times import NEVER, SECOND
from perdure_operator.history import codec
from perdure_operator.history.batches import targets
from perdure_operator.history.calls import Errand, Miss
from perdure_operator.stores.contract import StoreError

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

logger = logging.getLogger(__name__)

MOST_TARGETS = 1_000_000

_ORDER, _PROGRESS, _TARGETS = "batch", "batch-progress", "batch-targets"
_RETRY_AFTER = 5 * SECOND


class Jobs:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self.by_id: dict[str, Job] = {}
        self.pages = namespace.documents.take(_TARGETS, bytes)  # Left encoded, which is much smaller.
        progress = namespace.documents.take(_PROGRESS, Progress)
        for job_id, order in namespace.documents.take(_ORDER, Order).items():
            self.by_id[job_id] = Job(namespace, order, progress[job_id])
            self.by_id[job_id].plan()

    def get(self, job_id: str) -> "Job":
        self._namespace.context.limits.check_name("JobId", job_id)
        if job := self.by_id.get(job_id):
            return job
        raise NotFound(f"batch operation not found: {job_id}")

    def start(self, order: Order) -> None:
        namespace, job_id = self._namespace, order.request.job_id
        job = self.by_id[job_id] = Job(namespace, order, Progress(namespace.context.now))
        namespace.documents.put(_ORDER, job_id, order)
        job.gather()


class Job:
    def __init__(self, namespace: "Namespace", order: Order, progress: Progress) -> None:
        self.order = order
        self.progress = progress
        self._namespace = namespace
        self._id = order.request.job_id

    def plan(self) -> None:
        progress = self.progress
        if progress.state != RUNNING:
            self._at(progress.closed_at + self._namespace.settings.retention, self._remove, is_chore=True)
        elif not progress.is_gathered:
            self._at(progress.next_at, self.gather)
        elif progress.page < progress.pages:
            self._at(progress.next_at, self._take_step)
        else:
            self.close(COMPLETED)

    def close(self, state: BatchOperationState.ValueType) -> None:
        if self.progress.state == RUNNING:
            self.progress.state, self.progress.closed_at = state, self._namespace.context.now
            self._drop_pages()
            self._save()
            self.plan()

    def gather(self) -> None:
        """From the beginning, if it was interrupted."""
        self._drop_pages()
        self.progress.pages = self.progress.total = 0
        self._save()
        if listed := batches.listed_targets(self.order.request):
            for start in range(0, len(listed), targets.PAGE):
                self._add_page(listed[start : start + targets.PAGE])
            self._begin()
        else:
            self._namespace.in_background(self._search())

    async def _search(self) -> None:
        count = 0
        try:
            async for page in targets.matching(self._namespace, self.order):
                if (count := count + len(page)) > MOST_TARGETS:
                    raise InvalidArgument(f"Its filter may match {MOST_TARGETS} runs.")
                if self.progress.state != RUNNING:
                    return
                self._submit(partial(self._add_page, page))
        except StoreError as error:
            logger.warning("Batch operation %r cannot read the store, and will try again. %s", self._id, error)
            self._submit(lambda: self._at(self._namespace.context.now + _RETRY_AFTER, self.gather))
        except Exception as error:
            is_fault = not isinstance(error, Refused)
            logger.error("Batch operation %r has failed, and changed no run. %s", self._id, error, exc_info=is_fault)
            self._submit(partial(self.close, FAILED))
        else:
            self._submit(self._begin)

    def _submit(self, change: Callable[[], None]) -> None:
        def unless_stopped() -> None:
            if self.progress.state == RUNNING:
                change()

        self._namespace.host.submit(Errand(unless_stopped))

    def _add_page(self, page: list[Target]) -> None:
        if page:
            name = self._page_name(self.progress.pages)
            encoded = self._namespace.batches.pages[name] = codec.encode(page)
            self._namespace.documents.put(_TARGETS, name, encoded)
            self.progress.pages += 1
            self.progress.total += len(page)
            self._save()

    def _begin(self) -> None:
        self.progress.is_gathered = True
        self._save()
        self.plan()

    def _take_step(self) -> None:
        progress = self.progress
        page = codec.decode(self._namespace.batches.pages[self._page_name(progress.page)], list[Target])
        line = deque(page[progress.offset : progress.offset + self.order.runs_per_step()])
        errand = Errand(lambda: self._work_through(line, len(page), errand))
        self._namespace.ready.append(errand)

    def _work_through(self, line: deque[Target], page_length: int, errand: Errand) -> None:
        """Goes on where it was when it is applied again."""
        namespace, progress = self._namespace, self.progress
        if progress.state != RUNNING:
            return
        runs, now = namespace.runs, namespace.context.now
        if missing := [target for target in line if not runs.has(target.workflow_id, target.run_id)]:
            raise Miss(missing[0].workflow_id)
        while line:
            errand.workflow_id = line[0].workflow_id  # After a fault it is set aside, and counts as a failure.
            if not self._act(line[0], errand):
                return
            line.popleft()
            progress.next_at = min(max(progress.next_at, now) + self.order.time_per_run(), NEVER - 1)
            progress.offset += 1
            self._save()
        if progress.offset == page_length:
            self._drop_page(progress.page)
            progress.page, progress.offset = progress.page + 1, 0
        self.plan()

    def _act(self, target: Target, errand: Errand) -> bool:
        """False if the errand must wait for the run, which will have it applied again."""
        namespace = self._namespace
        try:
            run = targets.find(namespace, target)
            if self.order.type == batches.SIGNAL and signals.is_closing(run):
                namespace.watch(errand, run, lambda run: not signals.is_closing(run))
                return False
            targets.act(namespace, self.order, run, errand)
            namespace.adopt()
        except NotFound:  # It has closed or gone, which leaves nothing to do.
            pass
        except Refused as refusal:
            subject = {"job_id": self._id, "workflow_id": target.workflow_id, "run_id": target.run_id}
            logger.warning("A batch operation failed on a run. %s", refusal.message, extra=subject)
            self.progress.failed += 1
            return True
        self.progress.completed += 1
        return True

    def _remove(self) -> None:
        del self._namespace.batches.by_id[self._id]
        for kind in (_ORDER, _PROGRESS):
            self._namespace.documents.drop(kind, self._id)

    def _drop_pages(self) -> None:
        for number in range(self.progress.page, self.progress.pages):
            self._drop_page(number)

    def _drop_page(self, number: int) -> None:
        del self._namespace.batches.pages[self._page_name(number)]
        self._namespace.documents.drop(_TARGETS, self._page_name(number))

    def _page_name(self, number: int) -> str:
        return f"{self.order.token}/{number}"

    def _at(self, instant: int, job: Callable[[], None], *, is_chore: bool = False) -> None:
        self._namespace.agenda.set(f"batch/{self.order.token}", min(instant, NEVER), job, is_chore=is_chore)

    def _save(self) -> None:
        self._namespace.documents.put(_PROGRESS, self._id, self.progress)
