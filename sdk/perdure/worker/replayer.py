"""Replays histories against the code at hand, to learn before a release whether it would strand a run."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Unpack, cast

import temporalio.converter
from temporalio.api.history.v1 import History

from perdure.client import WorkflowHistory
from perdure.common import HeaderCodecBehavior
from perdure.converter import DataConverter
from perdure.worker import sealing, settings
from perdure.worker.histories import check_whole
from perdure.workflow.runtime.player import Player
from perdure.workflow.runtime.run import Run


@dataclass(frozen=True)
class WorkflowReplayResult:
    history: WorkflowHistory
    replay_failure: Exception | None
    changed_arguments: Sequence[str] = ()  # Differences that strand no run.


@dataclass(frozen=True)
class WorkflowReplayResults:
    replay_failures: Mapping[str, Exception]  # By run id.


class Replayer:
    """Needs no server, and runs no activity."""

    def __init__(
        self,
        *,
        workflows: Sequence[type],
        namespace: str = "default",
        data_converter: temporalio.converter.DataConverter = DataConverter.default,
        header_codec_behavior: HeaderCodecBehavior = HeaderCodecBehavior.NO_CODEC,
        **options: Unpack[settings.WorkflowOptions],
    ) -> None:
        if not workflows:
            raise ValueError("A replayer needs at least one workflow.")
        settings.check_options(options)
        self._host = settings.make_host(
            namespace, workflows, data_converter, header_codec_behavior, cast(settings.WorkerOptions, options)
        )

    async def replay_workflow(
        self, history: WorkflowHistory, *, raise_on_replay_failure: bool = True
    ) -> WorkflowReplayResult:
        try:
            return WorkflowReplayResult(history, None, await self._replay(history))
        except Exception as error:
            if raise_on_replay_failure:
                raise
            return WorkflowReplayResult(history, error)

    async def replay_workflows(
        self, histories: AsyncIterable[WorkflowHistory], *, raise_on_replay_failure: bool = True
    ) -> WorkflowReplayResults:
        failures = {}
        async for history in histories:
            result = await self.replay_workflow(history, raise_on_replay_failure=raise_on_replay_failure)
            if result.replay_failure:
                failures[history.run_id] = result.replay_failure
        return WorkflowReplayResults(failures)

    @asynccontextmanager
    async def workflow_replay_iterator(
        self, histories: AsyncIterable[WorkflowHistory]
    ) -> AsyncIterator[AsyncIterator[WorkflowReplayResult]]:
        yield (await self.replay_workflow(each, raise_on_replay_failure=False) async for each in histories)

    async def _replay(self, history: WorkflowHistory) -> list[str]:
        events = history.events
        check_whole(events)
        if self._host.conversion.has_codec:
            events = History(events=events).events[:]  # Decoding is done in place, and these are the caller's.
        run = Run(self._host, history.workflow_id, history.run_id, events[0])
        try:
            if run.conversion.has_codec:
                await run.conversion.unseal(run.started)
                await sealing.unseal_events(run, events)
            player = Player(run, events)
            player.play()
            return player.matcher.changes
        finally:
            run.evict()
