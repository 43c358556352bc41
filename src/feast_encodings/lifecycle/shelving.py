"""Putting a version on the online store's shelves, and emptying those that are spare."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from feast_encodings.errors import VersionError
from feast_encodings.lifecycle.progress import Progress
from feast_encodings.serving.fetch import READER_WAITS
from feast_encodings.serving.layout import Anchored, FirstPointer, OnlineTable, Pointer
from feast_encodings.serving.writer import Buckets, blank_rows, holds, write_rows
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.claim import FIRST_OF_ANCHORS, NOTHING, Claim, idle_shelves, shelf_for
from feast_encodings.versions.ledger import Entry, Ledger
from feast_encodings.versions.manifest import Version

VERSIONS_ONLINE = 3

#: Where a version has been put: the `shelf` and the `anchor` of a `Live`.
Shelves = dict[str, Any]
#: Given the newest entry, the changes that make the version live, if any.
Decision = Callable[[Entry, Shelves], dict[str, Any]]


@dataclass(frozen=True)
class Shelving:
    view: str
    archive: Archive
    ledger: Ledger
    table: OnlineTable
    progress: Progress

    def put(self, version: Version, online: Pointer | None, decide: Decision) -> Entry:
        """Write it where readers of `online` do not look, and record what `decide` makes of it."""
        in_use = online.shelf if online and online.content != version.content else None
        choose = partial(shelf_for, version.id, in_use)
        # This claim comes first, as it also keeps other writers off the anchor's shelf.
        with self._claimed(version.id, choose, version.anchored) as claim:
            anchor = self._put_anchor(version, online, claim) if version.anchored else None
            buckets = Buckets(version, self.archive.tables.get)
            self._write(buckets, self.pointer(version, claim.shelf), claim)

            def commit(head: Entry) -> dict[str, Any]:
                changes = decide(head, {"shelf": claim.shelf, "anchor": anchor})
                live = changes.get("live", head.live)
                recent = tuple(dict.fromkeys([live.version, *head.recent] if live else []))
                return {**claim.released(head), **changes, "recent": recent[:VERSIONS_ONLINE]}

            return self.ledger.append(commit)

    def holds(self, version: Version, pointer: Pointer) -> bool:
        buckets = Buckets(version, self.archive.tables.get)
        contents = pointer.contents if isinstance(pointer, FirstPointer) else buckets.contents
        rows = buckets.rows(pointer, contents)
        if pointer.anchor:
            anchored = Buckets(version, self.archive.tables.get, of_anchor=True)
            rows = chain(rows, anchored.rows(pointer.anchor.pointer, anchored.contents))
        return holds(self.table, rows, READER_WAITS)

    def pointer(self, version: Version, shelf: int, anchor: int | None = None) -> Pointer:
        return Pointer(
            view=self.view,
            version=version.id,
            content=version.content,
            cutoff=version.cutoff,
            shelf=shelf,
            anchor=None if anchor is None else Anchored(shelf=anchor, content=version.anchored),
        )

    def empty_spare(self) -> None:
        def choose(number: int, head: Entry) -> int:
            if number not in _spare(head):
                raise VersionError("another writer has taken the shelf.")
            return number

        head = self.ledger.head()
        for number in _spare(head):
            claim = Claim(self.ledger, NOTHING, partial(choose, number))
            if pointer := self._to_shelf(number, head.shelves[number].version):
                rows = blank_rows(self.table, pointer)
                write_rows(self.table, rows, claim.at, lambda done: claim.keep())  # noqa: B023
            self.ledger.append(claim.released)

    def _put_anchor(self, version: Version, online: Pointer | None, own: Claim) -> int:
        served, digest = online.anchor if online else None, version.anchored
        in_use = served.shelf if served and served.content != digest else None
        choose = partial(shelf_for, digest, in_use, first=FIRST_OF_ANCHORS)
        with self._claimed(digest, choose) as claim:
            buckets = Buckets(version, self.archive.tables.get, of_anchor=True)
            self._write(buckets, Anchored(shelf=claim.shelf, content=digest).pointer, claim, own)
            self.ledger.append(claim.released)
        return claim.shelf

    def _write(self, buckets: Buckets, pointer: Pointer, *claims: Claim) -> None:
        total = sum(section.buckets for section in buckets.contents.sections)

        def before_batch(done: int) -> None:
            for claim in claims:
                claim.keep()
            self.progress(f"Writing {buckets.version.id} to the online store", done, total)

        rows = buckets.rows(pointer, buckets.contents)
        may_stay = buckets.of_anchor and not self.table.expires
        write_rows(self.table, rows, claims[0].at, before_batch, only_lacking=may_stay)

    @contextmanager
    def _claimed(
        self, name: str, choose: Callable[[Entry], int], anchor: str = ""
    ) -> Iterator[Claim]:
        """It is released here only after a failure."""
        claim = Claim(self.ledger, name, choose, anchor)
        try:
            yield claim
        except Exception:
            with suppress(OSError, VersionError):
                self.ledger.append(claim.released)
            raise

    def _to_shelf(self, number: int, name: str) -> Pointer | None:
        if number >= FIRST_OF_ANCHORS:
            return Anchored(shelf=number, content=name).pointer
        version = self.archive.find(name)
        return self.pointer(version, number) if version else None


def _spare(head: Entry) -> list[int]:
    """Old anchors, and the extra shelves of writers that were killed or ran side by side."""
    idle = idle_shelves(head)
    anchors = [number for number in idle if number >= FIRST_OF_ANCHORS]
    has_more = sum(number < FIRST_OF_ANCHORS for number in head.shelves) > VERSIONS_ONLINE + 1
    return sorted({*anchors, *idle[1:]}) if has_more else anchors
