"""Sharing out the online store's shelves among writers, through the ledger."""

import itertools
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from feast_encodings.errors import VersionError
from feast_encodings.versions.ledger import Entry, Ledger, Shelf
from feast_encodings.versions.process import has_ended, this_process
from feast_encodings.versions.record import FORMAT

#: A writer not heard from for this long is taken for dead, and its shelf for free.
CLAIM_LIFETIME = timedelta(minutes=30)


#: In place of a version, on a shelf that is being emptied.
NOTHING = ""
#: Anchors' shelves count up from here. Changes are small, and would waste a shelf that had one.
FIRST_OF_ANCHORS = 1_000


class Claim:
    """One writer's right to fill a shelf with a version. Writers of the same version share one."""

    def __init__(
        self, ledger: Ledger, version: str, choose: Callable[[Entry], int], anchor: str = ""
    ) -> None:
        self._ledger, self._version, self._anchor = ledger, version, anchor
        self._writer = f"{this_process()}-{uuid.uuid4().hex[:12]}"
        entry = ledger.append(lambda head: self._held(head, choose(head)))
        self.shelf = next(n for n, shelf in entry.shelves.items() if self._writer in shelf.writers)
        self.at, self._renewed = entry.at, time.time()

    def keep(self) -> None:
        if time.time() - self._renewed > CLAIM_LIFETIME.total_seconds() / 3:
            self._ledger.append(lambda head: self.released(head) | self._held(head, self.shelf))
            self._renewed = time.time()

    def released(self, head: Entry) -> dict[str, Any]:
        shelves = dict(head.shelves)
        shelf = shelves.pop(self.shelf, None)
        if shelf is None or self._writer not in shelf.writers:
            raise VersionError("the promotion stalled, and another took its place. Run it again.")
        others = {writer: at for writer, at in shelf.writers.items() if writer != self._writer}
        if self._version != NOTHING:
            shelves[self.shelf] = shelf.model_copy(update={"writers": others})
        return {"action": "stage", "shelves": shelves}

    def _held(self, head: Entry, number: int) -> dict[str, Any]:
        others = _at_work(head.shelves[number]) if number in head.shelves else {}
        writers = {**others, self._writer: datetime.now(UTC)}
        shelf = Shelf(version=self._version, anchor=self._anchor, layout=FORMAT, writers=writers)
        return {"action": "stage", "shelves": {**head.shelves, number: shelf}}


def shelf_for(version: str, in_use: int | None, head: Entry, first: int = 0) -> int:
    """`in_use` is a shelf from which readers are getting something else, whatever `head` says."""
    for number, shelf in head.shelves.items():
        if (shelf.version, shelf.layout) == (version, FORMAT) and number != in_use:
            return number
    taken = {in_use, *(head.shelves.keys() - idle_shelves(head))}
    return next(number for number in itertools.count(first) if number not in taken)


def idle_shelves(head: Entry) -> list[int]:
    """Those that no reader or writer needs."""
    needed = {
        number
        for number, shelf in head.shelves.items()
        if (head.live and head.live.shelf == number)
        or (shelf.version in head.recent and shelf.layout == FORMAT)
        or _at_work(shelf)
    }
    anchors = {head.shelves[number].anchor for number in needed} - {""}
    return sorted(
        n for n, s in head.shelves.items() if n not in needed and s.version not in anchors
    )


def _at_work(shelf: Shelf) -> dict[str, datetime]:
    oldest = datetime.now(UTC) - CLAIM_LIFETIME
    return {
        writer: at
        for writer, at in shelf.writers.items()
        if at > oldest and not has_ended(writer.partition("-")[0])
    }
