"""`perdure init`."""

import re
import shlex
from importlib.resources import files
from pathlib import Path

import click
import jinja2

from perdure_operator.cli.terminal import Stop, say

_NAME = re.compile(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--name", help="For the queue, the image and the WorkflowDeployment. [default: from the folder's name]")
def init(folder: Path, name: str | None) -> None:
    """Write a small working project: a workflow, its test, a Dockerfile and manifests. It overwrites nothing."""
    if name is None:
        words = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).lstrip("-0123456789")
        name = words[:40].rstrip("-") or "hello"
    if not _NAME.fullmatch(name):
        raise Stop(f"{name!r} cannot be a name in Kubernetes. Use up to 40 small letters, digits and dashes.")
    templates = jinja2.Environment(keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    texts = {
        folder / each.name.removesuffix(".jinja"): templates.from_string(each.read_text()).render(name=name)
        for each in sorted(files(__package__).joinpath("project").iterdir(), key=lambda each: each.name)
    }
    if taken := [str(path) for path in texts if path.exists() or path.is_symlink()]:
        raise Stop(f"This would overwrite {', '.join(taken)}. Name a new folder, as in `perdure init hello`.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text)
    except OSError as error:
        raise Stop(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.") from None
    say(f"Wrote {', '.join(path.name for path in texts)}.\n")
    where = "" if folder == Path() else f" in {shlex.quote(str(folder))}"
    say(f"Try it{where}, each command in a terminal of its own:\n")
    say(f"  perdure dev\n  perdure worker workflows activities --task-queue {name}")
    say(f"  perdure start Greeting --task-queue {name} --input World --wait\n")
    say("README.md takes it from there to a cluster.")
