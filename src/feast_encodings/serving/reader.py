"""Looking categories up in the live version."""

import struct
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from feast_encodings.engine.kinds import NO_MATCH, Kind
from feast_encodings.errors import RequestError, VersionError
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.layout import (
    POINTER_ROW,
    OnlineTable,
    Pointer,
    category_hash,
    cross,
    token,
    unpack,
)

BucketName: TypeAlias = tuple[bytes, int, int]
Columns: TypeAlias = Callable[[str], Sequence[Any]]
_NO_CATEGORY = b"\xfc"


@dataclass(frozen=True)
class Answer:
    pointer: Pointer
    columns: list[str]
    values: dict[str, list[float | None]]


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
        wanted, stamp = set(features), pointer.stamp
        tokens: dict[str, list[bytes]] = {}
        requests = []
        for number, section in enumerate(pointer.sections):
            if wanted.isdisjoint(section.fallbacks):
                continue
            for name in section.columns:
                if name not in tokens:
                    tokens[name] = _tokens(name, columns(name), pointer.kinds[name])
            first, *others = (tokens[name] for name in section.columns)
            categories = list(map(cross, zip(first, *others, strict=True))) if others else first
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

        values: dict[str, list[float | None]] = {}
        for section, categories, homes in requests:
            layout = struct.Struct(f"<{len(section.fallbacks)}d")
            fallback = tuple(section.fallbacks.values())
            found = {c: unpack(buckets[home], c, layout) or fallback for c, home in homes.items()}
            rows = [found[category] for category in categories]
            for i, name in enumerate(section.fallbacks):
                if name in wanted:
                    values[name] = [v if (v := row[i]) == v else None for row in rows]
        if lacking := wanted - values.keys():
            raise lacking_feature(self._view, pointer.version, min(lacking))
        return Answer(pointer, list(tokens), values)


def lacking_feature(view: str, version: str, feature: str) -> VersionError:
    return VersionError(
        f"the live version, {version}, has no feature '{feature}': it was built before the "
        f"definition changed. Run `feast-encodings build {view} --promote`."
    )


def _tokens(name: str, values: Sequence[Any], kind: Kind) -> list[bytes]:
    try:
        return [_NO_CATEGORY if c is NO_MATCH else token(c) for c in map(kind.canonical, values)]
    except RequestError as error:
        raise RequestError(f"in column '{name}', {error}") from None
