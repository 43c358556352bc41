"""Looking categories up in the live version."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from feast_encodings.engine.arrays import Floats
from feast_encodings.engine.assembly import assemble
from feast_encodings.engine.tokens import category_hash, crossed, tokens_of
from feast_encodings.errors import VersionError
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.layout import (
    POINTER_ROW,
    OnlineTable,
    Pointer,
    Section,
    unpack,
)

BucketName: TypeAlias = tuple[bytes, int, int]
Columns: TypeAlias = Callable[[str], Sequence[Any]]


@dataclass(frozen=True)
class Answer:
    pointer: Pointer
    columns: list[str]
    values: dict[str, list[float | None]]
    #: For each section read, the bytes found for each row.
    rows: list[tuple[Section, list[bytes]]]

    def unseen(self) -> dict[tuple[str, ...], tuple[int, int]]:
        """For each key, how many rows had a category that the version lacks, of how many."""
        return {
            s.columns: (sum(row is s.fallback_row for row in rows), len(rows))
            for s, rows in self.rows
        }


#: Yields the names of rows and is sent their contents, so one lookup serves sync and async reads.
Lookup: TypeAlias = Generator[list[str], list[bytes | None], Answer]


class Reader:
    """Reads one view. A pointer is trusted for `refresh` seconds, or until this process flips."""

    flips: ClassVar[int] = 0

    def __init__(
        self, view: str, table: OnlineTable, cache: BucketCache[BucketName], refresh: float
    ) -> None:
        self._view, self._table, self._cache, self._refresh = view, table, cache, refresh
        self._trusted: tuple[Pointer, float, int] | None = None

    def read(self, features: Sequence[str], columns: Columns) -> Answer:
        lookup = self._lookup(features, columns)
        try:
            names = next(lookup)
            while True:
                names = lookup.send(self._table.read(names))
        except StopIteration as done:
            answer: Answer = done.value
            return answer

    async def read_async(self, features: Sequence[str], columns: Columns) -> Answer:
        lookup = self._lookup(features, columns)
        try:
            names = next(lookup)
            while True:
                names = lookup.send(await self._table.read_async(names))
        except StopIteration as done:
            answer: Answer = done.value
            return answer

    def _lookup(self, features: Sequence[str], columns: Columns) -> Lookup:
        pointer, trusted = None, self._trusted
        if trusted and time.monotonic() < trusted[1] and trusted[2] == Reader.flips:
            pointer = trusted[0]
        failed = None
        while True:
            if pointer is None:
                pointer = yield from self._fetch_pointer()
            if pointer == failed:
                raise VersionError(
                    f"the online store has lost rows of version {pointer.version}. Run "
                    "`feast materialize-incremental` to restore them."
                )
            if answer := (yield from self._answer(pointer, features, columns)):
                return answer
            # The shelf may have been reused since the pointer was read.
            failed, pointer = pointer, None

    def _fetch_pointer(self) -> Generator[list[str], list[bytes | None], Pointer]:
        expiry, flips = time.monotonic() + self._refresh, Reader.flips
        (content,) = yield [POINTER_ROW]
        if not content:
            self._trusted = None
            raise VersionError(
                "no version is online. Run `feast materialize-incremental`, or "
                f"`feast-encodings build {self._view} --promote`."
            )
        pointer = Pointer.parse(content, "the online pointer")
        self._trusted = pointer, expiry, flips
        return pointer

    def _answer(
        self, pointer: Pointer, features: Sequence[str], columns: Columns
    ) -> Generator[list[str], list[bytes | None], Answer | None]:
        """None if a bucket is not on the pointer's shelf."""
        if lacking := set(features) - pointer.features.keys():
            raise lacking_feature(self._view, pointer.version, min(lacking))
        asked, stamp = [pointer.features[name] for name in features], pointer.stamp
        wanted = {term.name for feature in asked for term in feature.terms}
        names = dict.fromkeys(name for feature in asked for name in feature.columns)
        tokens = {name: tokens_of(name, columns(name), pointer.kinds[name]) for name in names}
        requests = []
        for number, section in enumerate(pointer.sections):
            if not wanted.isdisjoint(section.fallbacks):
                categories = crossed([tokens[name] for name in section.columns])
                homes = {
                    c: (stamp, number, category_hash(c) % section.buckets) for c in set(categories)
                }
                requests.append((section, categories, homes))

        needed = {home for _, _, homes in requests for home in homes.values()}
        buckets = self._cache.get(needed)
        if missing := list(needed - buckets.keys()):
            contents = yield [pointer.row_name(number, bucket) for _, number, bucket in missing]
            fetched = {
                home: content
                for home, content in zip(missing, contents, strict=True)
                if content and content.startswith(stamp)
            }
            if len(fetched) < len(missing):
                return None
            self._cache.put(fetched)
            buckets |= fetched

        terms: dict[str, Floats] = {}
        read = []
        for section, categories, homes in requests:
            fallback = section.fallback_row
            found = {
                c: unpack(buckets[home], c, len(fallback)) or fallback for c, home in homes.items()
            }
            read.append((section, [found[category] for category in categories]))
            rows = np.frombuffer(b"".join(read[-1][1]), "<f8")
            terms.update(
                zip(section.fallbacks, rows.reshape(-1, len(section.fallbacks)).T, strict=True)
            )
        values = assemble(
            asked,
            terms,
            pointer.kinds,
            lambda key: (crossed([tokens[c] for c in key]), slice(None)),
        )
        return Answer(
            pointer, list(tokens), {name: _as_list(v) for name, v in values.items()}, read
        )


def _as_list(values: Floats) -> list[float | None]:
    listed: list[Any] = values.tolist()
    return [v if v == v else None for v in listed] if math.isnan(sum(listed)) else listed


def lacking_feature(view: str, version: str, feature: str) -> VersionError:
    return VersionError(
        f"the live version, {version}, has no feature '{feature}': it was built before the "
        f"definition changed. Run `feast-encodings build {view} --promote`."
    )
