"""A follower's labels, in a temporary file, so that its memory does not grow with them."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from feast_encodings.common import scratch
from feast_encodings.common.arrays import Ints
from feast_encodings.common.database import connect
from feast_encodings.labels.labels import TIME

#: Counts the labels in the order in which they were added.
ROW = "__row"
_MEMORY = 128 << 20


class LabelFile:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._folder = schema.append(pa.field(ROW, pa.int64())), scratch.folder()
        self._connection = connect(_MEMORY, Path(self._folder.name) / "file.duckdb", threads=1)
        #: SQL gets none of the user's names.
        self._names = {name: f"c{number}" for number, name in enumerate(self._schema.names)}
        self._run("CREATE TABLE labels AS FROM t", t=self._renamed(self._schema.empty_table()))
        self.rows = 0

    def add(self, table: pa.Table) -> None:
        table = table.append_column(ROW, pa.arange(self.rows, self.rows + len(table)))
        self._run("INSERT INTO labels FROM t", t=self._renamed(table))
        self.rows += len(table)

    def between(self, rows: range, start: int, end: int) -> pa.Table:
        """Those of these rows whose time is from `start`, and before `end`."""
        row, time = self._names[ROW], self._names[TIME]
        in_rows = f"{row} >= {rows.start} AND {row} < {rows.stop}"
        return self._where(f"{in_rows} AND {time} >= {start} AND {time} < {end}")

    def first_time(self, start: int) -> int | None:
        time = self._names[TIME]
        found = self._run(f"SELECT min({time}) FROM labels WHERE {time} >= {start}")
        first: int | None = found[0][0].as_py()
        return first

    def having(self, values: Mapping[str, pa.Array | Ints], end: int) -> pa.Table:
        """Those from before `end` that have one of these values in one of these columns."""
        tables = {f"of_{self._names[name]}": pa.table({"v": each}) for name, each in values.items()}
        tests = (f"{self._names[name]} IN (FROM of_{self._names[name]})" for name in values)
        return self._where(f"{self._names[TIME]} < {end} AND ({' OR '.join(tests)})", **tables)

    def _where(self, condition: str, **tables: pa.Table) -> pa.Table:
        found = self._run(f"FROM labels WHERE {condition}", **tables)
        return found.rename_columns(self._schema.names).cast(self._schema).combine_chunks()

    def _renamed(self, table: pa.Table) -> pa.Table:
        return table.select(list(self._names)).rename_columns(list(self._names.values()))

    def _run(self, sql: str, **tables: pa.Table) -> pa.Table:
        with self._connection.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            return cursor.execute(sql).to_arrow_table()
