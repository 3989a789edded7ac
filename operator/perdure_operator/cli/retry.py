"""`perdure retry`."""

import asyncio
from typing import Any

import click
from temporalio.api.workflowservice.v1 import PauseActivityRequest, UnpauseActivityRequest

from perdure_operator.cli.options import run_arguments
from perdure_operator.cli.output import Form, confirm, output_option
from perdure_operator.cli.remote import Session, remote
from perdure_operator.cli.target import RemoteCommand
from perdure_operator.cli.terminal import Stop


@click.command(cls=RemoteCommand)
@run_arguments
@output_option
@remote
async def retry(session: Session, workflow_id: str, run_id: str | None, form: Form) -> None:
    """Retry now the activities of a run that are waiting for their next attempt."""
    client, run = session.client, await session.describe(workflow_id, run_id)
    pending = () if run.close_time else run.raw_description.pending_activities
    if not (waiting := [each for each in pending if each.HasField("next_attempt_schedule_time") and not each.paused]):
        raise Stop(f"No activity of {workflow_id} is waiting for its next attempt. `describe` says how the run stands.")
    common: dict[str, Any] = {
        "namespace": client.namespace,
        "execution": run.raw_info.execution,
        "identity": client.identity,
    }
    for activity in waiting:
        # The end of a pause ends the wait too. Both travel in one frame, so that no interruption leaves it paused.
        await asyncio.gather(
            client.workflow_service.pause_activity(PauseActivityRequest(id=activity.activity_id, **common)),
            client.workflow_service.unpause_activity(UnpauseActivityRequest(id=activity.activity_id, **common)),
        )
    names = [activity.activity_type.name for activity in waiting]
    sentence = f"Retrying {', '.join(dict.fromkeys(names))} of {workflow_id}, {session.place}."
    confirm(form, sentence, workflowId=workflow_id, activities=names)
