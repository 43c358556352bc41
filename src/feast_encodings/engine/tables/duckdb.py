"""DuckDB as a backend. Beyond its memory limit it spills to disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from feast_encodings.engine.database import connect, explained
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.sql import Dialect
from feast_encodings.engine.tables.backend import Backend, Result

_ROWS_IN_BATCH = 1 << 20


class DuckDB(Backend):
    dialect = Dialect()

    def __init__(self, memory_limit: int | None) -> None:
        # Arrow's batches and Python need room too, and DuckDB overshoots its limit a little.
        self._connection = connect(memory_limit and memory_limit * 3 // 4)
        self._connection.execute("SET GLOBAL preserve_insertion_order = false")

    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        return [task() for task in tasks] if heavy else in_parallel(lambda task: task(), tasks)

    def load(self, feeds: Sequence[Callable[[], Iterable[pa.Table]]], schema: pa.Schema) -> str:
        name = self.new_name()
        with self._cursor(f"load {name}") as cursor:
            cursor.from_arrow(schema.empty_table()).create(name)
            for table in _regrouped(table for feed in feeds for table in feed()):
                cursor.from_arrow(pa.Table.from_batches(table.to_batches(1 << 17))).insert_into(
                    name
                )
        return name

    def table(self, sql: str) -> str:
        name = self.new_name()
        with self._cursor(sql) as cursor:
            cursor.execute(f"CREATE TABLE {name} AS {sql}")
        return name

    def map(self, sql: str, function: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> str:
        return self.load([lambda: map(function, self.stream(sql))], schema)

    def each_part(
        self, table: str, parts: int, function: Callable[[pa.Table], Result]
    ) -> dict[int, Result]:
        found = (self.collect(f"SELECT * FROM {table} WHERE part = {n}") for n in range(parts))
        return {part: function(rows) for part, rows in enumerate(found) if rows.num_rows}

    def latest(
        self, readers: str, slot: str, state: str, columns: Sequence[str], slots: tuple[int, int]
    ) -> str:
        return f"""
            SELECT readers.*, {", ".join(f"state.{column}" for column in columns)}
            FROM ({readers}) AS readers ASOF LEFT JOIN {state} AS state
            ON readers.code = state.code AND {slot} >= state.slot"""

    def collect(self, sql: str) -> pa.Table:
        with self._cursor(sql) as cursor:
            return cursor.execute(sql).to_arrow_table()

    def stream(self, sql: str) -> Iterator[pa.Table]:
        with self._cursor(sql) as cursor:
            for batch in cursor.execute(sql).to_arrow_reader(_ROWS_IN_BATCH):
                yield pa.Table.from_batches([batch])

    def drop(self, *tables: str) -> None:
        with self._cursor("drop") as cursor:
            for table in tables:
                cursor.execute(f"DROP TABLE {table}")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _cursor(self, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
        with explained(sql), self._connection.cursor() as cursor:
            yield cursor


def _regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables together, as each insert has a fixed cost."""
    held: list[pa.Table] = []
    for table in tables:
        held += [table] if table.num_rows else []
        if sum(map(len, held)) >= _ROWS_IN_BATCH:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)
