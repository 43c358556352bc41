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
        content = _parquet(table)
        stored = StoredTable(sha256=hashlib.sha256(content).hexdigest(), rows=table.num_rows)
        if self.folder.read(_name(stored)) != content:
            self.folder.replace(_name(stored), content)
        return stored

    def get(self, stored: StoredTable) -> pa.Table:
        content = self.folder.read(_name(stored))
        if content is None or hashlib.sha256(content).hexdigest() != stored.sha256:
            raise VersionError(
                f"{self.folder.locate(_name(stored))} is "
                f"{'missing' if content is None else 'damaged: its checksum differs'}. "
                "Restore it from a backup, or build the version again from the same data."
            )
        return pq.ParquetFile(pa.BufferReader(content)).read()


def _name(stored: StoredTable) -> str:
    return f"{stored.sha256}.parquet"


def _parquet(table: pa.Table) -> bytes:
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
