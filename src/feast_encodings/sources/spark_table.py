"""A Spark table or query as a source, and a source as a Spark table."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from feast_encodings.errors import DataError
from feast_encodings.execute.spark import Spark
from feast_encodings.sources.interface import Piece, Source, in_batches


def quoted(column: str) -> str:
    return "`" + column.replace("`", "``") + "`"


@dataclass
class SparkRows(Source):
    """It has no identity, and is always read again.

    With a `executor`, its executors copy the `columns` to files in `staging`, which become the
    pieces. Without, the driver reads it.
    """

    name: str
    event_time: str
    rows: DataFrame
    renames: Mapping[str, str]
    executor: Spark | None
    staging: tuple[fsspec.AbstractFileSystem, str]

    @cached_property
    def schema(self) -> pa.Schema:
        return self._renamed.limit(0).toArrow().schema

    @property
    def pieces(self) -> list[Piece]:
        return [Piece("table", None, lambda columns: iter([self._selected(columns).toArrow()]))]

    def pieces_of(self, columns: Sequence[str]) -> list[Piece]:
        if self.executor is None:
            return self.pieces
        filesystem, folder = self.staging[0], f"{self.staging[1]}/{uuid.uuid4().hex}"
        filesystem.makedirs(folder, exist_ok=True)
        self.executor.on_close.callback(filesystem.rm, folder, recursive=True)
        stage = partial(_stage, filesystem, folder, pa.schema(map(self.schema.field, columns)))
        files = [
            file
            for each in self.executor.each_partition(self._selected(columns), stage)
            for file in each
        ]
        return [
            Piece(f"partition {n}", None, partial(_read, filesystem, path), rows)
            for n, (path, rows) in enumerate(files)
        ]

    @property
    def _renamed(self) -> DataFrame:
        return self.rows.withColumnsRenamed(dict(self.renames))

    def _selected(self, columns: Sequence[str]) -> DataFrame:
        return self._renamed.select(*map(quoted, columns))


def distributed(source: Source, executor: Spark) -> DataFrame:
    """Executors read the pieces, so keys keep the types that they have under DuckDB."""
    empty = as_spark_holds(source.schema.empty_table())
    schema = executor.session.createDataFrame([], from_arrow_schema(empty.schema)).toArrow().schema
    feeds = [partial(_conformed, piece, schema) for piece in source.pieces]
    return executor.rows(feeds, schema)


def as_spark_holds(table: pa.Table) -> pa.Table:
    """In types that Spark reads as we do. It would take a naive time for the session's zone."""

    def held(datatype: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(datatype):
            return held(datatype.value_type)
        if pa.types.is_timestamp(datatype):
            return pa.timestamp("us", "UTC")
        if pa.types.is_unsigned_integer(datatype):
            return pa.decimal128(20, 0) if datatype.bit_width == 64 else pa.int64()
        return datatype

    try:
        return table.cast(pa.schema({field.name: held(field.type) for field in table.schema}))
    except pa.ArrowInvalid as error:
        raise DataError(
            f"the rows have a value that Spark cannot hold. Round times to microseconds. {error}"
        ) from None


def _conformed(piece: Piece, schema: pa.Schema) -> Iterator[pa.Table]:
    return (as_spark_holds(table).cast(schema) for table in piece.batches(schema.names))


def _stage(
    filesystem: fsspec.AbstractFileSystem,
    folder: str,
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
) -> list[tuple[str, int]]:
    files = []
    for table in in_batches(batches, schema):
        files.append((f"{folder}/{uuid.uuid4().hex}.parquet", table.num_rows))
        pq.write_table(table, files[-1][0], filesystem=filesystem)
    return files


def _read(
    filesystem: fsspec.AbstractFileSystem, path: str, columns: Sequence[str]
) -> Iterator[pa.Table]:
    with filesystem.open(path, "rb") as file:
        yield pq.ParquetFile(file).read()
