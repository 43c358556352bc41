"""The rows of a view's online table.

One small *pointer* row names the live version and its shelf. A *shelf* holds a version's
`Contents`, and its values in *buckets* of a few kilobytes. Stores cannot delete a row, so shelves
are reused. Each row starts with a *seal* that says which row of which version it is, so a reader
can tell one that is lost, stale or another's.

A version that stores state has only its changes on its shelf, and the rest on its anchor's.
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from feast_encodings.common.arrays import Floats
from feast_encodings.definitions.clock import EPOCH
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature, terms_of
from feast_encodings.definitions.keys import Bins, Columns
from feast_encodings.errors import VersionError
from feast_encodings.kernel.finisher import Finisher
from feast_encodings.kernel.formulas import Formulas, formulas_of
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import BOUNDARY, TOKEN, category_hash
from feast_encodings.versions.record import NewerFormat, Part, Record, StoredEncoding

POINTER_ROW = "live"
BUCKET_BYTES = 3_000
#: A longer row is cut into parts. MySQL holds 64 kB in a value.
ROW_BYTES = 32_000

_SEAL, _PARTS, _VALUE_BYTES = struct.Struct("<12sHIIH"), struct.Struct("<H"), struct.Struct("<I")
_VALUES_START, _AROUND = _VALUE_BYTES.size, (BOUNDARY, BOUNDARY)


class OnlineTable(Protocol):
    """Bytes by name, in any online store."""

    @property
    def expires(self) -> bool:
        """Whether the store drops rows that are not written again."""

    def read(self, names: Sequence[str]) -> list[bytes | None]: ...

    async def read_async(self, names: Sequence[str]) -> list[bytes | None]: ...

    def write(self, rows: Mapping[str, bytes], at: datetime) -> None: ...


class Place(NamedTuple):
    """Where on a shelf: a section, and one of its buckets."""

    section: int
    buckets: int
    bucket: int


CONTENTS = Place(2**16 - 1, 1, 0)


class Section(Part):
    """The buckets of one value table."""

    columns: tuple[str, ...]
    fallbacks: dict[str, float | None]
    buckets: int

    @cached_property
    def fallback_row(self) -> bytes:
        values = (math.nan if value is None else value for value in self.fallbacks.values())
        return struct.pack(f"<{len(self.fallbacks)}d", *values)


class Plan(NamedTuple):
    """What a read of some features needs."""

    features: list[Feature]
    #: For each of their keys' columns, the one of a request that it is taken from.
    columns: dict[str, str]
    sections: list[tuple[int, Section]]


class Contents(Record):
    """All that a reader needs to know of a version."""

    definition: StoredEncoding
    kinds: dict[str, Kind]
    sections: tuple[Section, ...]
    #: With state: what is not a category's own, by section, and nanoseconds since the anchor.
    shared: tuple[dict[str, float | None], ...] = ()
    elapsed: int = 0

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.definition.features}

    @cached_property
    def bins(self) -> dict[str, Bins]:
        return self.definition.bins

    @cached_property
    def plan_for(self) -> Callable[[tuple[str, ...]], Plan | None]:
        """None if it lacks a feature. Servers ask for the same few again and again."""

        @lru_cache(256)
        def plan(names: tuple[str, ...]) -> Plan | None:
            if not self.features.keys() >= set(names):
                return None
            asked = [self.features[name] for name in names]
            keys = {term.columns for feature in asked for term in feature.terms}
            columns = {
                c: self.definition.column_for(c) for feature in asked for c in feature.columns
            }
            return Plan(
                asked,
                columns,
                [pair for pair in enumerate(self.sections) if pair[1].columns in keys],
            )

        return plan

    def finishers(
        self, shared: Sequence[Mapping[str, float | None]], elapsed: int
    ) -> list[Finisher | None]:
        """For each section that has terms. With nothing shared, the buckets hold values."""
        if not shared:
            return [None] * len(self.sections)
        formulas = self._formulas
        return [
            Finisher(formulas[section.columns], own, elapsed) if section.fallbacks else None
            for section, own in zip(self.sections, shared, strict=True)
        ]

    @cached_property
    def _formulas(self) -> dict[Columns, Formulas]:
        return served_formulas(self.definition)

    @property
    def places(self) -> Iterator[Place]:
        for number, section in enumerate(self.sections):
            yield from (Place(number, section.buckets, n) for n in range(section.buckets))


class Anchored(Part):
    """Where an anchor's state is, and its digest."""

    shelf: int
    content: str

    @property
    def pointer(self) -> "Pointer":
        return Pointer(version="", content=self.content, cutoff=EPOCH, shelf=self.shelf)


class Pointer(Record):
    view: str = ""
    version: str
    content: str = ""
    cutoff: datetime
    shelf: int
    anchor: Anchored | None = None
    #: The ledger and the entry that it was copied from.
    ledger: str = ""
    entry: int = 0
    at: datetime = EPOCH
    #: The ledger's count. A stream from before the last setback is not served.
    setbacks: int = 0

    @classmethod
    def of(cls, row: bytes | None, view: str) -> "Pointer | None":
        """None unless the row is this view's pointer."""
        try:
            pointer = Pointer.parse(row or b"", "the online pointer")
            if pointer.format == 1:
                return FirstPointer.parse(row or b"", "the online pointer")
        except NewerFormat:
            raise
        except VersionError:
            return None
        return pointer if pointer.view == view else None

    @cached_property
    def stamp(self) -> bytes:
        """Equal only where the buckets are."""
        return bytes.fromhex(self.content)[:12]

    def name(self, place: Place, part: int = 0) -> str:
        return f"{self.shelf}/{place.section}/{place.bucket}{f'/{part}' if part else ''}"

    def sealed(self, place: Place, body: bytes) -> Iterator[tuple[str, bytes]]:
        """The rows that hold a body, with their names."""
        starts = range(0, len(body), ROW_BYTES)
        for part, start in enumerate(starts):
            seal = _SEAL.pack(self.stamp, *place, part) + _PARTS.pack(len(starts))
            yield self.name(place, part), seal + body[start : start + ROW_BYTES]

    def opened(self, place: Place, part: int, row: bytes | None) -> tuple[bytes, int] | None:
        """A part of a body, and how many it has. None if the row is not the one asked for."""
        if not row or not row.startswith(_SEAL.pack(self.stamp, *place, part)):
            return None
        return row[_SEAL.size + _PARTS.size :], _PARTS.unpack_from(row, _SEAL.size)[0]


class FirstPointer(Pointer):
    """Of format 1, which has the contents in the pointer, and a fingerprint for a seal."""

    fingerprint: str
    contents: Contents

    @model_validator(mode="before")
    @classmethod
    def _has_its_contents(cls, document: dict[str, Any]) -> dict[str, Any]:
        return {**document, "contents": document}

    @cached_property
    def stamp(self) -> bytes:
        return bytes.fromhex(self.fingerprint)[:8]

    def sealed(self, place: Place, body: bytes) -> Iterator[tuple[str, bytes]]:
        if place != CONTENTS:
            yield self.name(place), self.stamp + body

    def opened(self, place: Place, part: int, row: bytes | None) -> tuple[bytes, int] | None:
        if not row or not row.startswith(self.stamp):
            return None
        body = row[len(self.stamp) :]
        # Its seal names no bucket, but any category in it does.
        _, first, *more = body[_categories_start(body) :].split(BOUNDARY, 2)
        return None if more and category_hash(first) % place.buckets != place.bucket else (body, 1)


def served_formulas(encoding: Encoding) -> dict[Columns, Formulas]:
    return formulas_of(terms_of(encoding.features), encoding.target)


def packed(tokens: pa.Array, matrix: Floats, bounds: Iterable[int]) -> Iterator[bytes]:
    """A bucket for the categories from each bound to the next. Each has a row of the matrix."""
    ended = pc.binary_join_element_wise(tokens, pa.scalar(b"", TOKEN), pa.scalar(BOUNDARY, TOKEN))
    _, offsets, text = (memoryview(each or b"") for each in ended.buffers())
    starts, matrix = offsets.cast("q"), np.ascontiguousarray(matrix, "<f8")
    for first, end in pairwise(bounds):
        values = matrix[first:end].tobytes()
        categories = text[starts[first] : starts[end]] if first < end else b""
        yield b"".join((_VALUE_BYTES.pack(len(values)), values, BOUNDARY, categories))


def unpack(bucket: bytes, category: bytes, row_size: int) -> bytes | None:
    """One category's row, found without decoding the others."""
    start = _categories_start(bucket)
    if (found := bucket.find(category.join(_AROUND), start)) < 0:
        return None
    row = _VALUES_START + bucket.count(BOUNDARY, start, found) * row_size
    return bucket[row : row + row_size]


def unpack_all(bucket: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each category with its row."""
    start = _categories_start(bucket)
    categories = bucket[start:].split(BOUNDARY)[1:-1]
    size = (start - _VALUES_START) // max(len(categories), 1)
    for number, category in enumerate(categories):
        yield category, bucket[(row := _VALUES_START + number * size) : row + size]


def _categories_start(bucket: bytes) -> int:
    start: int = _VALUES_START + _VALUE_BYTES.unpack_from(bucket)[0]
    return start
