"""Encrypts every payload before it leaves the process, so that the server never sees an unpublished article."""

from collections.abc import Sequence

from cryptography.fernet import Fernet
from temporalio.api.common.v1 import Payload

from perdure.converter import PayloadCodec

ENCODING = b"binary/fernet"


class Encryption(PayloadCodec):
    def __init__(self, cipher: Fernet) -> None:
        self._cipher = cipher

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            Payload(metadata={"encoding": ENCODING}, data=self._cipher.encrypt(payload.SerializeToString()))
            for payload in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        # The arguments in a WorkflowExecution manifest arrive unencrypted.
        return [
            Payload.FromString(self._cipher.decrypt(each.data)) if each.metadata.get("encoding") == ENCODING else each
            for each in payloads
        ]
