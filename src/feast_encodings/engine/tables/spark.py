"""Spark as a backend. Executors need this package, and access to the source and the versions."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pyarrow as pa
from pyspark.errors import PythonException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from feast_encodings import errors
from feast_encodings.engine.state import StateQuery
from feast_encodings.engine.tables.backend import Backend, Result
from feast_encodings.engine.tables.spark_sql import SparkDialect, latest_sql, state_sql

Batches = Iterator[pa.RecordBatch]
_RESULTS = pa.schema({"number": pa.int64(), "result": pa.binary()})
_ROWS_IN_BATCH = 200_000


class Spark(Backend):
    dialect = SparkDialect()
    has_as_of_join = False

    def __init__(self, session: SparkSession) -> None:
        self.session = session
        self.on_close = ExitStack()

    def state(self, query: StateQuery, slots: tuple[int, int]) -> str:
        return state_sql(query, slots)

    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        def work(batches: Batches) -> Batches:
            for number in _numbers(batches):
                yield from _result(number, tasks[number]).to_batches()

        results: dict[int, Result] = self._results(
            self._range(len(tasks)).mapInArrow(work, from_arrow_schema(_RESULTS))
        )
        return [results[number] for number in range(len(tasks))]

    def each_partition(
        self, rows: DataFrame, function: Callable[[Batches], Result]
    ) -> list[Result]:
        def work(batches: Batches) -> Batches:
            from pyspark import TaskContext

            task = TaskContext.get()
            yield from _result(
                task.partitionId() if task else 0, lambda: function(batches)
            ).to_batches()

        found: dict[int, Result] = self._results(rows.mapInArrow(work, from_arrow_schema(_RESULTS)))
        return [found[number] for number in sorted(found)]

    def load(self, feeds: Sequence[Callable[[], Iterable[pa.Table]]], schema: pa.Schema) -> str:
        def work(batches: Batches) -> Batches:
            for number in _numbers(batches):
                for table in feeds[number]():
                    yield from _for_spark(table, schema)

        return self.named(self._range(len(feeds)).mapInArrow(work, from_arrow_schema(schema)))

    def table(self, sql: str) -> str:
        return self.named(self.session.sql(sql))

    def map(self, sql: str, function: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> str:
        return self.named(mapped(self.session.sql(sql), function, schema))

    def each_part(
        self, table: str, parts: int, function: Callable[[pa.Table], Result]
    ) -> dict[int, Result]:
        def work(rows: pa.Table) -> pa.Table:
            return _result(rows["part"][0].as_py(), lambda: function(rows))

        groups = (
            self.session.sql(f"SELECT * FROM {table}").repartition(parts, "part").groupBy("part")
        )
        return self._results(groups.applyInArrow(work, from_arrow_schema(_RESULTS)))

    def latest(
        self, readers: str, slot: str, state: str, columns: Sequence[str], slots: tuple[int, int]
    ) -> str:
        return latest_sql(readers, slot, state, columns, slots)

    def collect(self, sql: str) -> pa.Table:
        with explained():
            return self.session.sql(sql).toArrow()

    def named(self, rows: DataFrame) -> str:
        rows.persist().createTempView(name := self.new_name())
        self.on_close.callback(self.session.catalog.dropTempView, name)
        return name

    def drop(self, *tables: str) -> None:
        """Tables are computed lazily, so all of them last until `close`."""

    def close(self) -> None:
        self.on_close.close()

    def _range(self, count: int) -> DataFrame:
        return self.session.range(count, numPartitions=max(count, 1))

    def _results(self, rows: DataFrame) -> dict[int, Result]:
        with explained():
            return {row.number: pickle.loads(row.result) for row in rows.collect()}


def mapped(
    rows: DataFrame, function: Callable[[pa.Table], pa.Table], schema: pa.Schema
) -> DataFrame:
    def work(batches: Batches) -> Batches:
        held: list[pa.RecordBatch] = []
        for batch in batches:  # Spark's are too small for vectorized work to pay
            held.append(batch)
            if sum(map(len, held)) >= _ROWS_IN_BATCH:
                yield from _for_spark(function(pa.Table.from_batches(held)), schema)
                held = []
        if held:
            yield from _for_spark(function(pa.Table.from_batches(held)), schema)

    return rows.mapInArrow(work, from_arrow_schema(schema))


@contextmanager
def explained() -> Iterator[None]:
    """Raise an executor's EncodingError as itself."""
    try:
        yield
    except PythonException as error:
        if found := re.findall(r"^feast_encodings\.errors\.(\w+): (.*)", str(error), re.MULTILINE):
            raise getattr(errors, found[-1][0])(found[-1][1]) from None
        raise


def _numbers(batches: Batches) -> Iterator[int]:
    return (number for batch in batches for number in batch.column(0).to_pylist())


def _result(number: int, task: Callable[[], object]) -> pa.Table:
    """Pickled only on its way from an executor to the driver."""
    return pa.table([[number], [pickle.dumps(task())]], schema=_RESULTS)


def _for_spark(table: pa.Table, schema: pa.Schema) -> Batches:
    small = pa.schema(
        f.with_type(pa.binary()) if f.type == pa.large_binary() else f for f in schema
    )
    for start in range(0, table.num_rows, _ROWS_IN_BATCH):
        yield from table.slice(start, _ROWS_IN_BATCH).cast(small).combine_chunks().to_batches()
