"""What holds for every command: a mistake is one harmless line, and kubectl's options may come before its name."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from perdure.escapes import harmless
from perdure_operator.cli.terminal import Exit, Stop

PLUGIN = "kubectl perdure"

_TARGET_OPTIONS = ("-n", "--namespace", "--context", "--kubeconfig", "--address")


class Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _plain_errors():
            for argument in args:
                argument.encode()  # Bytes that were no text have become surrogates, which no message can hold.
            return super().parse_args(ctx, _name_first(args))

    def invoke(self, ctx: click.Context) -> Any:
        with _plain_errors():
            return super().invoke(ctx)


def _name_first(args: list[str]) -> list[str]:
    """Hands leading options to the subcommand, so that one which has no such option refuses it."""
    at = 0
    while at < len(args) and args[at].startswith(_TARGET_OPTIONS):
        at += 2 if args[at] in _TARGET_OPTIONS else 1
    return [args[at], *args[:at], *args[at + 1 :]] if at < len(args) else args


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        cause = " ".join(error.format_message().split())
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise Stop(cause + "." * cause[-1:].isalnum() + hint) from error
    except click.ClickException as error:
        shown = click.ClickException(harmless(error.message))
        shown.exit_code = error.exit_code  # type: ignore[misc]
        raise shown from error
    except UnicodeEncodeError as error:
        raise Stop(f"{error.object!r} is not valid {error.encoding} text. Check the terminal's encoding.") from error
    except BrokenPipeError:  # click would exit with 1, which says that a workflow failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For what Python flushes as it ends.
        raise click.exceptions.Exit(Exit.PIPE_CLOSED) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(Exit.INTERRUPTED) from None
