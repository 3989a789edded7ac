"""What the kubeconfig's user shows to the API server."""

import os
import ssl
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import msgspec
from msgspec import Struct

from perdure_operator.cli.cluster.kubeconfig import Cluster, Context, Plugin
from perdure_operator.cli.terminal import Stop


class Credentials(NamedTuple):
    tls: ssl.SSLContext
    headers: list[tuple[str, str]]


class _Issued(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(Struct):
    status: _Issued


def credentials_of(context: Context) -> Credentials:
    """Blocks while a plugin runs, which may wait for its user to sign in."""
    user = context.user
    try:
        issued = _run(user.exec, context.cluster) if user.exec else _Issued()
        tls = _trusting(context.cluster)
        certificate = user.client_certificate_data or _read(user.client_certificate)
        key = user.client_key_data or _read(user.client_key)
        if certificate := certificate or issued.client_certificate_data.encode():
            with NamedTemporaryFile() as file:  # `ssl` takes a key from a file only. This one is private to its user.
                file.write(certificate + b"\n" + (key or issued.client_key_data.encode()))
                file.flush()
                tls.load_cert_chain(file.name)
        provided = (user.auth_provider and user.auth_provider.config) or {}
        token = _read(user.token_file).decode().strip() or user.token or issued.token or provided.get("id-token")
    except (OSError, ValueError) as error:
        raise Stop(f"Cannot use the credentials of context {context.name}: {error}. Check the kubeconfig.") from None
    headers = [("Authorization", f"Bearer {token}")] if token else []
    headers += [("Impersonate-User", user.as_user)] if user.as_user else []
    return Credentials(tls, headers + [("Impersonate-Group", group) for group in user.as_groups or ()])


def _read(path: str) -> bytes:
    return Path(path).read_bytes() if path else b""


def _trusting(cluster: Cluster) -> ssl.SSLContext:
    authority = cluster.certificate_authority_data or _read(cluster.certificate_authority)
    tls = ssl.create_default_context(cadata=authority.decode() or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' CAs lack extensions that kubectl does not ask for.
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _run(plugin: Plugin, cluster: Cluster) -> _Issued:
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin.isatty()
    spec = {"interactive": is_interactive} | ({"cluster": cluster} if plugin.provide_cluster_info else {})
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    variables = {each.get("name", ""): each.get("value", "") for each in plugin.env or ()}
    try:
        done = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": request.decode()},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=True,
        )
        return msgspec.json.decode(done.stdout, type=_ExecCredential).status
    except FileNotFoundError:
        hint = " ".join(plugin.install_hint.split()) or "Install it."
        raise Stop(f"The kubeconfig gets its credentials from {plugin.command}, which is missing. {hint}") from None
    except (subprocess.CalledProcessError, msgspec.DecodeError):
        raise Stop(f"{plugin.command} gave no credentials. Sign in to the cluster, as for kubectl.") from None
