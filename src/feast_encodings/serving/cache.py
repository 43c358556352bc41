"""Buckets in memory. They never change, so nothing is ever invalidated."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)
_ENTRY_OVERHEAD = 250


class BucketCache(Generic[Name]):
    """Drops the least recently used buckets to stay within `capacity` bytes. Thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._buckets: OrderedDict[Name, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, names: Iterable[Name]) -> dict[Name, bytes]:
        with self._lock:
            found = {name: self._buckets[name] for name in names if name in self._buckets}
            for name in found:
                self._buckets.move_to_end(name)
        return found

    def put(self, buckets: Mapping[Name, bytes]) -> None:
        with self._lock:
            for name, bucket in buckets.items():
                if name not in self._buckets:
                    self._buckets[name] = bucket
                    self._room -= len(bucket) + _ENTRY_OVERHEAD
            while self._room < 0:
                self._room += len(self._buckets.popitem(last=False)[1]) + _ENTRY_OVERHEAD
