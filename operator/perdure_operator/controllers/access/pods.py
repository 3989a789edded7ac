"""What a worker's pod is given so that it can connect. No I/O."""

import hashlib
from dataclasses import dataclass

from perdure_operator.api.tls import Tls
from perdure_operator.controllers.access.credentials import OPERATOR, Bearer, Credentials
from perdure_operator.controllers.kube.client import Body

GRPC_PORT, HTTP_PORT = 7233, 8233
CA_KEY, TOKEN_KEY = "ca.crt", "token"

_FROM_SECRET = {
    "PERDURE_CA_DATA": CA_KEY,
    "PERDURE_API_KEY": TOKEN_KEY,
    "TEMPORAL_TLS_SERVER_CA_CERT_DATA": CA_KEY,
    "TEMPORAL_API_KEY": TOKEN_KEY,
}


@dataclass(frozen=True)
class Access:
    home: str  # The operator's namespace.
    tls: Tls
    credentials: Credentials

    @property
    def own_token(self) -> str:
        return self.credentials.issue(OPERATOR)

    @property
    def ca(self) -> str:
        return self.tls.certificate.ca.decode()

    def secret(self, bearer: Bearer) -> tuple[str, dict[str, str]]:
        """A WorkflowDeployment's Secret is named after what it holds, so that it never needs to be read or changed."""
        token = self.credentials.issue(bearer)
        data = {CA_KEY: self.ca, TOKEN_KEY: token}
        digest = hashlib.sha256("".join(data.values()).encode()).hexdigest()
        return f"{bearer.name}-perdure-{digest[:12]}", data

    def variables(self, bearer: Bearer) -> list[Body]:
        """Entries for a container's `env`. They change only when the CA or the credential does."""
        host, (name, _) = self.tls.server_name, self.secret(bearer)
        plain = {
            "PERDURE_ADDRESS": f"https://{host}:{HTTP_PORT}",
            "PERDURE_NAMESPACE": bearer.namespace,
            "TEMPORAL_ADDRESS": f"{host}:{GRPC_PORT}",
            "TEMPORAL_NAMESPACE": bearer.namespace,
            "TEMPORAL_TLS": "true",
        }
        return [
            *({"name": variable, "value": value} for variable, value in plain.items()),
            *(
                {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
                for variable, key in _FROM_SECRET.items()
            ),
        ]
