"""A table in a temporary file, so that a follower's memory does not grow with its labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from feast_encodings.common import scratch
from feast_encodings.common.database import connect

#: Counts the labels in the order in which they were added.
ROW = "__row"
#: How many labels a follower works on at once.
LABELS_AT_ONCE = 500_000
_MEMORY = 128 << 20


class LabelFile:
    """In SQL it is `labels`. Other tables are passed by name."""

    def __init__(self, schema: pa.Schema) -> None:
        self._folder, self.rows = scratch.folder(), 0
        self._connection = connect(_MEMORY, Path(self._folder.name) / "file.duckdb", threads=1)
        empty = schema.append(pa.field(ROW, pa.int64())).empty_table()
        with self._cursor({"t": empty}) as cursor:
            cursor.execute("CREATE TABLE labels AS FROM t")

    def add(self, table: pa.Table) -> None:
        table = table.append_column(ROW, pa.arange(self.rows, self.rows + len(table)))
        with self._cursor({"t": table}) as cursor:
            cursor.execute("INSERT INTO labels BY NAME FROM t")
        self.rows += len(table)

    def query(self, sql: str, **tables: pa.Table) -> pa.Table:
        with self._cursor(tables) as cursor:
            return cursor.sql(sql).to_arrow_table().combine_chunks()

    def batches(self, sql: str, **tables: pa.Table) -> Iterator[pa.Table]:
        """The first is empty."""
        with self._cursor(tables) as cursor:
            reader = cursor.sql(sql).to_arrow_reader(LABELS_AT_ONCE)
            yield reader.schema.empty_table()
            yield from map(pa.table, reader)

    @contextmanager
    def _cursor(self, tables: dict[str, pa.Table]) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._connection.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            yield cursor
