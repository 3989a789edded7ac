"""The `perdure` command. A subcommand's module is imported only when it is wanted, so that each starts quickly."""

from importlib import import_module

import click

_SUBCOMMANDS = ["dev", "worker", "replay", "migrate", "operator"]


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _SUBCOMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUBCOMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Subcommands)
@click.version_option(package_name="perdure")
def main() -> None:
    """Durable workflows as code, native to Kubernetes."""
