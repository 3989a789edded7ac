"""Which version of the code a run's tasks are for: the one that it is pinned to, or else their queue's."""

from temporalio.api.enums.v1 import workflow_pb2 as kinds
from temporalio.api.history.v1 import WorkflowExecutionStartedEventAttributes, WorkflowTaskCompletedEventAttributes
from temporalio.api.workflow.v1 import VersioningOverride

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.routing import UNVERSIONED, WORKFLOW, Kind, is_template, version_message, version_name
from perdure_operator.engine.runs import labels
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import HEADER, Run
from perdure_operator.engine.search_attributes import KEYWORD

_BEHAVIOR_NAMES = {kinds.VERSIONING_BEHAVIOR_PINNED: "Pinned", kinds.VERSIONING_BEHAVIOR_AUTO_UPGRADE: "AutoUpgrade"}


def pin(run: Run) -> str:
    if run.override is not None:
        return overriding_pin(run.override)
    return run.version if run.behavior == kinds.VERSIONING_BEHAVIOR_PINNED else run.template


def course(run: Run, context: Context, task_queue: str) -> tuple[str, bool]:
    """The version that a task of this run is pinned to, if any, and whether it is in its queue's ramp."""
    pinned = pin(run)
    if pinned and task_queue != run.task_queue and not context.routing.serves(pinned, task_queue):
        pinned = UNVERSIONED
    if pinned and not is_template(pinned):  # A template may let its runs go while the task waits.
        return pinned, False
    return pinned, run.joins_ramp or context.routing.is_ramped(task_queue, run.workflow_id)


def takers(run: Run, context: Context, task_queue: str, kind: Kind) -> tuple[str, ...]:
    return context.routing.takers(task_queue, kind, *course(run, context, task_queue))


def may_stick(run: Run, context: Context) -> bool:
    """Whether the worker that has the run in its cache is still there, and of the right version."""
    return context.sticky_version(run.sticky_queue) in takers(run, context, run.task_queue, WORKFLOW)


def target_has_moved(run: Run, context: Context) -> bool:
    """Whether a pinned run would get other code by continuing as new."""
    if run.override is not None or not (pinned := pin(run)):
        return False
    latest = context.routing.target(run.task_queue, context.routing.is_ramped(run.task_queue, run.workflow_id))
    declined = run.started.declined_target_version_upgrade
    return latest != pinned and not (
        run.started.HasField("declined_target_version_upgrade") and latest == version_name(declined.deployment_version)
    )


def check_override(override: VersioningOverride) -> None:
    upgrades = override.auto_upgrade or override.behavior == kinds.VERSIONING_BEHAVIOR_AUTO_UPGRADE
    if not upgrades and not overriding_pin(override):
        raise InvalidArgument("A versioning override must either name a version to pin to or ask for auto-upgrade.")


def set_override(run: Run, override: VersioningOverride | None) -> None:
    """A move to a template leaves no override behind: the run is then like one that began there."""
    if override is not None and is_template(pinned := overriding_pin(override)):
        run.behavior, run.version, run.template, override = kinds.VERSIONING_BEHAVIOR_UNSPECIFIED, "", pinned, None
    run.override = override
    run.sticky_queue = ""
    run.touched.add(HEADER)
    _publish(run)


def begin(run: Run) -> None:
    started = run.started
    if started.HasField("inherited_pinned_version"):
        if is_template(inherited := version_name(started.inherited_pinned_version)):
            run.template = "" if started.initiator else inherited  # A retry is a new run.
        else:
            run.behavior, run.version = kinds.VERSIONING_BEHAVIOR_PINNED, inherited
        _publish(run)
    if started.HasField("versioning_override"):
        set_override(run, started.versioning_override)
    wish = started.inherited_auto_upgrade_info.continue_as_new_initial_versioning_behavior
    run.joins_ramp = wish == kinds.CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_USE_RAMPING_VERSION


def note_completion(run: Run, completed: WorkflowTaskCompletedEventAttributes) -> None:
    behavior = completed.versioning_behavior
    version = version_name(completed.deployment_version) if behavior else UNVERSIONED
    run.joins_ramp = False
    if (behavior, version) != (run.behavior, run.version):
        run.behavior, run.version, run.template = behavior, version, ""
        _publish(run)


def note_template(run: Run, context: Context, template: str) -> None:
    """A template that keeps its runs loses none to a task that was under way when the run was moved to it."""
    if template != run.template and (run.template, run.task_queue, WORKFLOW) not in context.routing.keepers:
        set_template(run, template)


def set_template(run: Run, template: str) -> None:
    run.template = template
    _publish(run)


def bequeath(run: Run, context: Context, heir: WorkflowExecutionStartedEventAttributes) -> None:
    """A child or a continuation stays on its pinned version, if that version serves its queue.

    A continuation leaves a template, or a workflow that never ends would keep one for ever.
    """
    pinned, _ = course(run, context, heir.task_queue.name)
    if not pinned or (heir.initiator and is_template(pinned)):
        return
    if run.override is None:
        heir.inherited_pinned_version.CopyFrom(version_message(pinned))
    elif not heir.HasField("versioning_override"):
        heir.versioning_override.CopyFrom(run.override)


def overriding_pin(override: VersioningOverride) -> str:
    return version_name(override.pinned.version) or override.pinned_version


def _publish(run: Run) -> None:
    pinned = pin(run)
    deployment, _, build_id = (pinned or run.version).partition(".")
    behavior = run.behavior
    if run.override is not None:
        behavior = kinds.VERSIONING_BEHAVIOR_PINNED if pinned else kinds.VERSIONING_BEHAVIOR_AUTO_UPGRADE
    labels.put(run, "TemporalWorkerDeployment", KEYWORD, deployment)
    labels.put(run, "TemporalWorkerDeploymentVersion", KEYWORD, deployment and f"{deployment}:{build_id}")
    labels.put(run, "TemporalWorkflowVersioningBehavior", KEYWORD, _BEHAVIOR_NAMES.get(behavior))
