"""`perdure schedule`."""

import click

from perdure_operator.cli.groups import Group
from perdure_operator.cli.schedules.changes import backfill, create, delete, pause, resume, trigger, update
from perdure_operator.cli.schedules.views import describe, list_schedules


@click.group(cls=Group, commands=[list_schedules, describe, create, update, pause, resume, trigger, backfill, delete])
def schedule() -> None:
    """Start workflows at set times.

    A schedule that a WorkflowSchedule declares is paused and resumed through that object. Change the rest with kubectl.
    """
