"""Making a version live: claim a shelf, write it, read it back, record it, flip the pointer.

A crash at any step leaves the pointer on a whole version, and the same call finishes the job.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from feast_encodings.errors import VersionError
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.lifecycle.shelving import Decision, Shelves, Shelving
from feast_encodings.serving import fetch
from feast_encodings.serving.fetch import READER_WAITS, WRITER_WAITS
from feast_encodings.serving.layout import POINTER_ROW, FirstPointer, OnlineTable, Pointer
from feast_encodings.serving.reader import Reader
from feast_encodings.serving.stream import HEAD_ROW, Head
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.leases import Lease
from feast_encodings.versions.ledger import Entry, Ledger, Live
from feast_encodings.versions.manifest import Version, number_of
from feast_encodings.versions.tables import checksum


@dataclass(frozen=True)
class Publisher:
    view: str
    archive: Archive
    ledger: Ledger
    table: OnlineTable
    progress: Progress = silent
    #: True for a pin whose content the registry records: any writer then writes the same values.
    is_fixed: bool = False

    def live(self) -> Version | None:
        live = self.ledger.head().live
        return self.archive.get(live.version) if live else None

    def online(self) -> Pointer | None:
        # A first promotion finds no pointer, and should not wait for one.
        live = self.ledger.head().live
        waits = READER_WAITS if live and live.previous else (0, 0)
        return fetch.run(self.table, fetch.pointer_of(self.view, waits))

    def streamed(self, pointer: Pointer) -> datetime | None:
        """The cutoff that a follower has put online, if it is later than the version's."""
        head = Head.of(self.table.read([HEAD_ROW])[0], self.view)
        return head.cutoff if head and head.is_ahead_of(pointer) else None

    def check_online(self) -> Pointer | None:
        """Raise unless this archive put there whatever is online."""
        pointer = self.online()
        if pointer is None or self.knows(pointer):
            return pointer
        raise VersionError(
            f"the online store serves a {pointer.version}, with labels before {pointer.cutoff}, "
            f"that the ledger in {self.archive.folder.path} does not know, so nothing was written. "
            "Every job needs the same, current `path` under `encodings` in feature_store.yaml: a "
            "shared disk or a bucket. If that folder is lost or was restored from a backup, run "
            f"`feast-encodings take-over {self.view}` to go on from this one."
        )

    def take_over(self) -> Pointer | None:
        """Let this archive replace what another one put online, and give that if there is any."""
        pointer = self.online()
        if pointer is None or self.knows(pointer):
            return None
        self.ledger.append(
            lambda head: {
                "action": "take over",
                "at": pointer.at,
                "taken_over": checksum(pointer.to_bytes()),
                "reserved": max(head.reserved, number_of(pointer.version)),
            }
        )
        return pointer

    def promote(
        self,
        version: Version,
        lease: Lease,
        admits: Callable[[Entry], bool] = lambda head: True,
        *,
        is_refresh: bool = False,
    ) -> None:
        """`admits` is asked again within the compare-and-swap, as the live version may change.

        A lower number is a setback, unless this is a refresh that was overtaken by another.
        """

        def decide(head: Entry, shelves: Shelves) -> dict[str, Any]:
            if head.live and head.live.version == version.id:
                return _restored(version, head, shelves)
            if not admits(head):
                return {}
            previous = head.number if head.live else None
            live = Live(version=version.id, previous=previous, **shelves)
            is_lower = bool(head.live and number_of(version.id) < number_of(head.live.version))
            is_back = is_lower and not is_refresh
            return {"action": "promote", "live": live, "rejected": (), **_set_back(head, is_back)}

        head = self.ledger.head()
        if (head.live and head.live.version == version.id) or not admits(head):
            self.restore(lease)
        else:
            self._publish(version, decide, lease)

    def rollback(self, lease: Lease) -> Version:
        online, head = self.check_online(), self.ledger.head()
        current = head.live
        if current and online and head.rejected[-1:] == (online.version,):
            self.restore(lease)  # the last rollback was recorded, but never reached the store
            return self.archive.get(current.version)
        earlier = self.ledger.live_at(current.previous) if current and current.previous else None
        if current is None or earlier is None:
            raise VersionError(
                "no earlier version was live, so there is nothing to roll back to. "
                "Name a version with `feast-encodings promote`."
            )

        def decide(head: Entry, shelves: Shelves) -> dict[str, Any]:
            now = head.live
            if not now or (now.version, now.previous) != (current.version, current.previous):
                raise VersionError("the live version changed during the rollback. Look, and retry.")
            live = earlier.model_copy(update=shelves)
            changes = {"action": "rollback", "live": live, **_set_back(head, True)}
            return changes | {"rejected": (*head.rejected, now.version)}

        version = self.archive.get(earlier.version)
        self._publish(version, decide, lease)
        return version

    def restore(self, lease: Lease) -> None:
        """Make sure that the online store has the live version, whole and not about to expire."""
        self.check_online()
        if (version := self.live()) and (self.table.expires or not self.is_whole(version)):
            self._publish(version, partial(_restored, version), lease)

    def is_whole(self, version: Version) -> bool:
        """Whether the online store serves exactly this version."""
        pointer = self.online()
        return bool(
            pointer and _points_at(pointer, version) and self._shelving.holds(version, pointer)
        )

    def withdraw(self) -> None:
        """Record that the online table is gone. The versions stay."""
        if self.ledger.head().shelves:
            emptied: dict[str, Any] = {"live": None, "recent": (), "rejected": (), "shelves": {}}
            self.ledger.append(lambda head: {"action": "withdraw", **emptied})
        Reader.flips += 1

    def knows(self, pointer: Pointer) -> bool:
        head = self.ledger.head()
        if self.is_fixed or checksum(pointer.to_bytes()) == head.taken_over:
            return True
        if isinstance(pointer, FirstPointer):
            version = self.archive.find(pointer.version)
            return bool(head.number and version and _points_at(pointer, version))
        if pointer.ledger != head.ledger or pointer.entry > head.number:
            return False
        # A copy of this ledger that went its own way has other entries under the same numbers.
        entry = self.ledger.entry(pointer.entry)
        return entry is None or entry.at == pointer.at

    @property
    def _shelving(self) -> Shelving:
        return Shelving(self.view, self.archive, self.ledger, self.table, self.progress)

    def _publish(self, version: Version, decide: Decision, lease: Lease) -> None:
        def checked(head: Entry, shelves: Shelves) -> dict[str, Any]:
            self.archive.check_kept(version, lease)
            return decide(head, shelves)

        if self._shelving.put(version, self.check_online(), checked).action != "stage":
            self._flip()
        with suppress(OSError, VersionError):  # the version is live; the next call tries again
            self._shelving.empty_spare()

    def _flip(self) -> None:
        """Copy the ledger's choice to the pointer, until no other writer has changed either."""
        for wait in (0,) * 10 + WRITER_WAITS:
            time.sleep(wait)
            self.check_online()
            head = self.ledger.head()
            if head.live is None:
                return
            version = self.archive.get(head.live.version)
            pointer = self._shelving.pointer(version, head.live.shelf, head.live.anchor)
            origin = {"ledger": head.ledger, "entry": head.number, "at": head.at}
            row = pointer.model_copy(update=origin | {"setbacks": head.setbacks}).to_bytes()
            self.table.write({POINTER_ROW: row}, head.at)
            Reader.flips += 1
            if self.table.read([POINTER_ROW]) == [row] and self.ledger.head().live == head.live:
                return
        raise VersionError(
            "the online store did not keep the pointer to the live version. Check the clocks of "
            "the machines that write, then run the same command again."
        )


def _set_back(head: Entry, is_back: bool) -> dict[str, Any]:
    return {"setbacks": head.setbacks + is_back, "is_set_back": is_back}


def _restored(version: Version, head: Entry, shelves: Shelves) -> dict[str, Any]:
    if not head.live or head.live.version != version.id:
        return {}
    return {"action": "restore", "live": head.live.model_copy(update=shelves)}


def _points_at(pointer: Pointer, version: Version) -> bool:
    if isinstance(pointer, FirstPointer):
        return (pointer.version, pointer.fingerprint) == (version.id, version.fingerprint)
    return (pointer.version, pointer.content) == (version.id, version.content)
