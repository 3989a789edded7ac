"""Filtered lists and counts, over 1,000 runs and then over a hundred of each of those."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from bench.measuring import Metric, Samples, check, concurrently, median_ms
from bench.systems import Queue, Site, stream_client

CUSTOMER = SearchAttributeKey.for_keyword("Customer")
FEW, MANY = 1000, 100_000
PAGE = 100
TASK_QUEUE = "listed"  # It has no worker.
ONE_CUSTOMER = "Customer = 'customer-17'"  # Matches one run in a thousand,
OPEN_OF_ONE_TYPE = "WorkflowType = 'Type3' AND ExecutionStatus = 'Running'"  # and this one in ten.


async def lists(site: Site, queue: Queue) -> Samples:
    client = site.client
    attributes = {CUSTOMER.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
    await client.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace=client.namespace, search_attributes=attributes)
    )
    await asyncio.sleep(3)  # Temporal's caches take two seconds to learn of it.

    async def first_page(query: str, matches: int) -> None:
        runs = [run async for run in client.list_workflows(query, limit=PAGE, page_size=PAGE)]
        check(len({run.id for run in runs}), min(matches, PAGE))

    async def count(query: str, matches: int) -> None:
        check((await client.count_workflows(query)).count, matches)

    for total, fill in ((FEW, _start_few), (MANY, _multiply)):
        await fill(site)
        calls = {
            "List by a search attribute": partial(first_page, ONE_CUSTOMER, total // 1000),
            "List by type and status": partial(first_page, OPEN_OF_ONE_TYPE, total // 10),
            "Count by type and status": partial(count, OPEN_OF_ONE_TYPE, total // 10),
        }
        for call in calls.values():
            await call()  # Warms the server's page cache.
        for name, call in list(calls.items()) * 3:
            yield Metric(f"{name}, {total:,} runs", "ms"), await median_ms(call, seconds=0.3)


async def _add_run(client: Any, number: int) -> None:
    customer = TypedSearchAttributes([SearchAttributePair(CUSTOMER, f"customer-{number % FEW}")])
    handle = await client.start_workflow(
        f"Type{number % 10}", id=f"listed-{number}", task_queue=TASK_QUEUE, search_attributes=customer
    )
    if number % 10 == 0:
        await handle.terminate()


async def _start_few(site: Site) -> None:
    await concurrently(site.system.callers, partial(_add_run, site.client), range(FEW))
    # Temporal's lists lag behind its writes.
    for query, matches in (("", FEW), (" AND ExecutionStatus = 'Terminated'", FEW // 10)):
        while (await site.client.count_workflows(f"TaskQueue = '{TASK_QUEUE}'{query}")).count < matches:
            await asyncio.sleep(0.2)


async def _multiply(site: Site) -> None:
    if site.server.temporal_database:
        _copy_listed_rows(site.server.temporal_database)
    else:
        async with stream_client(site.server) as client:
            await concurrently(500, partial(_add_run, client), range(FEW, MANY))


def _copy_listed_rows(database: Path) -> None:
    """Temporal would take some ten minutes to start so many runs. Its lists read this one table and nothing else."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        columns = [name for _, name, *_ in connection.execute("PRAGMA table_info(executions_visibility)")]
        values = [f"{name} || :suffix" if name in ("workflow_id", "run_id") else name for name in columns]
        connection.execute("PRAGMA cache_size = -500000")
        connection.execute(
            "CREATE TEMP TABLE originals AS SELECT * FROM executions_visibility WHERE task_queue = ?", [TASK_QUEUE]
        )
        connection.executemany(
            f"INSERT INTO executions_visibility ({', '.join(columns)}) SELECT {', '.join(values)} FROM originals",
            [{"suffix": f"-{copy}"} for copy in range(1, MANY // FEW)],
        )
        connection.execute("ANALYZE")
