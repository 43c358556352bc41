"""Sharing out the online store's shelves among writers, through the ledger."""

import itertools
import time
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from feast_encodings.errors import VersionError
from feast_encodings.versions.ledger import Entry, Ledger, Shelf

#: A writer not heard from for this long is taken for dead, and its shelf for free.
CLAIM_LIFETIME = timedelta(minutes=30)


class Claim:
    """One writer's right to fill a shelf with a version. Writers of the same version share one."""

    def __init__(self, ledger: Ledger, version: str) -> None:
        self._ledger, self._version, self._writer = ledger, version, uuid.uuid4().hex
        entry = ledger.append(lambda head: self._held(head, self._choose(head)))
        self.shelf = next(n for n, shelf in entry.shelves.items() if self._writer in shelf.writers)
        self.at, self._renewed = entry.at, time.time()

    def keep(self) -> None:
        if time.time() - self._renewed > CLAIM_LIFETIME.total_seconds() / 3:
            self._ledger.append(lambda head: self.released(head) | self._held(head, self.shelf))
            self._renewed = time.time()

    def released(self, head: Entry) -> dict[str, Any]:
        shelf = head.shelves.get(self.shelf)
        if shelf is None or self._writer not in shelf.writers:
            raise VersionError("the promotion stalled, and another took its place. Run it again.")
        others = {writer: at for writer, at in shelf.writers.items() if writer != self._writer}
        return {
            "shelves": {**head.shelves, self.shelf: Shelf(version=self._version, writers=others)}
        }

    def _choose(self, head: Entry) -> int:
        for number, shelf in head.shelves.items():
            if shelf.version == self._version:
                return number
        taken = {
            n
            for n, shelf in head.shelves.items()
            if shelf.version in head.recent or _at_work(shelf)
        }
        return next(number for number in itertools.count() if number not in taken)

    def _held(self, head: Entry, number: int) -> dict[str, Any]:
        others = _at_work(head.shelves[number]) if number in head.shelves else {}
        shelf = Shelf(version=self._version, writers={**others, self._writer: datetime.now(UTC)})
        return {"action": "stage", "shelves": {**head.shelves, number: shelf}}


def _at_work(shelf: Shelf) -> dict[str, datetime]:
    oldest = datetime.now(UTC) - CLAIM_LIFETIME
    return {writer: at for writer, at in shelf.writers.items() if at > oldest}
