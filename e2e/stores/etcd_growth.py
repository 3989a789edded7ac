"""Writes to a ConfigMap store as fast as its defaults allow, and prints the size of etcd's file as that goes on."""

import asyncio
import itertools
import random
import re
import secrets
import time

import click

from e2e.cluster.kubectl import Namespace, run
from perdure_operator.stores.configmaps.budget import MIB
from perdure_operator.stores.contract import Batch
from perdure_operator.stores.urls import opened_store
from tests.stores.contract_suite import run_row

KEPT_BYTES = 48 * MIB
REPORT_SECONDS = 30


def etcd_mib():
    metrics = run("kubectl", "get", "--raw", "/metrics")
    return float(re.search(r"^apiserver_storage_size_bytes\S* (\S+)", metrics, re.MULTILINE)[1]) / MIB


async def load(url, seconds, commit_bytes):
    async with opened_store(url) as store:
        owner = await store.open("shop")
        began, reports = time.monotonic(), 0
        for key in itertools.count():
            if (elapsed := time.monotonic() - began) >= reports * REPORT_SECONDS:
                reports += 1
                print(f"{elapsed:7.0f} {key:8} {store.ledger.used_bytes / MIB:11.1f} {etcd_mib():8.1f}", flush=True)
                if elapsed >= seconds:
                    return
            expired = key - KEPT_BYTES // commit_bytes
            chunks = [(key, 1, random.randbytes(commit_bytes))]
            await owner.commit(Batch(runs=[run_row(key)], chunks=chunks, dropped_runs=[expired] * (expired >= 0)))


@click.command(help=__doc__)
@click.option("--seconds", default=120, show_default=True)
@click.option("--commit-bytes", default=1000, show_default=True, help="Of history that does not compress.")
def main(seconds, commit_bytes):
    home = Namespace.create(f"etcd-growth-{secrets.token_hex(4)}")
    print("seconds  commits history MiB etcd MiB")
    try:
        asyncio.run(load(f"configmaps://{home.name}", seconds, commit_bytes))
    finally:
        home.delete()


if __name__ == "__main__":
    main()
