"""Marks the open runs that keep failing with a search attribute, so that an index finds them among millions."""

from itertools import islice

from perdure_operator.engine.runs import labels
from perdure_operator.engine.runs.state import Run
from perdure_operator.engine.search_attributes import KEYWORD_LIST, as_payload

ATTRIBUTE = "PerdureAttention"
FAILING_TASK = "workflowTask"
FAILING_ACTIVITY = "activity:"  # And its type.

_FAILURES = 2  # In a row. One alone is routine: a worker was restarted, or a connection dropped.
_MOST_ACTIVITIES = 3


def review(run: Run) -> None:
    """For when a task or an activity has failed, or one that had failed is over."""
    failing = (each for each in run.activities.values() if each.attempt > _FAILURES)
    scheduled = (run.sources[each.id].activity_task_scheduled_event_attributes for each in failing)
    troubles = sorted({FAILING_ACTIVITY + each.activity_type.name for each in islice(scheduled, _MOST_ACTIVITIES)})
    if run.is_open and run.failed_tasks >= _FAILURES:
        troubles.insert(0, FAILING_TASK)
    if not troubles or run.labels.search_attributes.indexed_fields.get(ATTRIBUTE) != as_payload(troubles, KEYWORD_LIST):
        labels.put(run, ATTRIBUTE, KEYWORD_LIST, troubles)
