"""Tokens of the kinds that callers have."""

import base64

from e2e.cluster.kubectl import eventually


def account(namespace, role):
    """A ServiceAccount of the role's name, and its token."""
    name = namespace.name
    metadata, subject = {"name": role}, {"kind": "ServiceAccount", "name": role, "namespace": name}
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "roleRef": reference}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        binding | {"metadata": metadata, "subjects": [subject]},
    )
    return namespace.token(role)


def worker_secret(namespace):
    annotations = eventually(
        lambda: namespace.get("wfd/work")["metadata"]["annotations"], lambda it: "perdure.dev/credential-id" in it
    )
    return namespace.get(f"secret/{annotations['perdure.dev/credential-secret']}")


def worker_token(namespace):
    return base64.b64decode(worker_secret(namespace)["data"]["token"]).decode()
