"""Money moves between accounts while things break. LEDGER_FAULTS sets how many do; by default, one of each kind."""

import asyncio
import itertools
import json
import os
import random
import time
from collections import Counter
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from bench.processes import free_ports
from e2e.cluster.kubectl import run
from e2e.ledger.bank import QUEUE, TASK_TIMEOUT, Account, Entry, Order, Transfer
from e2e.ledger.faults import Site
from e2e.ledger.relay import Relay
from perdure.client import Client

FAULTS = int(os.environ.get("LEDGER_FAULTS", "0"))
ACCOUNTS = [f"account-{number}" for number in range(100)]
TRANSFERS_PER_SECOND = 60
RECOVERY_SECONDS = 60
ANYWHERE = [Site.kill_the_server, Site.kill_a_worker, Site.cut_off_the_clients]
ON_A_SHARED_STORE = [*ANYWHERE, Site.depose_the_frozen_server, Site.stall_the_store, Site.cut_off_the_store]

pytestmark = pytest.mark.timeout(120 + 20 * FAULTS)


class Teller:
    """Orders transfers at a steady rate, whether or not the earlier ones have finished."""

    def __init__(self, client, rng):
        self.orders = []
        self.approvals = {}
        self.is_open = True
        self._client, self._rng = client, rng

    async def work(self):
        async with asyncio.TaskGroup() as transfers:
            while self.is_open:
                order = Order(f"transfer-{len(self.orders)}", *self._rng.sample(ACCOUNTS, 2), self._rng.randint(1, 999))
                self.orders.append(order)
                transfers.create_task(self._transfer(order))
                await asyncio.sleep(1 / TRANSFERS_PER_SECOND)

    async def see_a_new_transfer_through(self):
        first = len(self.orders)
        async with asyncio.timeout(RECOVERY_SECONDS):
            while not any(order.id in self.approvals for order in self.orders[first:]):
                await asyncio.sleep(0.05)

    async def _transfer(self, order):
        self.approvals[order.id] = await self._client.execute_workflow(
            Transfer.run, order, id=order.id, task_queue=QUEUE, task_timeout=TASK_TIMEOUT
        )


@asynccontextmanager
async def opened(folder, store_url, rng, **options):
    async with Relay("127.0.0.1", *free_ports(1)).listening() as door:
        site = Site(folder, store_url, door, rng, **options)
        try:
            await site.start()
            yield site
        finally:
            site.stop()


async def audit(folder, store_url, kinds, **options):
    rng, began = random.Random(1), time.monotonic()
    faults = list(itertools.islice(itertools.cycle(kinds), FAULTS or len(kinds)))
    rng.shuffle(faults)
    async with opened(folder, store_url, rng, **options) as site:
        client = await Client.connect(site.url)
        accounts = [
            await client.start_workflow(Account.run, id=name, task_queue=QUEUE, task_timeout=TASK_TIMEOUT)
            for name in ACCOUNTS
        ]
        teller = Teller(client, random.Random(2))
        async with asyncio.TaskGroup() as load:
            load.create_task(teller.work())
            for fault in faults:
                await teller.see_a_new_transfer_through()
                await fault(site)
            teller.is_open = False

        await site.kill_the_server()  # The books are read from the store, and from nobody's memory.
        await asyncio.gather(*(account.signal(Account.close) for account in accounts))
        books = {account.id: await account.result() for account in accounts}
        completed = await client.count_workflows("WorkflowType = 'Transfer' AND ExecutionStatus = 'Completed'")
        everything = await client.count_workflows()
        await client.close()

    expected = Counter()
    for order in teller.orders:
        expected[order.payer, Entry(order.id, -order.amount, teller.approvals[order.id])] += 1
        expected[order.payee, Entry(order.id, order.amount, teller.approvals[order.id])] += 1
    booked = Counter((name, entry) for name, entries in books.items() for entry in entries)
    assert (expected - booked, booked - expected) == ({}, {})
    assert sum(entry.amount for entries in books.values() for entry in entries) == 0
    assert completed.count == everything.count - len(ACCOUNTS) == len(teller.orders)

    attempts = site.attempts.read_text().splitlines()
    assert len(set(attempts)) == len(teller.orders), "every attempt of an activity should have the same key"
    assert "met a fault" not in site.log.read_text(), site.log
    print(
        f"\n{len(faults)} faults in {time.monotonic() - began:.0f} s: {len(teller.orders)} transfers booked once each, "
        f"{len(attempts) - len(teller.orders)} repeated attempts of an activity"
    )


async def test_on_sqlite(tmp_path):
    kinds = [*ANYWHERE, Site.freeze_the_server, Site.fill_the_servers_disk]
    await audit(tmp_path, f"sqlite:///{tmp_path}/ledger.db", kinds)


async def test_on_postgresql(tmp_path, postgresql, postgresql_url):
    async with Relay("127.0.0.1", postgresql.port).listening() as relay:
        url = postgresql_url.replace(f":{postgresql.port}/", f":{relay.port}/")
        kinds = [*ON_A_SHARED_STORE, Site.crash_postgresql, Site.fill_postgresqls_disk]
        await audit(tmp_path, url, kinds, store_relay=relay, postgresql=postgresql)


async def test_on_configmaps(tmp_path, configmaps_url):
    entry = json.loads(run("kubectl", "config", "view", "--minify", "--flatten", "--output=jsonpath={.clusters[0]}"))
    api_server = urlsplit(entry["cluster"]["server"])
    async with Relay(api_server.hostname, api_server.port or 443).listening() as relay:
        entry["cluster"] |= {"server": f"https://127.0.0.1:{relay.port}", "tls-server-name": api_server.hostname}
        (detour := tmp_path / "kubeconfig").write_text(json.dumps({"clusters": [entry]}))
        environment = {"KUBECONFIG": f"{detour}:{os.environ.get('KUBECONFIG', '~/.kube/config')}"}
        kinds = [*ON_A_SHARED_STORE, Site.fill_the_servers_disk]
        await audit(tmp_path, configmaps_url, kinds, store_relay=relay, environment=environment)
