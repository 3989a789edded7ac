"""What must hold between runs, once all of them have closed."""

from collections import Counter

from temporalio.api.enums.v1 import ParentClosePolicy

from tests.simulation.history import unpack


def check_runs(ledger, set_aside):
    runs = ledger.runs.values()
    for entry in runs:
        _check_successor(entry, ledger)
        _check_reset(entry, ledger)
        _check_messages(entry, ledger)
        _check_signals_are_single(entry, ledger)
        if entry.row.workflow_id not in set_aside:
            _check_close_policies(entry, ledger, set_aside)
    # A reset accepts updates again, and a deletion forgets them.
    unsure = {entry.row.workflow_id for entry in runs if entry.history.reset_id or entry.is_deleted}
    accepted = Counter(
        (entry.chain, update_id)
        for entry in runs
        if entry.row.workflow_id not in unsure
        for update_id in entry.history.accepted
    )
    assert all(count == 1 for count in accepted.values()), f"{accepted.most_common(1)} was recorded twice"


def _check_successor(entry, ledger):
    if run_id := getattr(unpack(entry.history.events[-1])[1], "new_execution_run_id", ""):
        assert run_id in ledger.runs, f"the run that follows {entry} is lost"
        assert ledger.runs[run_id].opened == entry.closed, f"{entry} and its successor were committed apart"


def _check_reset(entry, ledger):
    if base := ledger.runs.get(entry.history.base_run_id):
        kept, had = entry.history, base.history
        assert set(had.signals) <= set(kept.signals), f"the reset of {base} lost a signal"
        assert set(had.accepted) <= {*kept.accepted, *kept.admitted}, f"the reset of {base} lost an update"


def _check_messages(entry, ledger):
    events = entry.history.events
    for kind, attributes in map(unpack, events):
        if kind == "external_workflow_execution_signaled":
            name = unpack(events[attributes.initiated_event_id - 1])[1].signal_name
            assert any(name in other.history.signals for other in ledger.runs.values()), f"{name} is lost"
        elif kind.startswith("child_workflow_execution_"):
            child = ledger.runs[attributes.workflow_execution.run_id]
            news = kind.removeprefix("child_workflow_execution_")
            assert news in ("started", child.history.ending), f"{entry} was told that {child} {news}"


def _check_signals_are_single(entry, ledger):
    for name, count in Counter(entry.history.signals).items():
        if count > 1:
            runs = ledger.runs.values()
            is_forgotten = any(run.is_deleted and name in run.history.signals for run in runs)
            is_sent_again = any(run.history.reset_id and name in _letters_of(run) for run in runs)
            assert is_forgotten or is_sent_again, f"{name} was recorded twice in {entry}"


def _letters_of(entry):
    return {
        event.signal_external_workflow_execution_initiated_event_attributes.signal_name
        for event in entry.history.events
    }


def _check_close_policies(parent, ledger, set_aside):
    history = parent.history
    if any(
        run.history.reset_id and (run.chain, run.opened) == (parent.chain, parent.closed)
        for run in ledger.runs.values()
    ):
        return  # Its heir has its children.
    for event_id, order in history.pending["child"].items():
        if event_id not in history.started_ids or order.workflow_id in set_aside:
            continue
        chain = unpack(history.events[history.started_ids[event_id] - 1])[1].workflow_execution.run_id
        for child in ledger.runs.values():
            if child.chain == chain and child.opened < parent.closed < child.closed:
                is_spared = order.parent_close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON or (
                    order.parent_close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL
                    and child.history.cancel_requested_id
                )
                assert is_spared, f"{child} escaped the close policy of {parent}"
