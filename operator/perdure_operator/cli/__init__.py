"""The `perdure` command. Each subcommand imports what it needs only when it runs, so that `--help` stays quick."""

import click


@click.group()
@click.version_option(package_name="perdure")
def main() -> None:
    """Durable workflows as code, native to Kubernetes."""
