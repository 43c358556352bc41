"""The rows of a view's online table.

One *pointer* row names the live version, its shelf and its fallbacks. A *shelf* holds a version's
values in *buckets* of a few kilobytes. Stores cannot delete a row, so shelves are reused, and
each bucket starts with its version's stamp: a reader can tell a lost or replaced one.
"""

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from functools import cached_property
from typing import Any, Protocol

from feast_encodings.engine.kinds import Kind
from feast_encodings.versions.manifest import Version
from feast_encodings.versions.record import Part, Record

POINTER_ROW = "live"
BUCKET_BYTES = 3_000

# UTF-8 never uses these bytes, so no text can pass for a null or for two categories.
_BOUNDARY, _CROSS, _NULL = b"\xff", b"\xfe", b"\xfd"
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


class Pointer(Record):
    """All that a reader needs to know of the live version."""

    version: str
    fingerprint: str
    cutoff: datetime
    shelf: int
    kinds: dict[str, Kind]
    sections: tuple[Section, ...]

    @classmethod
    def to(cls, version: Version, shelf: int) -> "Pointer":
        sections = [
            Section(
                columns=values.columns,
                fallbacks=values.fallbacks,
                buckets=values.rows * (16 + 8 * len(values.fallbacks)) // BUCKET_BYTES + 1,
            )
            for values in version.values
        ]
        return cls(
            version=version.id,
            fingerprint=version.fingerprint,
            cutoff=version.cutoff,
            shelf=shelf,
            kinds=version.kinds,
            sections=tuple(sections),
        )

    @cached_property
    def stamp(self) -> bytes:
        return bytes.fromhex(self.fingerprint)[:8]

    def row_name(self, section: int, bucket: int) -> str:
        return f"{self.shelf}/{section}/{bucket}"


def token(canonical: Any) -> bytes:
    """The bytes that stand for a value in the canonical form of its kind."""
    if canonical is None:
        return _NULL
    if isinstance(canonical, bytes):
        canonical = canonical.hex()
    text = canonical.isoformat() if isinstance(canonical, date) else str(canonical)
    return text.encode("utf-8", "backslashreplace")


def cross(tokens: Iterable[bytes]) -> bytes:
    return _CROSS.join(tokens)


#: A category's bucket is this, modulo the number of buckets.
category_hash = zlib.crc32


def pack(stamp: bytes, categories: Sequence[bytes], values: bytes) -> bytes:
    """A bucket. `values` is a row of little-endian doubles for each category."""
    header = _HEADER.pack(stamp, len(values))
    return b"".join((header, values, _BOUNDARY.join((b"", *categories, b""))))


def unpack(bucket: bytes, category: bytes, row: struct.Struct) -> tuple[float, ...] | None:
    """One category's values, found without decoding the others."""
    start = _HEADER.size + _HEADER.unpack_from(bucket)[1]
    found = bucket.find(_BOUNDARY + category + _BOUNDARY, start)
    if found < 0:
        return None
    return row.unpack_from(bucket, _HEADER.size + bucket.count(_BOUNDARY, start, found) * row.size)
