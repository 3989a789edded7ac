"""Runs any range of seeds: python -m tests.simulation FIRST [--count N] [--trace]"""

import sys
import time
import traceback

import click
from google.protobuf import text_format
from google.protobuf.message import Message

from tests.simulation.simulation import SeedFailed, simulate


def _print_step(at, *words):
    shown = (
        text_format.MessageToString(word, as_one_line=True) if isinstance(word, Message) else word for word in words
    )
    print(f"{at:9.4f}", *shown)


@click.command()
@click.argument("first", default=0)
@click.option("--count", default=1, help="How many seeds to run, from FIRST on.")
@click.option("--trace", is_flag=True, help="Print every call, answer, event and fault.")
def main(first, count, trace):
    began, failed, runs, events = time.process_time(), 0, 0, 0
    for seed in range(first, first + count):
        try:
            entries = simulate(seed, _print_step if trace else None).ledger.runs.values()
        except SeedFailed as failure:
            failed += 1
            print(traceback.format_exc() if count == 1 else failure, flush=True)
        else:
            runs, events = runs + len(entries), events + sum(len(entry.history.events) for entry in entries)
    cpu_seconds = time.process_time() - began
    print(f"{count} seeds, {failed} failed. {runs} runs and {events} events in {cpu_seconds:.0f} s of CPU.")
    sys.exit(failed > 0)


main()
