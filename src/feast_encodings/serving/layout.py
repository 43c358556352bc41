"""The rows of a view's online table.

One *pointer* row names the live version, its shelf and its fallbacks. A *shelf* holds a version's
values in *buckets* of a few kilobytes. Stores cannot delete a row, so shelves are reused, and
each bucket starts with its version's stamp: a reader can tell a lost or replaced one.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Protocol

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.tokens import BOUNDARY
from feast_encodings.versions.manifest import StoredValues, Version
from feast_encodings.versions.record import Part, Record

POINTER_ROW = "live"
BUCKET_BYTES = 3_000

_HEADER = struct.Struct("<8sI")


class OnlineTable(Protocol):
    """Bytes by name, in any online store."""

    def read(self, names: Sequence[str]) -> list[bytes | None]: ...

    async def read_async(self, names: Sequence[str]) -> list[bytes | None]: ...

    def write(self, rows: Mapping[str, bytes], at: datetime) -> None: ...


class Section(Part):
    """The buckets of one value table."""

    columns: tuple[str, ...]
    fallbacks: dict[str, float | None]
    buckets: int

    @cached_property
    def fallback_row(self) -> bytes:
        values = (math.nan if value is None else value for value in self.fallbacks.values())
        return struct.pack(f"<{len(self.fallbacks)}d", *values)


class Pointer(Record):
    """All that a reader needs to know of the live version."""

    version: str
    fingerprint: str
    cutoff: datetime
    shelf: int
    definition: Encoding
    kinds: dict[str, Kind]
    sections: tuple[Section, ...]

    @classmethod
    def to(cls, version: Version, shelf: int) -> "Pointer":
        sections = [
            Section(
                columns=values.columns,
                fallbacks=_served(values),
                buckets=_buckets(values),
            )
            for values in version.values
        ]
        return cls(
            version=version.id,
            fingerprint=version.fingerprint,
            cutoff=version.cutoff,
            shelf=shelf,
            definition=version.definition,
            kinds=version.kinds,
            sections=tuple(sections),
        )

    @cached_property
    def stamp(self) -> bytes:
        return bytes.fromhex(self.fingerprint)[:8]

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.definition.features}

    def row_name(self, section: int, bucket: int) -> str:
        return f"{self.shelf}/{section}/{bucket}"


def _buckets(values: StoredValues) -> int:
    """A multiple of the number of files, so that each file fills its own buckets."""
    size, files = values.rows * (16 + 8 * len(_served(values))), len(values.files)
    return (size // (BUCKET_BYTES * files) + 1) * files if _served(values) else 0


def _served(values: StoredValues) -> dict[str, float | None]:
    return {name: value for name, value in values.fallbacks.items() if not name.startswith(":")}


def pack(stamp: bytes, categories: Sequence[bytes], values: bytes) -> bytes:
    """A bucket. `values` is a row of little-endian doubles for each category."""
    header = _HEADER.pack(stamp, len(values))
    return b"".join((header, values, BOUNDARY.join((b"", *categories, b""))))


def unpack(bucket: bytes, category: bytes, row_size: int) -> bytes | None:
    """One category's row, found without decoding the others."""
    start = _HEADER.size + _HEADER.unpack_from(bucket)[1]
    found = bucket.find(BOUNDARY + category + BOUNDARY, start)
    if found < 0:
        return None
    row = _HEADER.size + bucket.count(BOUNDARY, start, found) * row_size
    return bucket[row : row + row_size]
