"""The rows that were pushed to a view: a log of numbered entries, and segments that replace them.

Only one writer can create entry n + 1, and it dates it after entry n. So once an entry is dated at
a cutoff, no push can arrive before that cutoff any more. That is how a cutoff is *sealed*.
"""

import re
import struct
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feast_encodings.errors import StorageError
from feast_encodings.execute.executor import packed, unpacked
from feast_encodings.labels.labels import ARRIVED
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.numbered import Numbered
from feast_encodings.versions.tables import parquet

#: Seconds for which an entry stays. Its number must not be free while a slow writer may try it.
KEPT_FOR = 30.0
_ROWS_IN_SEGMENT = 2_000_000
_HEADER, _ENTRY = struct.Struct("<q16s"), "__entry"

#: The first and the last of some entries.
Range = tuple[int, int]


@dataclass(frozen=True)
class PushLog:
    folder: Folder

    def append(self, rows: pa.Table) -> None:
        body = packed(rows.replace_schema_metadata()).to_pybytes()
        while True:
            started, (number, date) = time.time(), self._last()
            if self._create(number + 1, max(time.time_ns(), date + 1), body):
                break
        if time.time() - started > KEPT_FOR / 2:
            raise StorageError("the push took so long that it may have been lost. Push it again.")

    def seal(self, cutoff: int) -> int:
        """Gives the number of an entry after which nothing arrives before the cutoff."""
        while True:
            number, date = self._last()
            if date >= cutoff:
                return number
            self._create(number + 1, cutoff, b"")

    def ranges(self) -> list[Range]:
        """Every entry so far: a range for each segment, and one for the rest."""
        last, found = self._last()[0], []
        covered = 0
        for _, end in self._segments():
            if end > covered:
                found.append((covered + 1, covered := end))
        return found + [(covered + 1, last)] * (last > covered)

    def batches(self, first: int, last: int) -> Iterator[pa.Table]:
        """The rows of these entries, with ARRIVED, wherever they are by now. No batch is empty."""
        held, size = [], 0
        for table in filter(len, self._tables(first, last)):
            held.append(table)
            if (size := size + len(table)) >= _ROWS_IN_SEGMENT:
                yield pa.concat_tables(held, promote_options="permissive")
                held, size = [], 0
        if held:
            yield pa.concat_tables(held, promote_options="permissive")

    def compact(self) -> None:
        """Move the old entries into a segment, with any earlier segments that are not larger."""
        numbers, old = self._entries.numbers(), 0
        for number in numbers[:-1]:
            if (content := self._entries.read(number)) is not None:
                if _HEADER.unpack_from(content)[0] > (time.time() - KEPT_FOR) * 1e9:
                    break
                old = number
        if not old:
            return
        segments = self._segments()
        first = max((end for _, end in segments), default=0) + 1
        tables = list(self._tables(first, old))
        for start, end in reversed(segments) if first <= old else ():
            size, own = sum(map(len, tables)), end - start + 1
            if own > 2 * (old - first + 1) or size > _ROWS_IN_SEGMENT:
                break
            if start < first:
                tables, first = [*self._tables(start, first - 1), *tables], start
        if first <= old:
            none = pa.table({_ENTRY: pa.nulls(0, pa.int64())})
            rows = pa.concat_tables([none, *tables], promote_options="permissive")
            self._folder_of_segments.replace(_name((first, old)), parquet(rows))
            inside = (s for s in segments if first <= s[0] and s[1] <= old and s != (first, old))
            self._folder_of_segments.remove(map(_name, inside))
        self._entries.mark(numbers[-1])
        self._entries.folder.remove(self._entries.name(n) for n in numbers if n <= old)

    def _tables(self, first: int, last: int) -> Iterator[pa.Table]:
        misses = 0
        while first <= last:
            if (content := self._entries.read(first)) is not None:
                if body := content[_HEADER.size :]:
                    rows, date = unpacked(body), _HEADER.unpack_from(content)[0]
                    rows = rows.append_column(ARRIVED, pa.repeat(date, len(rows)))
                    yield rows.append_column(_ENTRY, pa.repeat(first, len(rows)))
                first += 1
                continue
            holding = next((s for s in self._segments() if s[0] <= first <= s[1]), None)
            if holding and (content := self._folder_of_segments.read(_name(holding))):
                rows, entry = pq.read_table(pa.BufferReader(content)), pc.field(_ENTRY)
                yield rows.filter((entry >= first) & (entry <= last))
                first = holding[1] + 1
            elif (misses := misses + 1) > 10:  # a compaction may have moved it a few times
                raise StorageError(
                    f"{self.folder.path} has lost push number {first}. Restore it from a backup."
                )

    def _last(self) -> tuple[int, int]:
        """The last entry's number and date."""
        found = self._entries.last()
        return (found[0], _HEADER.unpack_from(found[1])[0]) if found else (0, 0)

    def _create(self, number: int, date: int, body: bytes) -> bool:
        return self._entries.create(number, _HEADER.pack(date, uuid.uuid4().bytes) + body)

    def _segments(self) -> list[Range]:
        """In order. Those of two compactions that ran side by side may overlap."""
        found = (re.fullmatch(r"(\d+)-(\d+)\.parquet", n) for n in self._folder_of_segments.names())
        return sorted(((int(m[1]), int(m[2])) for m in found if m), key=lambda s: (s[0], -s[1]))

    @property
    def _entries(self) -> Numbered:
        return Numbered(self.folder / "entries", "{:012d}.entry")

    @property
    def _folder_of_segments(self) -> Folder:
        return self.folder / "segments"


def _name(segment: Range) -> str:
    return f"{segment[0]:012d}-{segment[1]:012d}.parquet"
