"""Encoding entity rows through tables on disk, for when they or the labels do not fit in memory."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.engine import scratch
from feast_encodings.engine.arrays import Floats, to_numpy
from feast_encodings.engine.tables.duckdb import DuckDB
from feast_encodings.errors import about
from feast_encodings.lifecycle.training import Training
from feast_encodings.plugin.entity_frame import EntityFrame

_ROWS_IN_BATCH = 1 << 20


@dataclass(frozen=True)
class Asked:
    """Some features of one encoding view, under the name that the request gives it."""

    view: str
    alias: str
    names: Sequence[str]
    join_key_map: Mapping[str, str]
    training: Training


def encode_frame(asked: Asked, entities: EntityFrame, memory: int) -> dict[str, Floats]:
    with DuckDB(memory) as backend:
        sql = _encoded(asked, [entities], backend)
        return named(asked, backend.collect(sql))


def encode_stream(
    views: Sequence[Asked], tables: Iterable[pa.Table], memory: int
) -> Iterator[tuple[EntityFrame, dict[str, Floats]]]:
    """Batches of the rows, in order, each with its features under their full names."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch.folder())
        entities = _Spool(f"{folder}/entities", tables)
        results = []
        for number, asked in enumerate(views):
            with about(asked.view), DuckDB(memory) as backend:
                sql = _encoded(asked, _frames(entities.read()), backend)
                spool = _Spool(f"{folder}/{number}", _cut(backend.stream(sql), entities.sizes))
            results.append(stack.enter_context(closing(spool.read())))
        for frame, *found in zip(_frames(entities.read()), *results, strict=True):
            columns = (
                named(asked, table).items() for asked, table in zip(views, found, strict=True)
            )
            yield frame, {name: values for each in columns for name, values in each}


def _encoded(asked: Asked, frames: Iterable[EntityFrame], backend: DuckDB) -> str:
    history = asked.training.in_tables(asked.names, backend)

    def readers() -> Iterator[pa.Table]:
        for frame in frames:
            numbers = np.arange(frame.first_row, frame.first_row + len(frame))
            yield history.request.readers(frame.mapped(asked.join_key_map), numbers)

    features = history.encode(backend.load([readers], history.request.reader_schema))
    return f"SELECT * EXCLUDE (row) FROM {features} ORDER BY row"


def named(asked: Asked, table: pa.Table) -> dict[str, Floats]:
    columns = zip(asked.names, table.columns, strict=True)
    return {f"{asked.alias}__{name}": np.array(to_numpy(column)) for name, column in columns}


def _frames(tables: Iterable[pa.Table]) -> Iterator[EntityFrame]:
    first_row = 0
    for table in tables:
        yield EntityFrame.of_table(table, first_row)
        first_row += table.num_rows


def _cut(tables: Iterator[pa.Table], sizes: Sequence[int]) -> Iterator[pa.Table]:
    held = next(tables)
    for size in sizes:
        while held.num_rows < size:
            held = pa.concat_tables([held, next(tables)])
        yield held.slice(0, size)
        held = held.slice(size)


class _Spool:
    """Tables in a file, to be read more than once."""

    def __init__(self, path: str, tables: Iterable[pa.Table]) -> None:
        self._path = path
        self.sizes: list[int] = []
        with ExitStack() as stack:
            writer = None
            for table in tables:
                options = pa.ipc.IpcWriteOptions(compression="lz4")
                writer = writer or stack.enter_context(
                    pa.ipc.new_stream(path, table.schema, options=options)
                )
                for start in range(0, table.num_rows, _ROWS_IN_BATCH):
                    part = table.slice(start, _ROWS_IN_BATCH).combine_chunks()
                    writer.write_table(part)
                    self.sizes.append(part.num_rows)

    def read(self) -> Generator[pa.Table, None, None]:
        with pa.OSFile(self._path) as file:
            for batch in pa.ipc.open_stream(file):
                yield pa.Table.from_batches([batch])
