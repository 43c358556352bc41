"""The labels and state of the last retrieval from each view, for the next one."""

import threading
from collections.abc import Hashable

from feast_encodings.labels.labels import Labels


class RecentLabels:
    """Thread-safe. It holds at most `capacity` bytes between calls, and drops the oldest first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._held: dict[str, tuple[Hashable, Labels]] = {}
        self._lock = threading.Lock()

    def get(self, view: str, identity: Hashable) -> Labels | None:
        with self._lock:
            held = self._held.get(view)
        return held[1] if held and held[0] == identity else None

    def put(self, view: str, identity: Hashable, labels: Labels) -> None:
        with self._lock:
            self._held.pop(view, None)
            self._held[view] = identity, labels
            while sum(each.nbytes for _, each in self._held.values()) > self.capacity:
                del self._held[next(iter(self._held))]
