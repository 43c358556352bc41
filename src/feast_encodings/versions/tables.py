"""Parquet tables, stored by checksum."""

import hashlib
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from feast_encodings.errors import VersionError
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.manifest import StoredTable


@dataclass(frozen=True)
class Tables:
    folder: Folder

    def put(self, table: pa.Table) -> StoredTable:
        return self.put_bytes(parquet(table), table.num_rows)

    def put_bytes(self, content: bytes, rows: int) -> StoredTable:
        stored = StoredTable(sha256=checksum(content), rows=rows)
        if self.folder.read(_name(stored)) != content:
            self.folder.replace(_name(stored), content)
        return stored

    def get(self, stored: StoredTable) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.content(stored))).read()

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

    def checksums(self) -> set[str]:
        return {name.removesuffix(".parquet") for name in self.folder.names()}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _name(stored: StoredTable) -> str:
    return f"{stored.sha256}.parquet"


def parquet(table: pa.Table) -> bytes:
    # One row group that keeps the dictionaries, so that a reader gets codes and not strings.
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=max(table.num_rows, 1),
        use_dictionary=[f.name for f in table.schema if pa.types.is_dictionary(f.type)],
        dictionary_pagesize_limit=1 << 30,
        column_encoding={
            f.name: "DELTA_BINARY_PACKED" for f in table.schema if pa.types.is_integer(f.type)
        },
        write_statistics=False,
    )
    content: bytes = sink.getvalue().to_pybytes()
    return content
