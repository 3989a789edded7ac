"""Writes a sample of each store's present format into tests/stores/samples, unless that format has one."""

import asyncio
import gzip
import json
import re
import secrets
import tempfile
from pathlib import Path

from bench.processes import find_program
from e2e.cluster.kubectl import Namespace, run
from e2e.stores.postgresql import running_postgresql
from perdure_operator.stores.configmaps import log
from perdure_operator.stores.postgresql import schema
from perdure_operator.stores.sqlite import file
from perdure_operator.stores.urls import opened_store
from tests.stores import samples


async def fill(url):
    async with opened_store(url) as store:
        await samples.leave_in_flight(store)


async def sqlite():
    with tempfile.TemporaryDirectory() as folder:
        await fill(f"sqlite:///{folder}/store.db")
        return Path(folder, "store.db").read_bytes()


async def postgresql():
    with running_postgresql() as server:
        await fill(url := await server.new_database())
        dump = run(find_program("pg_dump"), "--no-owner", "--inserts", url)
    return re.sub(r"^\\.*\n", "", dump, flags=re.MULTILINE).encode()  # Only psql knows its backslash commands.


async def configmaps():
    """It has a snapshot, a log and a tail. Its key, which protects nothing else, comes with it."""
    log.TAIL_BYTES, log.SNAPSHOT_MIN_BYTES = 1000, 5500
    home = Namespace.create(f"samples-{secrets.token_hex(4)}")
    try:
        await fill(f"configmaps://{home.name}")
        objects = home.all("configmaps,secrets", "--selector=perdure.dev/store")
    finally:
        home.delete()
    for each in objects:
        each["metadata"] = {field: each["metadata"].get(field) for field in ("name", "labels", "annotations")}
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}).encode()


MAKERS = {
    f"sqlite-{file.FORMAT_VERSION}.db.gz": sqlite,
    f"postgresql-{schema.FORMAT_VERSION}.sql.gz": postgresql,
    f"configmaps-{log.FORMAT_VERSION}.json.gz": configmaps,
}

if __name__ == "__main__":
    for name, make in MAKERS.items():
        if not (path := samples.FOLDER / name).exists():
            path.write_bytes(gzip.compress(asyncio.run(make()), mtime=0))
