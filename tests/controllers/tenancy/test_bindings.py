import pytest

from perdure_operator.controllers.tenancy.bindings import RESTORE_SECONDS, Binding, choose, claim_for, claimed
from perdure_operator.stores.histories import History, names_of

OLD, PRESENT, MADE_UP = (History("shop", digit * 32) for digit in "abc")
NEIGHBOUR = History("bank", "d" * 32)
BOUND = Binding(PRESENT, "uid", claim_after=500)


@pytest.mark.parametrize(
    ("claim", "before", "chosen"),
    [
        pytest.param(OLD, None, Binding(OLD, "uid"), id="a restored namespace"),
        pytest.param(MADE_UP, None, Binding(MADE_UP, "uid"), id="a namespace restored before its store"),
        pytest.param(OLD, BOUND, Binding(OLD, "uid"), id="a claim that is restored late, or attached"),
        pytest.param(MADE_UP, BOUND, BOUND, id="an edited claim"),
        pytest.param(History("shop", NEIGHBOUR.id), BOUND, BOUND, id="another namespace's id"),
    ],
)
def test_a_claim(claim, before, chosen):
    assert choose("shop", "uid", claim, before, [OLD, PRESENT, NEIGHBOUR], now=100) == chosen


@pytest.mark.parametrize(("stored", "claim_after"), [([NEIGHBOUR], 0), ([OLD], 100 + RESTORE_SECONDS)])
def test_a_namespace_with_no_claim_starts_afresh_and_leaves_time_for_a_restore(stored, claim_after):
    first, second = (choose("shop", "uid", None, None, stored, now=100) for _ in range(2))
    assert len({first.history, second.history, *stored}) == 3
    assert first.claim_after == claim_after


def test_only_our_own_object_with_an_id_is_a_claim():
    claim = claim_for(OLD, None)
    assert claimed(claim) == claimed(claim | {"data": {"id": f"{OLD.id}\n"}}) == OLD
    assert claimed(claim | {"metadata": {"namespace": "shop"}}) is None
    assert claimed(claim | {"data": {"id": ""}}) is None


def test_names_in_a_store():
    stored = [OLD.name, PRESENT.name, NEIGHBOUR.name, "shop.eu"]
    assert [*map(History.named, stored)] == [OLD, PRESENT, NEIGHBOUR, History("shop.eu", "")]
    assert names_of("shop", stored) == [OLD.name, PRESENT.name]
    assert names_of(OLD.name, stored) == [OLD.name]
