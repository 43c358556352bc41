"""The caches stay within their bounds, and give the right entry, under several threads."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from feast_encodings.lifecycle.recent import RecentLabels
from feast_encodings.serving.cache import BucketCache, RowCache


def bucket(name):
    return name.to_bytes(2) * 500


def test_the_oldest_bucket_goes_first():
    cache = BucketCache(3_000)
    cache.put({1: bucket(1), 2: bucket(2)})
    cache.put({3: bucket(3)})
    assert list(map(cache.get, [1, 2, 3])) == [None, bucket(2), bucket(3)]


def test_buckets_under_threads():
    cache = BucketCache(20_000)

    def use(number):
        names = [(number * 7 + n) % 100 for n in range(10)]
        cache.put({name: bucket(name) for name in names})
        return {name: content for name in range(100) if (content := cache.get(name))}

    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(use, range(2_000)):
            assert all(content == bucket(name) for name, content in found.items())
    assert 10_000 <= sum(map(len, use(0).values())) <= 20_000


def test_rows_stay_within_their_bound_and_their_section():
    cache, names = RowCache(5_000, sections=2), [bytes([n]) for n in range(50)]
    for name in names:
        cache.put(0, {name: name * 1_000}, 1_000)
        assert (cache.get(0, [name]), cache.get(1, [name])) == ([name * 1_000], [b""])
        assert sum(map(len, cache.get(0, names))) <= 5_000
    cache.put(1, {b"large": bytes(5_000)}, 5_000)
    assert cache.get(1, [b"large"]) == [b""]


def test_labels_under_threads():
    recent, views = RecentLabels(300), [f"view{n}" for n in range(10)]

    def use(number):
        view = views[number % 10]
        recent.put(view, "data", SimpleNamespace(nbytes=100, view=view))
        found = recent.get(view, "data")
        assert found is None or found.view == view
        assert recent.get(view, "other data") is None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, range(2_000)))
    assert sum(recent.get(view, "data") is not None for view in views) == 3
