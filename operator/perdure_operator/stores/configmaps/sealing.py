"""Encryption of history. What was altered, or moved to an object of another name, fails to unseal."""

import hmac
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from perdure_operator.stores.configmaps.api import Api, Metadata, Secret
from perdure_operator.stores.contract import StoreRefused

_KEY_BYTES = 32
_SALT_BYTES = 24
_NONCE = bytes(12)  # Each message has a key of its own: random nonces under one key would wear out within years.


class Key:
    def __init__(self, secret_name: str, key: bytes) -> None:
        self.secret_name = secret_name
        self._key = key

    def seal(self, name: str, plain: bytes) -> bytes:
        salt = secrets.token_bytes(_SALT_BYTES)
        return salt + self._cipher(salt).encrypt(_NONCE, plain, name.encode())

    def unseal(self, name: str, sealed: bytes) -> bytes | None:
        try:
            return self._cipher(sealed[:_SALT_BYTES]).decrypt(_NONCE, sealed[_SALT_BYTES:], name.encode())
        except InvalidTag:
            return None

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._key, salt, "sha256"))


async def load_key(api: Api, name: str, labels: dict[str, str]) -> Key:
    """Makes the Secret only if no ConfigMap has these labels, because a new key would orphan them."""
    if (secret := await api.get_secret(name)) is None:
        if not await api.find(labels):
            key = secrets.token_bytes(_KEY_BYTES)
            await api.ensure(Secret(Metadata(name, labels=labels), {"key": key}, immutable=True))
        secret = await api.get_secret(name)  # Another replica may have made it first.
    if secret is None or len(secret.data.get("key", b"")) != _KEY_BYTES:
        raise StoreRefused(
            f"History is encrypted with the key in Secret {api.namespace}/{name}, "
            f"which is {'missing' if secret is None else 'damaged'}. Restore it from a backup."
        )
    return Key(name, secret.data["key"])
