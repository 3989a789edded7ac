"""Refusals as callers see them: a gRPC code, a message that names the cause, and the detail that SDKs look for."""

from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from temporalio.api.enums.v1 import ResourceExhaustedCause, ResourceExhaustedScope
from temporalio.api.errordetails.v1 import NotFoundFailure, ResourceExhaustedFailure, WorkflowNotReadyFailure


class Refused(Exception):
    """A request was turned down. Raising one promises that nothing has changed."""

    code: int = code_pb2.INTERNAL

    def __init__(self, message: str, detail: Message | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.detail = detail

    def status(self) -> status_pb2.Status:
        status = status_pb2.Status(code=self.code, message=self.message)
        if self.detail is not None:
            status.details.add().Pack(self.detail)
        return status


class InvalidArgument(Refused):
    code = code_pb2.INVALID_ARGUMENT


class Unauthenticated(Refused):
    code = code_pb2.UNAUTHENTICATED


class PermissionDenied(Refused):
    code = code_pb2.PERMISSION_DENIED


class NotFound(Refused):
    code = code_pb2.NOT_FOUND

    def __init__(self, message: str, detail: Message | None = None) -> None:
        super().__init__(message, NotFoundFailure() if detail is None else detail)


class AlreadyExists(Refused):
    code = code_pb2.ALREADY_EXISTS


class FailedPrecondition(Refused):
    code = code_pb2.FAILED_PRECONDITION


class WorkflowNotReady(FailedPrecondition):
    def __init__(self, message: str) -> None:
        super().__init__(message, WorkflowNotReadyFailure())


class ResourceExhausted(Refused):
    code = code_pb2.RESOURCE_EXHAUSTED

    def __init__(self, message: str, cause: ResourceExhaustedCause.ValueType) -> None:
        scope = ResourceExhaustedScope.RESOURCE_EXHAUSTED_SCOPE_NAMESPACE
        super().__init__(message, ResourceExhaustedFailure(cause=cause, scope=scope))


class TooLarge(Refused):
    code = code_pb2.RESOURCE_EXHAUSTED

    def __init__(self, size: int, limit: int) -> None:
        # SDKs stop sending a request again only if they find these very words.
        super().__init__(f"grpc: received message larger than max ({size} vs. {limit})")


class Unavailable(Refused):
    """The caller should try again. This is the one refusal after which the request may have taken effect."""

    code = code_pb2.UNAVAILABLE


class DeadlineExceeded(Refused):
    code = code_pb2.DEADLINE_EXCEEDED


class Cancelled(Refused):
    code = code_pb2.CANCELLED


class Unimplemented(Refused):
    code = code_pb2.UNIMPLEMENTED


class Internal(Refused):
    def __init__(self) -> None:
        super().__init__("Perdure met a fault of its own, and changed nothing. The server's log has the cause.")
