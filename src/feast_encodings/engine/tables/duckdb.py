"""DuckDB as a backend. Its tables are temporary Parquet files, so memory is all for queries."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from feast_encodings.engine import machine, scratch
from feast_encodings.engine.database import connect, explained
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.sql import Dialect
from feast_encodings.engine.tables.backend import Backend, Item, Result

BYTES_FOR_ROW = 450
_ROWS_IN_BATCH = 1 << 20
_PARQUET = "FORMAT parquet, COMPRESSION lz4, DICTIONARY_SIZE_LIMIT 1, WRITE_BLOOM_FILTER false"


class DuckDB(Backend):
    """A query that adds floats up has one thread, so that its sums repeat; shards of categories
    run side by side."""

    dialect = Dialect()

    def __init__(self, memory_limit: int) -> None:
        # Arrow's batches and Python need room too, and each thread needs some that cannot spill.
        self._threads = max(min(machine.cores(), memory_limit // 500_000_000), 1)
        self._connection = connect(memory_limit * 3 // 4, threads=1)
        self._memory = memory_limit
        self._scratch = scratch.folder()

    def shard_count(self, *tables: str) -> int:
        # DuckDB spills, but a large grouping by text can still need more than its limit at once.
        rows: int = max(self.collect(f"SELECT count(*) FROM {t}")[0][0].as_py() for t in tables)
        return rows * self._threads // max(self._memory // BYTES_FOR_ROW, 1) + 1

    def side_by_side(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(work, items))

    def sums_are_done(self) -> None:
        self._connection.execute(
            f"SET threads = {self._threads}; SET GLOBAL preserve_insertion_order = false"
        )

    def shards(self, sql: str, count: int) -> list[str]:
        if count == 1:
            return super().shards(sql, count)
        name = self.new_name()
        split = f"SELECT *, hash(code) % {count} AS shard FROM ({sql})"
        with self._cursor(sql) as cursor:
            cursor.execute(
                f"COPY ({split}) TO ? ({_PARQUET}, PARTITION_BY shard)", [self._file(name)]
            )
            for shard in range(count):
                files = f"{glob.escape(self._file(name))}/shard={shard}/*"
                rows = (
                    cursor.read_parquet(files, hive_partitioning=False)
                    if glob.glob(files)
                    else cursor.sql(sql).limit(0)
                )
                rows.create_view(f"{name}_{shard}")
        return [f"{name}_{shard}" for shard in range(count)]

    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        return [task() for task in tasks] if heavy else in_parallel(lambda task: task(), tasks)

    def load(self, feeds: Sequence[Callable[[], Iterable[pa.Table]]], schema: pa.Schema) -> str:
        name = self.new_name()
        options = {"use_dictionary": False, "compression": "lz4", "write_statistics": False}
        with pq.ParquetWriter(self._file(name), schema, **options) as writer:
            for table in _regrouped(table for feed in feeds for table in feed()):
                writer.write_table(table.cast(schema), row_group_size=_ROWS_IN_BATCH // 4)
        return self._view(name)

    def table(self, sql: str) -> str:
        name = self.new_name()
        with self._cursor(sql) as cursor:
            cursor.execute(f"COPY ({sql}) TO ? ({_PARQUET})", [self._file(name)])
        return self._view(name)

    def _file(self, name: str) -> str:
        return f"{self._scratch.name}/{name}.parquet"

    def _view(self, name: str) -> str:
        with self._cursor(name) as cursor:
            cursor.read_parquet(self._file(name), hive_partitioning=False).create_view(name)
        return name

    def map(self, sql: str, function: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> str:
        return self.load([lambda: map(function, self.stream(sql))], schema)

    def each_part(
        self, table: str, parts: int, function: Callable[[pa.Table], Result]
    ) -> dict[int, Result]:
        def apply(part: int) -> dict[int, Result]:
            rows = self.collect(f"SELECT * FROM {table} WHERE part = {part}")
            return {part: function(rows)} if rows.num_rows else {}

        found = self.side_by_side(apply, range(parts))
        return {part: result for each in found for part, result in each.items()}

    def latest(
        self, readers: str, slot: str, state: str, columns: Sequence[str], slots: tuple[int, int]
    ) -> str:
        return f"""
            SELECT readers.*, {", ".join(f"state.{column}" for column in columns)}
            FROM ({readers}) AS readers ASOF LEFT JOIN {state} AS state
            ON readers.code = state.code AND {slot} >= state.slot"""

    def collect(self, sql: str) -> pa.Table:
        with self._cursor(sql) as cursor:
            return cursor.sql(sql).to_arrow_table()

    def stream(self, sql: str) -> Iterator[pa.Table]:
        with self._cursor(sql) as cursor:
            for batch in cursor.sql(sql).to_arrow_reader(_ROWS_IN_BATCH):
                yield pa.Table.from_batches([batch])

    def drop(self, *tables: str) -> None:
        for table in tables:
            with suppress(FileNotFoundError):  # shards and unions last until `close`
                os.remove(self._file(table))

    def close(self) -> None:
        self._connection.close()
        self._scratch.cleanup()

    @contextmanager
    def _cursor(self, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
        with explained(sql), self._connection.cursor() as cursor:
            yield cursor


def _regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables together, as each row group has a fixed cost."""
    held: list[pa.Table] = []
    for table in tables:
        held += [table] if table.num_rows else []
        if sum(map(len, held)) >= _ROWS_IN_BATCH:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)
