"""A namespace that is deleted and made again, and what an administrator does with the history that it leaves."""

import asyncio
import json
import time

import pytest

from e2e.cluster.kubectl import CommandFailed, Namespace, eventually, run
from e2e.cluster.manifests import code, deployment, execution
from e2e.cluster.test_stores import PERDURE, POSTGRESQL, database_url
from perdure.service import RPCError, RPCStatusCode
from perdure_operator.controllers.kube.client import Kube
from perdure_operator.controllers.tenancy.aside import SetAside
from perdure_operator.engine.times import DAY
from perdure_operator.stores.contract import STILL_OPEN, Batch
from perdure_operator.stores.histories import History
from perdure_operator.stores.urls import opened_store
from tests.stores.contract_suite import run_row

__all__ = ["database_url"]

CLAIM = "configmap/perdure-history"


def histories(installation, *arguments):
    return installation.kubectl("exec", "deploy/perdure", "--", "perdure", "histories", *arguments)


def set_aside(installation, namespace):
    listed = json.loads(histories(installation, "list", "--output=json"))
    return {each["history"]: each["openRuns"] for each in listed if each["namespace"] == namespace.name}


def backup_of_claim(namespace):
    """As backup tools keep an object: with no uid."""
    claim = eventually(lambda: namespace.get(CLAIM))
    return claim | {"metadata": {key: claim["metadata"][key] for key in ("name", "labels")}}


def name_of(namespace, claim):
    return f"{namespace.name}.{claim['data']['id']}"


def make_again(namespace):
    namespace.delete(wait=True)
    Namespace.create(namespace.name)


async def workflows(installation, namespace):
    async with installation.client(namespace) as client:
        return [run.id async for run in client.list_workflows()]


async def start(installation, namespace, workflow_id):
    async with installation.client(namespace) as client:
        await client.start_workflow("Echo", workflow_id, id=workflow_id, task_queue="work")


async def comes_to_hold(installation, namespace, *workflow_ids):
    async with asyncio.timeout(60):
        while await workflows(installation, namespace) != list(workflow_ids):
            await asyncio.sleep(0.5)


async def test_a_new_tenant_gets_nothing_until_an_administrator_attaches_it(installation, namespace):
    await start(installation, namespace, "old")
    old = name_of(namespace, backup_of_claim(namespace))
    async with installation.client(namespace) as client:
        waiting = asyncio.create_task(client.get_workflow_handle("old").result())
        await asyncio.to_thread(namespace.delete, wait=True)
        with pytest.raises(RPCError) as refusal:
            await asyncio.wait_for(waiting, 20)
        assert refusal.value.status == RPCStatusCode.NOT_FOUND
    assert installation.owner_of(namespace) is None
    events = ("events", "--field-selector=reason=HistorySetAside")
    eventually(lambda: any(f"histories attach {old}" in event["message"] for event in installation.all(*events)))

    Namespace.create(namespace.name)
    assert await workflows(installation, namespace) == []
    await start(installation, namespace, "new")
    assert old not in namespace.kubectl("get", "events,configmaps", "--output=json")
    with pytest.raises(CommandFailed, match="has open runs: 1"):
        histories(installation, "delete", old)

    assert f"Attached {old}" in histories(installation, "attach", namespace.name)
    await comes_to_hold(installation, namespace, "old")
    namespace.apply(code(), deployment())
    async with installation.client(namespace) as client:
        assert await client.get_workflow_handle("old").result() == "old"

    [(displaced, open_runs)] = set_aside(installation, namespace).items()
    assert (displaced != old, open_runs) == (True, 1)
    histories(installation, "delete", displaced, "--with-open-runs")
    assert set_aside(installation, namespace) == {}
    assert displaced not in installation.kubectl("get", "configmaps", "--output=json")


@pytest.mark.core
async def test_a_claim_is_put_back_and_brings_a_restored_namespace_its_runs(installation, namespace):
    await start(installation, namespace, "old")
    claim = backup_of_claim(namespace)
    namespace.kubectl("delete", CLAIM)
    assert backup_of_claim(namespace) == claim
    namespace.kubectl("patch", CLAIM, "--patch", json.dumps({"data": {"id": "0" * 32}}))
    eventually(lambda: backup_of_claim(namespace) == claim)

    make_again(namespace)
    assert await workflows(installation, namespace) == []  # A client is quicker than the restore,
    namespace.kubectl("create", "-f", "-", stdin=json.dumps(claim))  # which would not overwrite a claim.
    await comes_to_hold(installation, namespace, "old")


async def test_what_happens_while_no_operator_runs(installation, namespace):
    restored, unclaimed = (Namespace.create(f"{namespace.name}-{suffix}") for suffix in ("restored", "unclaimed"))
    for each in (namespace, restored, unclaimed):
        await start(installation, each, "old")
    _, claim, lost_claim = map(backup_of_claim, (namespace, restored, unclaimed))
    with installation.stopped():
        restored.delete()
        make_again(namespace)
        make_again(restored)
        restored.apply(claim)
        unclaimed.kubectl("delete", CLAIM)
        namespace.apply(execution("old", "Echo", "of the new tenant"))

    namespace.status("wfe/old", phase="Running")  # The old tenant's run would have had its id.
    assert backup_of_claim(unclaimed) == lost_claim
    for each in (restored, unclaimed):
        assert await workflows(installation, each) == ["old"]
        each.delete()


async def test_another_object_of_the_claims_name_is_left_alone(installation, namespace):
    namespace.kubectl("create", "configmap", "perdure-history", "--from-literal=id=theirs")
    theirs = namespace.get(CLAIM)
    await start(installation, namespace, "served")
    eventually(lambda: "HistoryNotClaimed" in namespace.events("perdure-history"))
    assert namespace.get(CLAIM) == theirs


async def test_history_from_a_laptop_waits_to_be_attached(installation, namespace, tmp_path):
    async with opened_store(url := f"sqlite:///{tmp_path}/dev.db") as store:
        await (await store.open(namespace.name)).commit(Batch(runs=[run_row(1)]))
    run(PERDURE, "migrate", url, f"configmaps://{installation.name}")
    assert await workflows(installation, namespace) == []

    histories(installation, "attach", namespace.name)
    async with installation.client(namespace) as client, asyncio.timeout(60):
        while (await client.count_workflows()).count != 1:
            await asyncio.sleep(0.5)
    assert namespace.name not in set_aside(installation, namespace)


async def test_only_history_with_no_open_run_expires(namespace):
    busy, finished = History.new("gone"), History.new("gone")
    async with Kube.connect() as kube, opened_store(f"configmaps://{namespace.name}") as store:
        for history, status, close_time in ((busy, 1, STILL_OPEN), (finished, 2, 1)):
            await (await store.open(history.name)).commit(
                Batch(runs=[run_row(1, status=status, close_time=close_time)])
            )
        aside = SetAside(kube, namespace.name, store)
        for days, left in ((0, {busy, finished}), (6, {busy, finished}), (8, {busy}), (1000, {busy})):
            await aside.review(time.time_ns() + days * DAY)
            assert set(await aside.histories()) == left
    assert len(namespace.all("events", "--field-selector=reason=HistorySetAside")) == 2


async def test_the_same_holds_on_postgresql(installation, database_url):
    installation.remove()
    installation.install(POSTGRESQL, "--wait=hookOnly")
    installation.kubectl("create", "secret", "generic", "database", f"--from-literal=url={database_url}")
    installation.wait_until_ready()
    namespace = Namespace.create("e2e-on-postgresql")
    try:
        await test_a_new_tenant_gets_nothing_until_an_administrator_attaches_it(installation, namespace)
    finally:
        namespace.delete()
