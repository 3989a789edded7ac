"""The kubeconfig, merged and read by kubectl's rules."""

import os
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

from perdure_operator.cli.terminal import Stop


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class Plugin(Struct, rename="camel"):
    """A program that gives credentials, as the clouds' tools do."""

    command: str
    api_version: str
    args: list[str] | None = None
    env: list[dict[str, str]] | None = None
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProvider(Struct):
    config: dict[str, str] | None = None


class User(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_groups: list[str] | None = None


class _Context(Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    name: str
    cluster: Any = None
    user: Any = None
    context: Any = None


class _File(Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


class Context(NamedTuple):
    name: str
    namespace: str
    cluster: Cluster
    user: User


T = TypeVar("T", Cluster, User, _Context)


def load_context(path: str | None, name: str | None) -> Context:
    """With several files in KUBECONFIG, the first to define a name wins."""
    listed = [path] if path else (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [Path(each).expanduser() for each in listed if each]
    if not (files := {each: _read(each) for each in paths if each.exists()}):
        raise Stop(f"There is no kubeconfig at {' or '.join(map(str, paths))}. Name one with --kubeconfig.")
    if not (name := name or next((file.current_context for file in files.values() if file.current_context), None)):
        raise Stop("The kubeconfig has no current context. Name one with --context.")
    context = _find(files, "context", name, _Context)
    user = _find(files, "user", context.user, User) if context.user else User()
    return Context(name, context.namespace or "default", _find(files, "cluster", context.cluster, Cluster), user)


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Stop(f"The kubeconfig {path} is not YAML, at line {line}: {error.problem}.") from None
    except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise Stop(f"Cannot read the kubeconfig {path}: {error}.") from None


def _find(files: dict[Path, _File], kind: str, name: str, model: type[T]) -> T:
    entries = [(path, entry) for path, file in files.items() for entry in getattr(file, f"{kind}s") or ()]
    for path, entry in entries:
        if entry.name == name:
            try:
                found = msgspec.convert(getattr(entry, kind) or {}, model)
            except msgspec.ValidationError as error:
                raise Stop(f"Cannot read the {kind} {name} in {path}: {error}.") from None
            _anchor_paths(found, path.absolute().parent)
            return found
    known = ", ".join(entry.name for _, entry in entries) or "none"
    raise Stop(f"The kubeconfig has no {kind} {name}. It has: {known}.")


def _anchor_paths(found: Struct, folder: Path) -> None:
    """A relative path is relative to the file that holds it."""
    for name in ("certificate_authority", "client_certificate", "client_key", "token_file"):
        if path := getattr(found, name, ""):
            setattr(found, name, str(folder / path))
    if isinstance(found, User) and found.exec and os.sep in found.exec.command:
        found.exec.command = str(folder / found.exec.command)
