import asyncio
import base64
import itertools
import json
import random
import time

import aiohttp
import pytest

from perdure_operator.stores.configmaps import api, budget, log
from perdure_operator.stores.contract import Batch, Fenced, StoreError, StoreFull, StoreRefused
from perdure_operator.stores.migration import Migration
from tests.stores.contract_suite import ALL_BYTES, StoreContract, listed, run_row

KEY = "secret/perdure-history-key"


@pytest.fixture
def url(configmaps_url):
    return configmaps_url


@pytest.fixture
def eager_compaction(monkeypatch):
    monkeypatch.setattr(log, "TAIL_BYTES", 1500)
    monkeypatch.setattr(log, "MERGE_PIECES", 3)
    monkeypatch.setattr(log, "SNAPSHOT_MIN_BYTES", 8000)
    monkeypatch.setattr(log, "SEGMENT_BYTES", 6000)


@pytest.fixture
def impatience(monkeypatch):
    monkeypatch.setattr(api, "PATIENCE_SECONDS", 0)


class TestContract(StoreContract):
    pass


def events(key, size=1000):
    return random.Random(key).randbytes(size)


def order(key, size=1000):
    return Batch(runs=[run_row(key)], chunks=[(key, 1, events(key, size))])


async def intact_orders(owner, size=1000):
    keys = sorted(await listed(owner))
    assert await owner.find_chunks([(key, [1]) for key in keys]) == [[(1, events(key, size))] for key in keys]
    return keys


def intercept(store, handle):
    """Passes each of the store's requests to `handle(method, send)`, where `send()` reaches the real API server."""
    send = store._api._send
    store._api._send = lambda method, *request: handle(method, lambda: send(method, *request))


async def assert_no_garbage(store):
    writer = store.writers["shop"]
    await writer.compactor.idle()
    found = await store._api.find(store._labels | {"perdure.dev/role": "segment"})
    assert len(found) == sum(piece.segments for piece in writer.tenure.head.pieces())


def configmaps(home, role):
    return home.all("configmaps", f"--selector=perdure.dev/role={role}")


def restore(home, saved):
    for field in ("resourceVersion", "uid"):
        saved["metadata"].pop(field, None)
    home.kubectl("delete", saved["kind"], saved["metadata"]["name"], "--ignore-not-found")
    home.kubectl("create", "-f", "-", stdin=json.dumps(saved))


@pytest.mark.core
async def test_a_lost_reply_is_settled_by_reading_the_head(connect):
    store = await connect()
    owner = await store.open("shop")
    tries = itertools.count()

    async def lose_every_first_reply(method, send):
        reply = await send()
        if method != "GET" and next(tries) % 2 == 0:
            reply.close()
            raise aiohttp.ServerDisconnectedError
        return reply

    intercept(store, lose_every_first_reply)
    await owner.commit(order(1, 20_000))
    await owner.commit(order(2, 20_000))
    assert await intact_orders(await (await connect()).open("shop"), 20_000) == [1, 2]


@pytest.mark.core
@pytest.mark.parametrize("lands_in_time", [True, False])
async def test_opening_settles_a_doubtful_commit_for_good(connect, impatience, lands_in_time):
    store = await connect()
    owner = await store.open("shop")
    delayed = []

    async def delay_the_first_write(method, send):
        if method == "PUT" and not delayed:
            delayed.append(send)
            raise TimeoutError
        return await send()

    intercept(store, delay_the_first_write)
    with pytest.raises(StoreError, match="did not answer in time"):
        await owner.commit(order(1))
    assert await listed(owner) == []
    with pytest.raises(StoreError, match="in doubt"):
        await owner.commit(order(2))

    if lands_in_time:
        await (await delayed[0]()).read()
    owner = await store.open("shop")
    assert (await delayed[0]()).status == 409
    await owner.commit(order(3))
    assert await intact_orders(await (await connect()).open("shop")) == ([1, 3] if lands_in_time else [3])


@pytest.mark.core
async def test_a_busy_owner_is_fenced_and_loses_nothing(connect, eager_compaction):
    keys, acknowledged = itertools.count(), []

    async def write_until_fenced(owner):
        with pytest.raises(Fenced):
            for key in keys:
                await owner.commit(order(key))
                acknowledged.append(key)

    stores = [await connect(), await connect()]
    writing = asyncio.create_task(write_until_fenced(await stores[0].open("shop")))
    for turn in range(1, 6):
        await stores[turn % 2].preload("shop")
        owner = await stores[turn % 2].open("shop")
        await writing
        assert await intact_orders(owner) == acknowledged
        writing = asyncio.create_task(write_until_fenced(owner))
    await stores[0].open("shop")
    await writing
    assert acknowledged


@pytest.mark.core
async def test_an_owner_that_slept_through_compaction_is_still_fenced(connect, eager_compaction):
    sleeper_store, store = await connect(), await connect()
    sleeper = await sleeper_store.open("shop")
    await sleeper.commit(order(0))
    owner = await store.open("shop")
    for key in range(1, 30):
        await owner.commit(order(key))
    await assert_no_garbage(store)

    await sleeper_store.writers["shop"].tenure.sweep()
    with pytest.raises(Fenced):
        await sleeper.commit(order(99, 20_000))
    await store.close()
    store = await connect()
    assert await intact_orders(await store.open("shop")) == list(range(30))
    await assert_no_garbage(store)


@pytest.mark.core
async def test_compaction_keeps_only_what_is_live(connect, eager_compaction):
    store = await connect()
    owner = await store.open("shop")
    for key in range(150):
        batch = order(key)
        batch.dropped_runs.append(key - 5)
        await owner.commit(batch)
    await assert_no_garbage(store)
    assert store.ledger.used_bytes < 20_000
    assert await intact_orders(await (await connect()).open("shop")) == list(range(145, 150))


@pytest.mark.parametrize("stride", [pytest.param(7, marks=pytest.mark.core), 1])
async def test_a_crash_at_any_write_loses_nothing_and_leaves_no_garbage(
    connect, url, eager_compaction, impatience, stride
):
    for writes in range(0, 60, stride):
        url_of_trial = f"{url}?name=trial-{writes}"
        acknowledged = await commit_until_crash(await connect(url_of_trial), writes)
        store = await connect(url_of_trial)
        found = await intact_orders(await store.open("shop"))
        assert found in (acknowledged, [*acknowledged, len(acknowledged)])
        await assert_no_garbage(store)
        head = store.writers["shop"].tenure.head
        await store.close()
    assert head.snapshot, "the crashes should span a snapshot"


async def commit_until_crash(store, writes):
    """The crash lets one last write land, whose reply is never read."""
    owner = await store.open("shop")
    sent, one_at_a_time = 0, asyncio.Lock()

    async def crash(method, send):
        nonlocal sent
        async with one_at_a_time:
            if sent <= writes:
                sent += method != "GET"
                reply = await send()
                if sent <= writes:
                    return reply
                reply.close()
        raise ConnectionResetError

    intercept(store, crash)
    acknowledged = []
    with pytest.raises(StoreError):
        for key in itertools.count():
            await owner.commit(order(key))
            acknowledged.append(key)
    await store.close()
    return acknowledged


@pytest.mark.core
async def test_payloads_larger_than_a_configmap_survive_a_snapshot(connect):
    store = await connect()
    owner = await store.open("shop")
    for key in range(2):
        await owner.commit(order(key, 2 << 20))
    await assert_no_garbage(store)
    assert store.writers["shop"].tenure.head.snapshot.segments > 2
    assert await intact_orders(await (await connect()).open("shop"), 2 << 20) == [0, 1]


async def test_a_batch_that_cannot_be_applied_never_enters_the_log(connect):
    owner = await (await connect()).open("shop")
    with pytest.raises(StoreError, match="NOT NULL"):
        await owner.commit(Batch(runs=[run_row(1)], chunks=[(1, 1, None)]))
    await owner.commit(order(2))
    assert await intact_orders(await (await connect()).open("shop")) == [2]


async def test_history_cannot_be_read_without_the_key(connect, home):
    owner = await (await connect()).open("shop")
    secret = random.Random(1).randbytes(20_000)
    await owner.commit(Batch(chunks=[(1, 1, secret)]))
    await owner.commit(Batch(chunks=[(1, 2, secret[:100])]))
    stored = [
        base64.b64decode(each["binaryData"]["sealed"])
        for role in ("head", "segment")
        for each in configmaps(home, role)
    ]
    assert len(stored) == 2
    assert not any(secret[40:60] in each for each in stored)
    assert await owner.read_history(1, 2, 2, ALL_BYTES) == [(2, secret[:100])]


async def test_a_label_added_to_the_head_deposes_nobody(connect, home):
    owner = await (await connect()).open("shop")
    home.kubectl("label", "configmaps", "--selector=perdure.dev/role=head", "backup=nightly")
    await owner.commit(Batch())
    await owner.commit(order(1))
    assert await intact_orders(await (await connect()).open("shop")) == [1]


@pytest.mark.core
async def test_a_filling_store_refuses_starts_then_events_and_recovers_by_deletion(connect, url):
    store = await connect(f"{url}?budget_mib=2")
    owner = await store.open("shop")
    keys, size = itertools.count(), 50_000
    while not owner.refuses_starts:
        await owner.commit(order(next(keys), size))
    assert "move to the PostgreSQL store" in owner.refuses_starts
    before_the_reserve = len(await listed(owner))
    with pytest.raises(StoreFull, match="is full"):
        for key in keys:
            await owner.commit(order(key, size))

    owner = await store.open("shop")
    kept = await intact_orders(owner, size)
    assert (before_the_reserve, len(kept)) == (27, 31)
    await Migration(store, backup := await connect("sqlite:///:memory:"), "shop", copy=True).run()
    assert await intact_orders(await backup.open("shop"), size) == kept

    await owner.commit(Batch(dropped_runs=kept[10:]))
    await assert_no_garbage(store)
    assert owner.refuses_starts is None
    await owner.commit(order(10, size))
    assert await intact_orders(await (await connect()).open("shop"), size) == list(range(11))


async def test_replicas_share_one_budget(connect, url):
    first, second = [await connect(f"{url}?budget_mib=1") for _ in range(2)]
    shop, bank = await first.open("shop"), await second.open("bank")
    await shop.commit(order(1, 900_000))
    async with asyncio.timeout(30):
        while not bank.refuses_starts:
            await second.take_census()
    assert "0.9 MiB of a budget of 1.0 MiB, 0.0 MiB of it in namespace 'bank'" in bank.refuses_starts


async def test_history_that_compresses_to_nothing_still_counts(connect, url):
    owner = await (await connect(f"{url}?budget_mib=1")).open("shop")
    await owner.commit(Batch(chunks=[(1, event, bytes(2 << 20)) for event in range(7)]))
    assert owner.refuses_starts


async def test_commits_and_compaction_together_keep_to_the_write_rate(connect, url, eager_compaction, monkeypatch):
    monkeypatch.setattr(budget, "_BURST_SECONDS", 0)
    store = await connect(f"{url}?write_kib_per_second=128")
    owner = await store.open("shop")
    send, sizes = store._api._send, []

    def weigh(method, path, accept, data, query):
        sizes.append(len(data or b"") * 3 // 4)  # etcd does not keep it in base64.
        return send(method, path, accept, data, query)

    store._api._send = weigh
    began = time.monotonic()
    for key in range(50):
        await owner.commit(order(key))
    await assert_no_garbage(store)
    assert sum(sizes) <= (time.monotonic() - began) * (128 << 10)


def delete(home, found):
    home.kubectl("delete", found["kind"], found["metadata"]["name"])


def flip_a_bit(home, found):
    [(field, encoded)] = (data := found.get("binaryData") or found["data"]).items()
    content = bytearray(base64.b64decode(encoded))
    content[-1] ^= 1
    data[field] = base64.b64encode(content).decode()
    restore(home, found)


def swap_for_another_segment(home, found):
    restore(home, found | {"binaryData": configmaps(home, "segment")[1]["binaryData"]})


def come_from_the_future(home, found):
    home.kubectl("annotate", "--overwrite", "configmap", found["metadata"]["name"], "perdure.dev/format=2")


DAMAGE = {
    "missing segment": ("segment", delete, "-0 is missing"),
    "altered segment": ("segment", flip_a_bit, "-0 is damaged"),
    "swapped segment": ("segment", swap_for_another_segment, "-0 is damaged"),
    "missing head": ("head", delete, "is missing"),
    "altered head": ("head", flip_a_bit, "is damaged"),
    "newer format": ("head", come_from_the_future, "format 2, which is newer"),
    "missing key": ("key", delete, "perdure-history-key, which is missing"),
    "another key": ("key", flip_a_bit, "another key than Secret perdure-history-key"),
}


@pytest.mark.core
@pytest.mark.parametrize(("role", "harm", "reason"), DAMAGE.values(), ids=DAMAGE.keys())
async def test_damage_is_refused_until_it_is_restored(connect, home, role, harm, reason):
    def look():
        return home.get(KEY) if role == "key" else configmaps(home, role)[0]

    store = await connect()
    owner = await store.open("shop")
    for key in range(2):
        await owner.commit(order(key, 20_000))
    await store.close()
    backup = look()
    harm(home, look())

    store = await connect()
    assert await store.namespaces() == ["shop"]
    for _ in range(2):
        with pytest.raises(StoreRefused, match=reason):
            await store.open("shop")
    if role != "key":
        await (await store.open("bank")).commit(order(1))
    restore(home, backup)
    assert await intact_orders(await store.open("shop"), 20_000) == [0, 1]


async def test_a_lost_head_is_noticed_even_if_it_held_everything(connect, home):
    await (await (await connect()).open("shop")).commit(order(1))
    delete(home, *configmaps(home, "head"))
    with pytest.raises(StoreRefused, match="is missing"):
        await (await connect()).open("shop")


@pytest.mark.parametrize("rest", ["", "Shop", "a/b", "shop?budget_mib=0", "shop?budget_mib=lots", "shop?budget=1"])
async def test_a_bad_url_is_explained(connect, rest):
    with pytest.raises(StoreRefused, match="must be like configmaps://NAMESPACE"):
        await connect(f"configmaps://{rest}")


async def test_a_missing_kubernetes_namespace_is_named(connect, url, home):
    with pytest.raises(StoreError, match=f"{home.name}-typo.* not found"):
        await (await connect(f"{url}-typo")).open("shop")
