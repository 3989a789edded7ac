import pytest

from perdure_operator.controllers.kube.cache import Cache
from perdure_operator.controllers.kube.client import DEPLOYMENT, Key
from tests.controllers.objects import body

KEY = Key("shop", "orders")

# What reaches the cache, each with its resource version, and the version that it holds in the end.
CASES = {
    "the watch lags behind our write": ([("put", 9), ("refresh", 11), ("put", 10)], 11),
    "a deletion overtakes our write's answer": ([("put", 1), ("deleted", 3), ("refresh", 2)], None),
    "a successor overtakes a deletion": ([("put", 1), ("put", 5), ("deleted", 3)], 5),
}


@pytest.mark.parametrize(("news", "version"), CASES.values(), ids=CASES)
def test_a_cache_never_moves_backwards(news, version):
    cache = Cache(DEPLOYMENT)
    for method, arriving in news:
        getattr(cache, method)(body(version=arriving))
    assert cache.get(KEY) == (version and body(version=version))


def test_absence_is_not_a_deletion():
    cache, deletions = Cache(DEPLOYMENT), []
    cache.deletion_listeners.append(deletions.append)
    cache.put(body())
    cache.drop(body())
    assert (cache.get(KEY), deletions) == (None, [])
