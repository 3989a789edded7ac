"""Which server a command acts on. That follows from what was typed and set, and never from what happens to answer."""

import os
from typing import Any, NamedTuple

import click

from perdure.client.client import DEFAULT_ADDRESS
from perdure_operator.cli.groups import PLUGIN
from perdure_operator.cli.terminal import Stop

_KEY = "perdure.target"


class Direct(NamedTuple):
    address: str
    namespace: str


class OnCluster(NamedTuple):
    kubeconfig: str | None
    context: str | None
    namespace: str | None


def _remember(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    if value == "":  # An unset variable in a script must not fall back on another server.
        raise click.BadParameter("it is empty.")
    ctx.meta.setdefault(_KEY, {})[param.name] = value


TARGET_OPTIONS = [
    click.Option(names, metavar=metavar, help=help, expose_value=False, callback=_remember)
    for *names, metavar, help in (
        ("--namespace", "-n", "NAME", "The namespace: on the cluster, unless an address is set."),
        ("--context", "NAME", "Act on the cluster of this context in the kubeconfig."),
        ("--kubeconfig", "FILE", "Act on the cluster of this kubeconfig."),
        ("--address", "URL", f"Act on this server. [default: $PERDURE_ADDRESS, or {DEFAULT_ADDRESS}]"),
    )
]


class RemoteCommand(click.Command):
    """A command that takes the options above."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += TARGET_OPTIONS


def chosen_target(ctx: click.Context) -> Direct | OnCluster:
    given = ctx.meta[_KEY]
    address, namespace = given["address"], given["namespace"]
    cluster = OnCluster(given["kubeconfig"], given["context"], namespace)
    if cluster.kubeconfig or cluster.context or ctx.find_root().command.name == PLUGIN:
        if address:
            raise Stop("--address does not go with --context, --kubeconfig or kubectl. Choose one server.")
        return cluster
    address = address or os.environ.get("PERDURE_ADDRESS")
    if address or not namespace:
        return Direct(address or DEFAULT_ADDRESS, namespace or os.environ.get("PERDURE_NAMESPACE") or "default")
    if namespace == "default":
        raise Stop(
            "Both `perdure dev` and a cluster have a namespace default. "
            "Leave out -n for the first, or add --context for the second."
        )
    return cluster
