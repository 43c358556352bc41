"""What is live, and what was: numbered entries, each holding the whole state after it.

Only one writer can create entry n + 1, which makes every change a compare-and-swap with no lock.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, Literal

from feast_encodings.definitions.clock import EPOCH
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.numbered import Numbered
from feast_encodings.versions.record import FORMAT, Part, Record

#: A trim leaves this many of the newest entries whole.
ENTRIES_KEPT = 100

Action = Literal["stage", "promote", "rollback", "restore", "withdraw", "take over"]


class Live(Part):
    version: str
    shelf: int
    #: The shelf of its anchor's state, if it has one.
    anchor: int | None = None
    #: The entry in which the version that a rollback returns to was last live.
    previous: int | None = None


class Shelf(Part):
    """A reusable set of rows in the online store, and the version in it."""

    #: Its id, or the digest of an anchor's state.
    version: str
    #: The digest of the state that this version's changes lie on.
    anchor: str = ""
    #: The format of its rows.
    layout: int = 1
    #: Writers at work on it, and when each was last heard from.
    writers: dict[str, datetime] = {}  # noqa: RUF012


class Entry(Record):
    #: Drawn at random for the first entry, so that two archives are never taken for one.
    ledger: str = ""
    number: int = 0
    at: datetime = EPOCH
    action: Action = "withdraw"
    live: Live | None = None
    #: The versions that stay online, most recently live first.
    recent: tuple[str, ...] = ()
    #: Versions rolled back since the last promotion.
    rejected: tuple[str, ...] = ()
    shelves: dict[int, Shelf] = {}  # noqa: RUF012
    #: How often someone has gone back to an earlier version, and whether that was the last change.
    setbacks: int = 0
    is_set_back: bool = False
    #: The checksum of another archive's online pointer, which this one may replace.
    taken_over: str = ""
    #: Version numbers up to here were that archive's.
    reserved: int = 0


class Change(Part):
    """What is left of an entry that changed the live version, once the ledger is trimmed."""

    number: int
    at: datetime
    action: Action
    live: Live | None = None


class Span(Part):
    """A time in which one version was live, or none."""

    start: datetime
    end: datetime | None
    version: str | None


class Checkpoint(Record):
    changes: tuple[Change, ...] = ()


class Ledger:
    """Open one for each call: it remembers the newest entry, and then looks only for later ones."""

    def __init__(self, folder: Folder) -> None:
        self._entries, self._checkpoints = Numbered(folder, "{:08d}.json"), folder / "checkpoints"
        self._head: Entry | None = None

    def entry(self, number: int) -> Entry | None:
        """None once it is trimmed."""
        content = self._entries.read(number)
        return None if content is None else self._parsed(number, content)

    def head(self) -> Entry:
        head = self._head
        if found := self._entries.after(head.number) if head else self._entries.last():
            self._head = head = self._parsed(*found)
        return head or Entry()

    def append(self, changes: Callable[[Entry], dict[str, Any]]) -> Entry:
        """Apply `changes` to the newest entry, anew if another writer got in first."""
        while True:
            head = self.head()
            update = {"format": FORMAT, "ledger": head.ledger or uuid.uuid4().hex, **changes(head)}
            # Strictly later whatever the clocks say: online stores drop writes that are not.
            after = max(head.at, update.get("at", EPOCH)) + timedelta(milliseconds=1)
            update |= {"number": head.number + 1, "at": max(datetime.now(UTC), after)}
            entry = head.model_copy(update=update)
            if self._entries.create(entry.number, entry.to_bytes()):
                self._head = entry
                return entry

    def live_at(self, number: int) -> Live | None:
        if entry := self.entry(number):
            return entry.live
        trimmed = self._trimmed(newest_first=True)
        return next((change.live for change in trimmed if change.number <= number), None)

    def changes(self) -> list[Change]:
        """Each change of the live version, oldest first."""
        kept = self._changes(self._entries.numbers())  # first, as a trim may be moving them
        return list({change.number: change for change in [*self._trimmed(), *kept]}.values())

    def spans(self) -> list[Span]:
        """From the first promotion on."""
        return [
            Span(
                start=each.at,
                end=later.at if later else None,
                version=each.live.version if each.live else None,
            )
            for each, later in pairwise([*self.changes(), None])
            if each
        ]

    def trim(self) -> None:
        """Replace the old entries by a checkpoint. Call it only while no writer is at work."""
        numbers = self._entries.numbers()
        if len(old := numbers[:-ENTRIES_KEPT]) < ENTRIES_KEPT // 2:
            return
        self._entries.mark(numbers[-1])
        checkpoint = Checkpoint(changes=tuple(self._changes(old)))
        self._checkpoints.replace(f"{old[0]:08d}-{old[-1]:08d}.json", checkpoint.to_bytes())
        self._entries.folder.remove(map(self._entries.name, old))

    def _changes(self, numbers: Iterable[int]) -> list[Change]:
        return [
            Change(number=entry.number, at=entry.at, action=entry.action, live=entry.live)
            for entry in map(self.entry, numbers)
            if entry and entry.action in ("promote", "rollback", "withdraw")
        ]

    def _trimmed(self, *, newest_first: bool = False) -> Iterator[Change]:
        folder = self._checkpoints
        for name in sorted(folder.names(), reverse=newest_first):
            changes = Checkpoint.parse(folder.read(name) or b"", folder.locate(name)).changes
            yield from reversed(changes) if newest_first else changes

    def _parsed(self, number: int, content: bytes) -> Entry:
        return Entry.parse(content, self._entries.folder.locate(self._entries.name(number)))
