"""Parquet tables, stored by checksum."""

import hashlib
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from feast_encodings.common.arrays import contiguous
from feast_encodings.errors import VersionError
from feast_encodings.labels.labels import TIME
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.manifest import StoredTable

# Parquet hashes a dictionary again to write it and to read it. A large one goes in the first rows
# of a column of its own, and its key's column holds the positions.
_LARGE, _VALUES = 100_000, "__values:"


@dataclass(frozen=True)
class Tables:
    folder: Folder

    def put(self, table: pa.Table) -> StoredTable:
        return self.put_bytes(parquet(table), table.num_rows)

    def put_bytes(self, content: memoryview, rows: int, sha256: str | None = None) -> StoredTable:
        stored = StoredTable(sha256=sha256 or checksum(content), rows=rows)
        if checksum(self.folder.read(_name(stored)) or b"") != stored.sha256:
            self.folder.replace(_name(stored), content)
        return stored

    def get(self, stored: StoredTable) -> pa.Table:
        return _with_dictionaries(pq.ParquetFile(pa.BufferReader(self.content(stored))).read())

    def schema(self, stored: StoredTable) -> pa.Schema:
        return pq.read_schema(pa.BufferReader(self.content(stored)))

    def content(self, stored: StoredTable) -> bytes:
        content = self.folder.read(_name(stored))
        if content is None or checksum(content) != stored.sha256:
            raise VersionError(
                f"{self.folder.locate(_name(stored))} is "
                f"{'missing' if content is None else 'damaged: its checksum differs'}. Restore it "
                "from a backup, or delete it and build the version again from the same data."
            )
        return content

    def has(self, stored: StoredTable) -> bool:
        return self.folder.has(_name(stored))

    def checksums(self) -> set[str]:
        return {name.removesuffix(".parquet") for name in self.folder.names()}


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _name(stored: StoredTable) -> str:
    return f"{stored.sha256}.parquet"


def parquet(table: pa.Table) -> memoryview:
    """One row group that keeps the dictionaries, so that a reader gets codes and not strings."""
    plain = {TIME}
    for number, name in enumerate(table.column_names):
        column = contiguous(table[name])
        if pa.types.is_dictionary(column.type) and _LARGE < len(column.dictionary) <= len(column):
            values = column.dictionary
            padded = pa.chunked_array([values, pa.nulls(len(column) - len(values), values.type)])
            table = table.set_column(number, name, column.indices).append_column(
                _VALUES + name, padded
            )
            plain.add(name)
    sink, integers = (
        pa.BufferOutputStream(),
        [f.name for f in table.schema if pa.types.is_integer(f.type)],
    )
    pq.write_table(
        table,
        sink,
        row_group_size=max(table.num_rows, 1),
        use_dictionary=[f.name for f in table.schema if pa.types.is_dictionary(f.type)],
        dictionary_pagesize_limit=1 << 30,
        column_encoding={name: "DELTA_BINARY_PACKED" for name in integers if name not in plain},
        compression={name: "none" if name in plain else "lz4" for name in table.column_names},
        write_statistics=False,
        write_batch_size=1 << 16,
    )
    return memoryview(sink.getvalue()).cast("B")


def _with_dictionaries(table: pa.Table) -> pa.Table:
    for stored in (name for name in table.column_names if name.startswith(_VALUES)):
        name, values = stored.removeprefix(_VALUES), contiguous(table[stored])
        values = values.slice(0, len(values) - values.null_count)
        column = pa.DictionaryArray.from_arrays(contiguous(table[name]), values, safe=False)
        table = table.set_column(table.column_names.index(name), name, column).drop_columns(stored)
    return table
