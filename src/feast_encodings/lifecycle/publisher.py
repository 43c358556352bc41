"""Making a version live: claim a shelf, write it, read it back, record it, flip the pointer.

A crash at any step leaves the pointer on a whole version, and the same call finishes the job.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from feast_encodings.errors import VersionError
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.serving.layout import POINTER_ROW, OnlineTable, Pointer
from feast_encodings.serving.reader import Reader
from feast_encodings.serving.writer import bucket_rows, holds, write_rows
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.claim import Claim
from feast_encodings.versions.ledger import Entry, Ledger, Live
from feast_encodings.versions.manifest import Version

VERSIONS_ONLINE = 3
_FLIP_ATTEMPTS = 20

#: Given the newest entry and the shelf, the changes that make the version live.
Decision = Callable[[Entry, int], dict[str, Any]]


@dataclass(frozen=True)
class Publisher:
    archive: Archive
    ledger: Ledger
    table: OnlineTable
    progress: Progress = silent

    def live(self) -> Version | None:
        live = self.ledger.head().live
        return self.archive.get(live.version) if live else None

    def promote(self, version_id: str, *, forward_only: bool = False) -> Version:
        """With `forward_only`, a later version that went live meanwhile stays live."""
        version = self.archive.get(version_id)

        def decide(head: Entry, shelf: int) -> dict[str, Any]:
            if head.live and head.live.version == version.id:
                return {"action": "restore"}
            if (
                head.live
                and forward_only
                and self.archive.get(head.live.version).cutoff > version.cutoff
            ):
                return {"action": "stage"}
            live = Live(
                version=version.id, shelf=shelf, previous=head.number if head.live else None
            )
            return {"action": "promote", "live": live, "rejected": ()}

        live = self.ledger.head().live
        if live and live.version == version.id:
            self.restore()
        else:
            self._publish(version, decide)
        return version

    def rollback(self) -> Version:
        current = self.ledger.head().live
        earlier = self.ledger.entry(current.previous).live if current and current.previous else None
        if current is None or earlier is None:
            raise VersionError(
                "no earlier version was live, so there is nothing to roll back to. "
                "Name a version with `feast-encodings promote`."
            )

        def decide(head: Entry, shelf: int) -> dict[str, Any]:
            if head.live != current:
                raise VersionError("the live version changed during the rollback. Look, and retry.")
            live = earlier.model_copy(update={"shelf": shelf})
            return {
                "action": "rollback",
                "live": live,
                "rejected": (*head.rejected, current.version),
            }

        version = self.archive.get(earlier.version)
        self._publish(version, decide)
        return version

    def restore(self) -> None:
        """Make sure that the online store holds the live version, whole."""
        live = self.ledger.head().live
        if live and not self.is_whole(live):
            self._publish(self.archive.get(live.version), lambda head, shelf: {"action": "restore"})

    def is_whole(self, live: Live) -> bool:
        version = self.archive.get(live.version)
        pointer = Pointer.to(version, live.shelf)
        rows = itertools.chain([(POINTER_ROW, pointer.to_bytes())], self._rows(version, pointer))
        return holds(self.table, rows)

    def withdraw(self) -> None:
        """Record that the online table is gone. The versions stay."""
        if self.ledger.head().shelves:
            self.ledger.append(lambda head: dict(Entry(action="withdraw")))
        Reader.flips += 1

    def _publish(self, version: Version, decide: Decision) -> None:
        with self.archive.leases.writing():
            self._write_and_flip(self.archive.get(version.id), decide)  # gc may have come first

    def _write_and_flip(self, version: Version, decide: Decision) -> None:
        claim = Claim(self.ledger, version.id)
        pointer = Pointer.to(version, claim.shelf)
        total = sum(section.buckets for section in pointer.sections)

        def before_batch(done: int) -> None:
            claim.keep()
            self.progress(f"Writing {version.id} to the online store", done, total)

        def commit(head: Entry) -> dict[str, Any]:
            changes = decide(head, claim.shelf)
            live = changes.get("live", head.live)
            recent = dict.fromkeys([live.version, *head.recent] if live else [])
            return {**changes, "recent": tuple(recent)[:VERSIONS_ONLINE], **claim.released(head)}

        try:
            write_rows(self.table, self._rows(version, pointer), claim.at, before_batch)
            self.ledger.append(commit)
        except Exception:
            with suppress(OSError, VersionError):
                self.ledger.append(lambda head: {"action": "stage", **claim.released(head)})
            raise
        self._flip()

    def _rows(self, version: Version, pointer: Pointer) -> Iterator[tuple[str, bytes]]:
        return bucket_rows(pointer, version, self.archive.tables.get)

    def _flip(self) -> None:
        """Copy the ledger's choice to the pointer, until no other writer has changed either."""
        for _ in range(_FLIP_ATTEMPTS):
            head = self.ledger.head()
            if head.live is None:
                return
            pointer = Pointer.to(self.archive.get(head.live.version), head.live.shelf).to_bytes()
            self.table.write({POINTER_ROW: pointer}, head.at)
            Reader.flips += 1
            if self.table.read([POINTER_ROW]) == [pointer] and self.ledger.head().live == head.live:
                return
        raise VersionError(
            "the online store did not keep the pointer to the live version. Check the clocks of "
            "the machines that write, then run `feast materialize-incremental`."
        )
