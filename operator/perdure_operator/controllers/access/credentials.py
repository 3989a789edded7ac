"""The tokens that the operator issues. They are signed, so any replica can check one without reading a Secret."""

import hashlib
import hmac
import re
from typing import NamedTuple

from perdure_operator.controllers.kube.client import Body, Key

PREFIX = "perdure-1:"
ID_ANNOTATION = "perdure.dev/credential-id"

_TOKEN = re.compile(PREFIX + r"([a-z0-9-]*):([a-z0-9.-]*):([0-9a-f]*):[0-9a-f]{64}")


class Bearer(NamedTuple):
    """A WorkflowDeployment, in one of its lives."""

    namespace: str
    name: str
    life: str

    @classmethod
    def of(cls, key: Key, credential_id: str) -> "Bearer":
        return cls(*key, hashlib.sha256(credential_id.encode()).hexdigest()[:32])


def credential_id(body: Body) -> str:
    """It begins as the uid. A backup restores only the annotation, and `kubectl replace` keeps only the status."""
    metadata = body["metadata"]
    recorded = metadata.get("annotations", {}).get(ID_ANNOTATION) or body.get("status", {}).get("credentialId")
    return str(recorded or metadata["uid"])


OPERATOR = Bearer("", "", "")


class Credentials:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def issue(self, bearer: Bearer) -> str:
        claim = PREFIX + ":".join(bearer)
        return f"{claim}:{hmac.digest(self._key, claim.encode(), 'sha256').hex()}"

    def read(self, token: str) -> Bearer | None:
        """`None` unless we issued it."""
        if (match := _TOKEN.fullmatch(token)) is None:
            return None
        bearer = Bearer(*match.groups())
        return bearer if hmac.compare_digest(self.issue(bearer), token) else None
