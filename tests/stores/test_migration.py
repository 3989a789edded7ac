import asyncio
import itertools
from contextlib import suppress

import pytest
from click.testing import CliRunner

from perdure_operator.cli import migrate as command
from perdure_operator.stores.contract import Batch, Fenced, StoreError, StoreRefused
from perdure_operator.stores.migration import Migration
from perdure_operator.stores.urls import opened_store
from tests.stores.contract_suite import contents, listed, orders

KEYS = range(120)


@pytest.fixture
def url():
    return "sqlite:///:memory:"


async def stocked(store, namespace="shop", keys=KEYS):
    owner = await store.open(namespace)
    await owner.commit(orders(keys))
    return owner


async def served_by(store):
    """What a server would find, or None if it would not serve any runs."""
    with suppress(StoreRefused):
        if await listed(owner := await store.open("shop")):
            return await contents(owner, KEYS)
    return None


async def test_a_move_fences_the_source_and_can_be_undone(connect):
    first, second = await connect(), await connect()
    owner = await stocked(first)
    expected = await contents(owner, KEYS)
    assert (await Migration(first, second, "shop").run()).runs == len(KEYS)

    with pytest.raises(Fenced):
        await owner.commit(Batch())
    with pytest.raises(StoreRefused, match="moved to another store"):
        await first.open("shop")
    assert await served_by(second) == expected

    await (await second.open("shop")).commit(Batch(dropped_runs=list(KEYS[1:])))
    assert await Migration(first, second, "shop", replace=True).run() is None
    await Migration(second, first, "shop").run()
    assert await listed(await first.open("shop")) == [0]
    assert await served_by(second) is None


async def test_a_copy_leaves_the_source_serving(connect):
    source, target = await connect(), await connect()
    owner = await stocked(source)
    await Migration(source, target, "shop", copy=True).run()
    assert await Migration(source, target, "shop", copy=True).run() is None
    assert await served_by(target) == await contents(owner, KEYS)
    await owner.commit(orders([500]))
    with pytest.raises(StoreRefused, match="--replace"):
        await Migration(source, target, "shop", copy=True).run()


class Failing:
    """A store whose calls, counted across stores, fail where `fails` says. The failed call itself takes effect."""

    def __init__(self, store, fails):
        self._store, self._fails = store, fails
        self.export = store.export

    def __getattr__(self, name):
        async def call(*arguments):
            if (fate := next(self._fails)) != "unsent":
                result = await getattr(self._store, name)(*arguments)
            if fate:
                raise StoreError("The connection broke.")
            return result

        return call


@pytest.mark.parametrize("afterwards", [None, "unsent"], ids=["one failure", "killed"])
async def test_wherever_a_move_stops_one_end_at_most_serves_and_it_can_finish(connect, afterwards):
    for calls in itertools.count():
        source, target = await connect(), await connect()
        expected = await contents(await stocked(source), KEYS)
        fails = itertools.chain([None] * calls, ["reply lost"], itertools.repeat(afterwards))
        with suppress(StoreError):
            await Migration(Failing(source, fails), Failing(target, fails), "shop").run()
            break
        assert [await served_by(source), await served_by(target)] in ([expected, None], [None, None], [None, expected])
        await Migration(source, target, "shop").run()
        assert [await served_by(source), await served_by(target)] == [None, expected]
    assert calls > 10


async def test_a_copy_that_differs_is_never_served(connect):
    source, target = await connect(), await connect()
    expected = await contents(await stocked(source), KEYS)
    replace = target.replace

    async def garbled(pages):
        async for page in pages:
            if page.table.name == "chunks":
                page = page._replace(rows=[(*page.rows[0][:2], b"evemts"), *page.rows[1:]])
            yield page

    target.replace = lambda namespace, pages: replace(namespace, garbled(pages))
    with pytest.raises(StoreError, match="differs from its source"):
        await Migration(source, target, "shop").run()
    assert [await served_by(source), await served_by(target)] == [expected, None]
    with pytest.raises(StoreRefused, match="being moved into this store"):
        await Migration(target, await connect(), "shop").run()


async def test_a_namespace_is_not_moved_twice_from_one_source(connect):
    source, elsewhere = await connect(), await connect()
    expected = await contents(await stocked(source), KEYS)
    await Migration(source, await connect(), "shop").run()
    await elsewhere.open("shop")
    with pytest.raises(StoreRefused, match="some other store"):
        await Migration(source, elsewhere, "shop").run()
    await Migration(source, elsewhere, "shop", copy=True).run()
    assert await served_by(elsewhere) == expected


@pytest.mark.parametrize("copy", [False, True])
async def test_a_store_is_not_replaced_by_itself(connect, copy):
    store = await connect()
    expected = await contents(await stocked(store), KEYS)
    with pytest.raises(StoreRefused, match="the same store"):
        await Migration(store, store, "shop", copy, replace=True).run()
    assert await served_by(store) == expected


class TestCommand:
    @pytest.fixture(autouse=True)
    async def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        async with opened_store("sqlite:///old.db") as old, opened_store("sqlite:///used.db") as used:
            await stocked(old, "bank", [1])
            await stocked(old)
            await stocked(used, keys=[7])
        (tmp_path / "empty.db").touch()

    async def migrate(self, arguments):
        return await asyncio.to_thread(CliRunner().invoke, command.migrate, arguments)

    async def test_it_shows_progress_and_can_be_repeated(self, monkeypatch):
        monkeypatch.setattr(command, "_REPORT_SECONDS", 0)
        result = await self.migrate("sqlite:///old.db sqlite:///new.db -n shop")
        assert (result.exit_code, result.stdout) == (0, "shop: moved and verified 120 runs (0.0 MiB)\n")
        assert "shop: copying, 120 runs" in result.stderr
        assert "shop: verifying, 120 runs" in result.stderr
        result = await self.migrate("sqlite:///old.db sqlite:///new.db")
        assert result.stdout == "bank: moved and verified 1 run (0.0 MiB)\nshop: already moved\n"

    async def test_replacing_discards_what_the_target_had(self, connect):
        assert (await self.migrate("sqlite:///used.db sqlite:///old.db --replace")).exit_code == 0
        assert await listed(await (await connect("sqlite:///old.db")).open("shop")) == [7]

    @pytest.mark.parametrize(
        ("arguments", "reason"),
        [
            ("sqlite:///old.db sqlite:///used.db", "already has a namespace 'shop'"),
            ("sqlite:///old.db sqlite:///new.db -n bank -n shpo", "no namespace 'shpo'"),
            ("sqlite:///old.db sqlite:///old.db", "the same store"),
            ("sqlite:///old.db sqlite:///./old.db", "in use"),
            ("sqlite:///old.db sqlite:///:memory:", "keeps nothing"),
            ("sqlite:///old.db new.db", "sqlite:///relative/file"),
            ("sqlite:///typo.db sqlite:///old.db", "typo.db does not exist"),
            ("sqlite:///empty.db sqlite:///old.db", "holds no namespace"),
        ],
    )
    async def test_a_mistake_is_named_and_moves_nothing(self, connect, arguments, reason):
        result = await self.migrate(arguments)
        assert result.exit_code != 0
        assert reason in result.stderr
        old = await connect("sqlite:///old.db")
        assert [len(await listed(await old.open(name))) for name in ("bank", "shop")] == [1, len(KEYS)]


async def test_a_deleted_namespace_leaves_no_trace_and_spares_the_others(connect):
    await check_deletion(await connect())


async def check_deletion(store):
    neighbour, owner = await stocked(store, "bank"), await stocked(store)
    expected = await contents(neighbour, KEYS)
    for _ in range(2):
        await store.delete("shop")
    assert await store.namespaces() == ["bank"]
    with pytest.raises(StoreError):
        await owner.commit(orders([1000]))
    assert await served_by(store) is None
    assert await contents(neighbour, KEYS) == expected


async def test_a_namespace_can_arrive_under_another_name(connect):
    first, second = await connect(), await connect()
    expected = await contents(await stocked(first, "draft"), KEYS)
    await Migration(first, second, "draft", new_name="shop").run()
    assert await second.namespaces() == ["shop"]
    assert await served_by(second) == expected
