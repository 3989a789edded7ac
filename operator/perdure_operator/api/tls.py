"""The certificate that both ports serve, and the CA that replicas trust. Either can be replaced while they serve."""

import ssl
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
        """Open connections go on. Raises `ssl.SSLError`, and changes nothing, if the parts do not fit together."""
        with NamedTemporaryFile() as file:  # The ssl module reads a key from nowhere else.
            file.write(certificate.chain + b"\n" + certificate.key)
            file.flush()
            trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            trial.load_cert_chain(file.name, password="")
            self.calling.load_verify_locations(cadata=certificate.ca.decode())
            self.serving.load_cert_chain(file.name)
        self.certificate = certificate
