"""What the runtime raises in, or about, a workflow's code."""

from temporalio.exceptions import TemporalError


class _Explained(TemporalError):
    @property
    def message(self) -> str:
        return str(self)


class NondeterminismError(_Explained):
    """The code does not take the steps that its run's history records."""


class RestrictedCallError(NondeterminismError):
    """The code reached for something that would answer differently in a replay."""


class DeadlockError(_Explained):
    """The code kept its worker busy without awaiting anything."""


class ReadOnlyContextError(_Explained):
    """A query or a validator tried to change its run."""


class NotInWorkflowError(_Explained):
    """A function of `perdure.workflow` was called from other code."""
