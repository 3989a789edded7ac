"""`perdure cancel` and `perdure terminate`."""

import click

from perdure_operator.cli.options import reason_option, run_arguments
from perdure_operator.cli.output import Form, confirm, output_option
from perdure_operator.cli.remote import Session, remote
from perdure_operator.cli.target import RemoteCommand
from perdure_operator.cli.terminal import Stop


@click.command(cls=RemoteCommand)
@run_arguments
@reason_option
@output_option
@remote
async def cancel(session: Session, workflow_id: str, run_id: str | None, reason: str, form: Form) -> None:
    """Ask a workflow to stop. Its code is told, and may clean up first."""
    if (await session.describe(workflow_id, run_id)).close_time:  # The service would take the request, and do nothing.
        raise Stop(f"{workflow_id} has ended already, {session.place}. `describe` says how.")
    await session.client.get_workflow_handle(workflow_id, run_id=run_id).cancel(reason=reason)
    confirm(form, f"Asked {workflow_id} to stop, {session.place}.", workflowId=workflow_id)


@click.command(cls=RemoteCommand)
@run_arguments
@reason_option
@output_option
@remote
async def terminate(session: Session, workflow_id: str, run_id: str | None, reason: str, form: Form) -> None:
    """End a workflow at once. No more of its code runs, so it cannot clean up."""
    await session.client.get_workflow_handle(workflow_id, run_id=run_id).terminate(reason=reason)
    confirm(form, f"Terminated {workflow_id} {session.place}.", workflowId=workflow_id)
