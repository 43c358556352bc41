"""Looking categories up in the live version."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from feast_encodings.common.arrays import Floats
from feast_encodings.errors import VersionError
from feast_encodings.keys.binning import tokens_by
from feast_encodings.keys.tokens import category_hash, crossed
from feast_encodings.plan.assembly import assemble
from feast_encodings.serving import fetch
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.fetch import READER_WAITS, Fetch
from feast_encodings.serving.layout import (
    POINTER_ROW,
    Contents,
    OnlineTable,
    Place,
    Pointer,
    Section,
    unpack,
)
from feast_encodings.serving.stream import HEAD_ROW, Head, Stream, stream_of

#: A stamp, a section and a bucket.
BucketName: TypeAlias = tuple[bytes, int, int]
Columns: TypeAlias = Callable[[str], Sequence[Any]]


@dataclass(frozen=True)
class Answer:
    pointer: Pointer
    contents: Contents
    columns: list[str]
    values: dict[str, list[float | None]]
    #: For each section read, the bytes found for each row.
    rows: list[tuple[Section, list[bytes]]]
    #: The version's, or a later one if a stream answered.
    cutoff: datetime

    def unseen(self) -> dict[tuple[str, ...], tuple[int, int]]:
        """For each key, how many rows had a category that the version lacks, of how many."""
        return {
            s.columns: (sum(row is s.fallback_row for row in rows), len(rows))
            for s, rows in self.rows
        }


class _Trusted(NamedTuple):
    pointer: Pointer
    contents: Contents
    stream: Stream | None
    until: float
    flips: int


class Reader:
    """Reads one view. A pointer is trusted for `refresh` seconds, or until this process flips."""

    flips: ClassVar[int] = 0

    def __init__(
        self, view: str, table: OnlineTable, cache: BucketCache[BucketName], refresh: float
    ) -> None:
        self._view, self._table, self._cache, self._refresh = view, table, cache, refresh
        self._trusted: _Trusted | None = None

    def read(self, features: Sequence[str], columns: Columns) -> Answer:
        return fetch.run(self._table, self._lookup(features, columns))

    async def read_async(self, features: Sequence[str], columns: Columns) -> Answer:
        return await fetch.run_async(self._table, self._lookup(features, columns))

    def _lookup(self, features: Sequence[str], columns: Columns) -> Fetch[Answer]:
        trusted = self._trusted
        # The shelf may have been reused since the pointer was read, so this first try is short.
        if trusted and time.monotonic() < trusted.until and trusted.flips == Reader.flips:
            answer = yield from self._answer(trusted, features, columns, ())
            if answer:
                return answer
        failed: list[Pointer] = []
        while True:
            pointer, trusted = yield from self._fetch_pointer(failed)
            if trusted:
                answer = yield from self._answer(trusted, features, columns, READER_WAITS)
                if answer:
                    return answer
            failed.append(trusted.stream.head.shelf if trusted and trusted.stream else pointer)

    def _fetch_pointer(self, failed: list[Pointer]) -> Fetch[tuple[Pointer, _Trusted | None]]:
        """A stream that has `failed` is passed over, and a version that has is an error."""
        until, flips, earlier = time.monotonic() + self._refresh, Reader.flips, self._trusted
        row, head_row = yield [POINTER_ROW, HEAD_ROW]
        pointer = Pointer.of(row, self._view) or (
            yield from fetch.pointer_of(self._view, READER_WAITS)
        )
        if pointer is None:
            self._trusted = None
            raise VersionError(
                "no version is online. Run `feast materialize-incremental`, or "
                f"`feast-encodings build {self._view} --promote`."
            )
        if pointer in failed:
            raise VersionError(
                f"the online store has lost rows of version {pointer.version}. Run "
                "`feast materialize-incremental` to restore them."
            )
        if earlier and pointer.content and earlier.pointer.content == pointer.content:
            contents: Contents | None = earlier.contents
        else:
            contents = yield from fetch.contents_of(pointer, READER_WAITS)
        head, stream = Head.of(head_row, self._view), None
        if contents and head and head.is_ahead_of(pointer) and head.shelf not in failed:
            stream = yield from stream_of(head, contents, earlier.stream if earlier else None)
        self._trusted = trusted = (
            _Trusted(pointer, contents, stream, until, flips) if contents else None
        )
        return pointer, trusted

    def _answer(
        self, trusted: _Trusted, features: Sequence[str], columns: Columns, waits: Sequence[float]
    ) -> Fetch[Answer | None]:
        """None if a bucket is not on its shelf."""
        version, contents, stream, _, _ = trusted
        pointer, contents = (
            (stream.shelf.pointer, stream.shelf.contents) if stream else (version, contents)
        )
        if (plan := contents.plan_for(tuple(features))) is None:
            lacking = set(features) - contents.features.keys()
            raise lacking_feature(self._view, version.version, min(lacking))
        # A stamp of format 1 is the same for views that differ only in their ordinal codes.
        stamp = pointer.stamp if pointer.content else pointer.stamp + self._view.encode()
        bins, kinds, requests = contents.bins, contents.kinds, []
        tokens = {n: tokens_by(bins, n, columns(c), kinds[n]) for n, c in plan.columns.items()}
        for number, section in plan.sections:
            categories, count = crossed([tokens[name] for name in section.columns]), section.buckets
            homes = {c: (stamp, number, category_hash(c) % count) for c in set(categories)}
            requests.append((number, section, categories, homes))

        needed = {home for _, _, _, homes in requests for home in homes.values()}
        buckets = self._cache.get(needed)
        if missing := list(needed - buckets.keys()):
            places = [Place(n, contents.sections[n].buckets, bucket) for _, n, bucket in missing]
            if (bodies := (yield from fetch.bodies(pointer, places, waits))) is None:
                return None
            fetched = {(stamp, place.section, place.bucket): body for place, body in bodies.items()}
            self._cache.put(fetched)
            buckets |= fetched

        terms: dict[str, Floats] = {}
        read = []
        for number, section, categories, homes in requests:
            fallback = section.fallback_row
            found = {
                c: unpack(buckets[home], c, len(fallback)) or fallback for c, home in homes.items()
            }
            if stream:
                found = {c: stream.changed(number, c) or row for c, row in found.items()}
            read.append((section, [found[category] for category in categories]))
            rows = np.frombuffer(b"".join(read[-1][1]), "<f8").reshape(-1, len(section.fallbacks))
            if finisher := stream and stream.finishers[number]:
                terms |= finisher.terms(rows)
            else:
                terms.update(zip(section.fallbacks, rows.T, strict=True))
        values = assemble(
            plan.features,
            terms,
            kinds,
            lambda key: (crossed([tokens[c] for c in key]), slice(None)),
        )
        listed = {name: _as_list(each) for name, each in values.items()}
        cutoff = stream.head.cutoff if stream else version.cutoff
        return Answer(version, contents, list(plan.columns.values()), listed, read, cutoff)


def _as_list(values: Floats) -> list[float | None]:
    listed: list[Any] = values.tolist()
    return [v if v == v else None for v in listed] if math.isnan(sum(listed)) else listed


def lacking_feature(view: str, version: str, feature: str) -> VersionError:
    return VersionError(
        f"the live version, {version}, has no feature '{feature}': it was built before the "
        f"definition changed. Run `feast-encodings build {view} --promote`."
    )
