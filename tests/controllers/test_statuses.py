from datetime import UTC, datetime

from perdure_operator.controllers.resources.base import Condition, Status
from perdure_operator.controllers.statuses import stamped

NOON, ONE = datetime(2030, 1, 1, 12, tzinfo=UTC), datetime(2030, 1, 1, 13, tzinfo=UTC)


def ready(holds, reason):
    return Status(conditions=[Condition.of("Ready", holds, reason, "")])


def test_the_same_status_later_is_no_change():
    first = stamped(ready(True, "Active"), 1, {}, NOON)
    assert stamped(ready(True, "Active"), 1, first, ONE) == first


def test_the_transition_time_follows_the_truth_alone():
    first = stamped(ready(True, "Active"), 1, {}, NOON)
    [paused] = stamped(ready(True, "Paused"), 2, first, ONE)["conditions"]
    [broken] = stamped(ready(False, "Duplicate"), 2, first, ONE)["conditions"]
    assert (paused["lastTransitionTime"], paused["observedGeneration"]) == ("2030-01-01T12:00:00Z", 2)
    assert broken["lastTransitionTime"] == "2030-01-01T13:00:00Z"
