"""The certificate that both ports serve, and the CA that replicas trust. Either can be replaced while they serve."""

import ssl
from contextlib import suppress
from tempfile import NamedTemporaryFile
from typing import NamedTuple


class Certificate(NamedTuple):
    """All in PEM."""

    chain: bytes
    key: bytes
    ca: bytes

    def __repr__(self) -> str:
        return "Certificate(...)"


class Tls:
    def __init__(self, server_name: str, certificate: Certificate) -> None:
        self.server_name = server_name  # Replicas call one another by address, and expect this name.
        self.serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.calling = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.use(certificate)

    def use(self, certificate: Certificate) -> None:
        """Open connections go on. Raises `ValueError`, and changes nothing, if clients would refuse it."""
        with NamedTemporaryFile() as file:  # The ssl module reads a key from nowhere else.
            file.write(certificate.chain + b"\n" + certificate.key)
            file.flush()
            try:
                _try_out(file.name, certificate.ca.decode(), self.server_name)
            except ssl.SSLError as error:
                raise ValueError(f"it fails a handshake as {self.server_name}: {error}") from None
            self.calling.load_verify_locations(cadata=certificate.ca.decode())
            self.serving.load_cert_chain(file.name)
        self.certificate = certificate


def _try_out(chain_path: str, ca: str, server_name: str) -> None:
    serving, to_server, to_client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), ssl.MemoryBIO()
    serving.load_cert_chain(chain_path, password="")
    server = serving.wrap_bio(to_server, to_client, server_side=True)
    client = ssl.create_default_context(cadata=ca).wrap_bio(to_client, to_server, server_hostname=server_name)
    for end in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
