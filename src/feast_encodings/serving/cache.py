"""Buckets and rows in memory. They never change, so nothing is ever invalidated."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import repeat
from typing import Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)
_ENTRY_OVERHEAD, _ROW_OVERHEAD = 250, 120


class BucketCache(Generic[Name]):
    """Drops its oldest buckets to stay within `capacity` bytes. Thread-safe.

    Reads do not renew a bucket: that would need the lock, and busy categories are in a `RowCache`.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = self._room = capacity
        self._buckets: OrderedDict[Name, bytes] = OrderedDict()
        self._lock = threading.Lock()
        self.get: Callable[[Name], bytes | None] = self._buckets.get

    def put(self, buckets: Mapping[Name, bytes]) -> None:
        with self._lock:
            for name, bucket in buckets.items():
                if name not in self._buckets:
                    self._buckets[name] = bucket
                    self._room -= len(bucket) + _ENTRY_OVERHEAD
            while self._room < 0:
                self._room += len(self._buckets.popitem(last=False)[1]) + _ENTRY_OVERHEAD


class RowCache:
    """Finished rows by section and category. Emptied when full, so that it needs no lock."""

    def __init__(self, capacity: int, sections: int) -> None:
        self._capacity, self._used = capacity, 0
        self._rows: list[dict[bytes, bytes]] = [{} for _ in range(sections)]

    def get(self, section: int, categories: Iterable[bytes]) -> list[bytes]:
        """Empty for those that it lacks."""
        return list(map(self._rows[section].get, categories, repeat(b"")))

    def put(self, section: int, rows: Mapping[bytes, bytes], row_size: int) -> None:
        size = sum(map(len, rows)) + len(rows) * (row_size + _ROW_OVERHEAD)
        if self._used + size > self._capacity:
            self._used, self._rows = 0, [{} for _ in self._rows]
        if size <= self._capacity:
            self._used += size
            self._rows[section].update(rows)
