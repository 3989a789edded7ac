"""Completion in shells, and for kubectl."""

import sys

import click
from click.shell_completion import ShellComplete, get_completion_class

from perdure_operator.cli import kubectl_perdure
from perdure_operator.cli.groups import PLUGIN

_NO_FILES, _FILES = ":4", ":0"  # Directives in the protocol of kubectl's completion.


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, options and workflow ids.

    \b
    In ~/.bashrc:                   eval "$(perdure completion bash)"
    In ~/.zshrc:                    eval "$(perdure completion zsh)"
    In ~/.config/fish/config.fish:  perdure completion fish | source
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(ctx.find_root().command, {}, "perdure", "_PERDURE_COMPLETE").source())


def for_kubectl() -> None:
    """kubectl runs this as `kubectl_complete-perdure`, with the words so far. The last is the one to complete."""
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(kubectl_perdure, {}, PLUGIN, "").get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(_FILES if any(item.type != "plain" for item in items) else _NO_FILES)
