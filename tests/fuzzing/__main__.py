"""Fuzzes one parser, guided by coverage: python -m tests.fuzzing TARGET [--seconds N]. It needs `atheris`."""

import sys
import tempfile
from pathlib import Path

import atheris
import click

with atheris.instrument_imports(include=["perdure", "perdure_operator", "cronsim", "durationpy"]):
    from tests.fuzzing.targets import TARGETS


@click.command()
@click.argument("target", type=click.Choice(list(TARGETS)))
@click.option("--seconds", default=600, show_default=True)
@click.option("--replay", type=click.Path(exists=True), help="Only try this input, which an earlier run saved.")
def main(target, seconds, replay):
    """An input that raises, hangs or takes too much memory ends the run, and is saved in the present folder."""
    with TARGETS[target]() as (feed, samples), tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(samples):
            Path(corpus, str(number)).write_bytes(sample)
        options = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=1024", "-print_final_stats=1"]
        atheris.Setup([sys.argv[0], *options, replay or corpus], feed)
        atheris.Fuzz()


main()
