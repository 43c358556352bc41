"""What a follower keeps online, and how a read uses it.

Decay and the prior move every value at every cutoff. So a *stream* holds state and not values, and
a read finishes it. Its shelf has each category's state as of one cutoff, in buckets, and a *delta*
for each later step with the categories that changed. One *head* row says how many there are.
"""

import threading
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.errors import VersionError
from feast_encodings.serving import fetch
from feast_encodings.serving.fetch import READER_WAITS, Fetch
from feast_encodings.serving.layout import Contents, Place, Pointer, unpack_all
from feast_encodings.versions.record import Record

HEAD_ROW = "stream"


class Head(Record):
    #: Its cutoff is the one that the ages in the buckets and deltas are measured at.
    shelf: Pointer
    cutoff: datetime
    setbacks: int
    #: For each section: how many deltas it has, and the state that is not a category's own.
    deltas: tuple[int, ...]
    shared: tuple[dict[str, float | None], ...]

    @classmethod
    def of(cls, row: bytes | None, view: str) -> "Head | None":
        """None unless the row is this view's head."""
        try:
            head = cls.parse(row, "the online stream") if row else None
        except VersionError:
            return None
        return head if head and head.shelf.view == view else None

    def is_ahead_of(self, pointer: Pointer) -> bool:
        return self.cutoff > pointer.cutoff and self.setbacks == pointer.setbacks


def delta_place(section: int, number: int) -> Place:
    return Place(2**15 + section, 1, number)


@dataclass
class Shelf:
    """A process's copy of a stream's deltas. A read uses only those that its own head counts."""

    pointer: Pointer
    contents: Contents
    #: For each section, by category: the number of a delta, its row, and the same from before it.
    changes: list[dict[bytes, Any]] = field(init=False)
    _counts: list[int] = field(init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.changes = [{} for _ in self.contents.sections]
        self._counts = [0] * len(self.changes)

    def catch_up(self, head: Head) -> Fetch[bool]:
        """False if a delta is lost."""
        lacking = [
            (s, n) for s, count in enumerate(head.deltas) for n in range(self._counts[s], count)
        ]
        places = [delta_place(*each) for each in lacking]
        if (bodies := (yield from fetch.bodies(self.pointer, places, READER_WAITS))) is None:
            return False
        with self._lock:
            for (section, number), place in zip(lacking, places, strict=True):
                if number == self._counts[section]:  # or another thread was quicker
                    changes = self.changes[section]
                    for category, row in unpack_all(bodies[place]):
                        changes[category] = number, row, changes.get(category)
                    self._counts[section] += 1
        return True


@dataclass(frozen=True)
class Stream:
    head: Head
    shelf: Shelf

    def changed(self, section: int, category: bytes) -> bytes | None:
        """The category's row, if a delta has replaced the one in its bucket."""
        change = self.shelf.changes[section].get(category)
        while change and change[0] >= self.head.deltas[section]:
            change = change[2]
        return change[1] if change else None

    @property
    def elapsed(self) -> int:
        """Nanoseconds since the time that its ages are measured at."""
        return nanoseconds(self.head.cutoff - self.head.shelf.cutoff)


def stream_of(head: Head, contents: Contents, earlier: Stream | None) -> Fetch[Stream | None]:
    """None unless it is whole, and of the live version's definition."""
    if earlier and earlier.head.shelf == head.shelf:
        shelf = earlier.shelf
    elif own := (yield from fetch.contents_of(head.shelf, READER_WAITS)):
        shelf = Shelf(head.shelf, own)
    else:
        return None
    is_same = (shelf.contents.definition, shelf.contents.kinds) == (
        contents.definition,
        contents.kinds,
    )
    return Stream(head, shelf) if is_same and (yield from shelf.catch_up(head)) else None
