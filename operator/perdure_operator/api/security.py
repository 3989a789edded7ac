"""How a server is closed. The default is open, which is only for loopback."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from perdure_operator.api.permits import Authority
from perdure_operator.api.tls import Tls
from perdure_operator.history.calls import PASSED_HEADERS, TOKEN


@dataclass(frozen=True)
class Security:
    authority: Authority | None = None
    tls: Tls | None = None
    own_token: str = field(default="", repr=False)  # What replicas and controllers present.


OPEN = Security()


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def call_headers(received: Iterable[tuple[str, str]]) -> dict[str, str]:
    """What a call keeps of a door's headers, whose names must be in lower case."""
    headers = {}
    for name, value in received:
        if name == "authorization":
            headers[TOKEN] = bearer_token(value)
        elif name in PASSED_HEADERS:
            headers[name] = value[:500].encode(errors="replace").decode()
    return headers
