"""What is live, and what was: numbered entries, each holding the whole state after it.

Only one writer can create entry n + 1, which makes every change a compare-and-swap with no lock.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from feast_encodings.definitions.clock import EPOCH
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.record import Part, Record


class Live(Part):
    version: str
    shelf: int
    #: The entry in which the version that a rollback returns to was last live.
    previous: int | None


class Shelf(Part):
    """A reusable set of rows in the online store, and the version in it."""

    version: str
    #: Writers at work on it, and when each was last heard from.
    writers: dict[str, datetime] = {}  # noqa: RUF012


class Entry(Record):
    number: int = 0
    at: datetime = EPOCH
    action: Literal["stage", "promote", "rollback", "restore", "withdraw"] = "withdraw"
    live: Live | None = None
    #: The versions that stay online, most recently live first.
    recent: tuple[str, ...] = ()
    #: Versions rolled back since the last promotion.
    rejected: tuple[str, ...] = ()
    shelves: dict[int, Shelf] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Ledger:
    folder: Folder

    def entry(self, number: int) -> Entry:
        name = f"{number:08d}.json"
        return Entry.parse(self.folder.read(name) or b"", self.folder.locate(name))

    def head(self) -> Entry:
        stems = [name.removesuffix(".json") for name in self.folder.names()]
        numbers = [int(stem) for stem in stems if stem.isdigit()]
        return self.entry(max(numbers)) if numbers else Entry()

    def append(self, changes: Callable[[Entry], dict[str, Any]]) -> Entry:
        """Apply `changes` to the newest entry, anew if another writer got in first."""
        while True:
            head = self.head()
            # Strictly later whatever the clocks say: online stores drop writes that are not.
            at = max(datetime.now(UTC), head.at + timedelta(milliseconds=1))
            entry = head.model_copy(update={**changes(head), "number": head.number + 1, "at": at})
            if self.folder.create(f"{entry.number:08d}.json", entry.to_bytes()):
                return entry
