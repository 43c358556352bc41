"""Reading features from whatever is live: a version, or a stream that is ahead of it."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from feast_encodings.common.arrays import Floats
from feast_encodings.errors import VersionError
from feast_encodings.keys.binning import tokens_by
from feast_encodings.keys.tokens import crossed
from feast_encodings.plan.assembly import assemble
from feast_encodings.serving import fetch
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.fetch import READER_WAITS, Fetch
from feast_encodings.serving.layout import (
    POINTER_ROW,
    Contents,
    OnlineTable,
    Pointer,
)
from feast_encodings.serving.lookup import BucketName, Lookup, layers_of
from feast_encodings.serving.stream import HEAD_ROW, Head, stream_of

Columns: TypeAlias = Callable[[str], Sequence[Any]]


class Answer(NamedTuple):
    pointer: Pointer
    contents: Contents
    columns: list[str]
    values: dict[str, list[float | None]]
    #: For each section read: its key, the rows found, and the row of an unseen category.
    rows: list[tuple[tuple[str, ...], list[bytes], bytes]]
    #: The version's, or a later one if a stream answered.
    cutoff: datetime

    def unseen(self) -> dict[tuple[str, ...], tuple[int, int]]:
        """For each key, how many rows had a category that the version lacks, of how many."""
        return {key: (sum(row is none for row in rows), len(rows)) for key, rows, none in self.rows}


class _Trusted(NamedTuple):
    pointer: Pointer
    lookup: Lookup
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
            stream = trusted.lookup.stream if trusted else None
            failed.append(stream.head.shelf if stream else pointer)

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
        lookup = earlier.lookup if earlier else None
        if (layers := (yield from layers_of(pointer, lookup.layers if lookup else ()))) is None:
            self._trusted = None
            return pointer, None
        head, stream = Head.of(head_row, self._view), None
        if head and head.is_ahead_of(pointer) and head.shelf not in failed:
            stream = yield from stream_of(
                head, layers[0].contents, lookup.stream if lookup else None
            )
        if not (lookup and earlier and earlier.pointer == pointer and lookup.is_at(stream)):
            lookup = Lookup(self._view, layers, stream, self._cache)
        self._trusted = trusted = _Trusted(pointer, lookup, until, flips)
        return pointer, trusted

    def _answer(
        self, trusted: _Trusted, features: Sequence[str], columns: Columns, waits: Sequence[float]
    ) -> Fetch[Answer | None]:
        """None if a bucket is not on its shelf."""
        version, lookup, _, _ = trusted
        contents, stream = lookup.contents, lookup.stream
        if (plan := contents.plan_for(tuple(features))) is None:
            lacking = set(features) - contents.features.keys()
            raise lacking_feature(self._view, version.version, min(lacking))
        bins, kinds = contents.bins, contents.kinds
        tokens = {n: tokens_by(bins, n, columns(c), kinds[n]) for n, c in plan.columns.items()}
        asked = {n: crossed([tokens[name] for name in s.columns]) for n, s in plan.sections}
        if (rows := (yield from lookup.rows(asked, waits))) is None:
            return None
        terms: dict[str, Floats] = {}
        for number, own in rows.items():
            flat, names = np.frombuffer(b"".join(own), "<f8"), lookup.names[number]
            for first, name in enumerate(names):
                terms[name] = flat[first :: len(names)]
        read = [(section.columns, rows[n], lookup.unseen[n]) for n, section in plan.sections]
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
