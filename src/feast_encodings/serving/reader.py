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
#: By section, each category's row, or None while no shelf has given one.
Found: TypeAlias = dict[int, dict[bytes, bytes | None]]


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


class _Layer(NamedTuple):
    pointer: Pointer
    contents: Contents


class _Trusted(NamedTuple):
    pointer: Pointer
    #: The version's shelf, and its anchor's if it has one.
    layers: list[_Layer]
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
        layers = yield from _layers_of(pointer, earlier.layers if earlier else ())
        head, stream = Head.of(head_row, self._view), None
        if layers and head and head.is_ahead_of(pointer) and head.shelf not in failed:
            stream = yield from stream_of(
                head, layers[0].contents, earlier.stream if earlier else None
            )
        self._trusted = trusted = (
            _Trusted(pointer, layers, stream, until, flips) if layers else None
        )
        return pointer, trusted

    def _answer(
        self, trusted: _Trusted, features: Sequence[str], columns: Columns, waits: Sequence[float]
    ) -> Fetch[Answer | None]:
        """None if a bucket is not on its shelf."""
        version, layers, stream, _, _ = trusted
        if stream:
            layers = [_Layer(stream.shelf.pointer, stream.shelf.contents)]
        contents = layers[0].contents
        if (plan := contents.plan_for(tuple(features))) is None:
            lacking = set(features) - contents.features.keys()
            raise lacking_feature(self._view, version.version, min(lacking))
        bins, kinds = contents.bins, contents.kinds
        tokens = {n: tokens_by(bins, n, columns(c), kinds[n]) for n, c in plan.columns.items()}
        asked = {n: crossed([tokens[name] for name in s.columns]) for n, s in plan.sections}
        found: Found = {
            n: {c: stream.changed(n, c) for c in set(categories)}
            if stream
            else dict.fromkeys(categories)
            for n, categories in asked.items()
        }
        for layer in layers:
            if not (yield from self._fill(found, layer, waits)):
                return None

        terms: dict[str, Floats] = {}
        read, finishers = [], (stream or contents).finishers
        for number, section in plan.sections:
            own, fallback = found[number], section.fallback_row
            read.append((section, [own[category] or fallback for category in asked[number]]))
            rows = np.frombuffer(b"".join(read[-1][1]), "<f8").reshape(-1, len(section.fallbacks))
            if finishers and (finisher := finishers[number]):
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

    def _fill(self, found: Found, layer: _Layer, waits: Sequence[float]) -> Fetch[bool]:
        """Look up the categories that have no row yet. False if a bucket is not on its shelf."""
        pointer, sections = layer.pointer, layer.contents.sections
        # A stamp of format 1 is the same for views that differ only in their ordinal codes.
        stamp = pointer.stamp if pointer.content else pointer.stamp + self._view.encode()
        homes = {
            n: {c: (stamp, n, category_hash(c) % count) for c, row in rows.items() if not row}
            for n, rows in found.items()
            if (count := sections[n].buckets)
        }
        needed = {home for each in homes.values() for home in each.values()}
        buckets = self._cache.get(needed)
        if missing := needed - buckets.keys():
            places = [Place(n, sections[n].buckets, bucket) for _, n, bucket in missing]
            if (bodies := (yield from fetch.bodies(pointer, places, waits))) is None:
                return False
            fetched = {(stamp, place.section, place.bucket): body for place, body in bodies.items()}
            self._cache.put(fetched)
            buckets |= fetched
        for number, each in homes.items():
            size = len(sections[number].fallback_row)
            found[number] |= {c: unpack(buckets[home], c, size) for c, home in each.items()}
        return True


def _layers_of(pointer: Pointer, earlier: Sequence[_Layer]) -> Fetch[list[_Layer] | None]:
    known = {each.pointer.content: each.contents for each in earlier if each.pointer.content}
    layers = []
    for each in [pointer, pointer.anchor.pointer] if pointer.anchor else [pointer]:
        contents = known.get(each.content) or (yield from fetch.contents_of(each, READER_WAITS))
        if contents is None:
            return None
        layers.append(_Layer(each, contents))
    return layers


def _as_list(values: Floats) -> list[float | None]:
    listed: list[Any] = values.tolist()
    return [v if v == v else None for v in listed] if math.isnan(sum(listed)) else listed


def lacking_feature(view: str, version: str, feature: str) -> VersionError:
    return VersionError(
        f"the live version, {version}, has no feature '{feature}': it was built before the "
        f"definition changed. Run `feast-encodings build {view} --promote`."
    )
