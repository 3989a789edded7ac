"""The HTTP status of a page that shows a refusal."""

from http import HTTPStatus

from google.rpc import code_pb2

from perdure_operator.engine.errors import Refused

_STATUSES: dict[int, HTTPStatus] = {
    code_pb2.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
    code_pb2.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    code_pb2.NOT_FOUND: HTTPStatus.NOT_FOUND,
    code_pb2.ALREADY_EXISTS: HTTPStatus.CONFLICT,
    code_pb2.FAILED_PRECONDITION: HTTPStatus.CONFLICT,
    code_pb2.RESOURCE_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    code_pb2.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    code_pb2.DEADLINE_EXCEEDED: HTTPStatus.GATEWAY_TIMEOUT,
}


def http_status(refusal: Refused) -> HTTPStatus:
    return _STATUSES.get(refusal.code, HTTPStatus.INTERNAL_SERVER_ERROR)
