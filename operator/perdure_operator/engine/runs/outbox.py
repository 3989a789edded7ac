"""What a run owes to other runs. Each item is addressed by workflow id, and is committed with its cause."""

from perdure_operator.engine.runs import children, externals, reports, signals
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Child, ExternalRequest, Report, Run

Item = Child | ExternalRequest | Report


def address(run: Run, item: Item) -> tuple[str, str]:
    """A workflow id and a run id, which is empty for that workflow's latest run."""
    match item:
        case Child():
            return children.initiated(run, item).workflow_id, ""
        case ExternalRequest():
            execution = externals.initiated(run, item).workflow_execution
            return execution.workflow_id, execution.run_id
        case Report():
            assert run.parent
            return run.parent[0], ""  # A reset may have replaced the run that started this child.


def must_wait(item: Item, target: Run | None) -> bool:
    return isinstance(item, ExternalRequest) and target is not None and signals.is_closing(target)


def deliver(run: Run, context: Context, item: Item, target: Run | None) -> None:
    match item:
        case Child() if run.is_open:
            children.start(run, context, item, target)
        case Child():
            children.apply_close_policy(run, context, item, target)
        case ExternalRequest():
            externals.deliver(run, context, item, target)
        case Report():
            reports.deliver(run, context, item, target)
