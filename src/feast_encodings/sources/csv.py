"""CSV and TSV files, read by DuckDB."""

import glob
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import fs

from feast_encodings.engine.database import connect
from feast_encodings.engine.sql import quoted
from feast_encodings.errors import DataError
from feast_encodings.sources.csv_columns import LOSSLESS, Inspection, Reading, Roles, call
from feast_encodings.sources.files import File, partition_types
from feast_encodings.sources.source import Piece, Source, digest, in_batches

EXTENSIONS = r"\.(csv|tsv|txt)(\.gz|\.zst)?$"


@dataclass
class CsvFiles(Source):
    name: str
    event_time: str
    files: list[File]
    renames: Mapping[str, str]
    options: Mapping[str, Any]
    roles: Roles
    memory_limit: int | None = None

    def __post_init__(self) -> None:
        self._identities = [file.identity() for file in self.files]

    @cached_property
    def _readings(self) -> list[Reading]:
        """A key has one type in all files."""
        readings = []
        for file in self.files:
            with self._opened(file) as (connection, path):
                readings.append(
                    Inspection(connection, path, file.path, self.options).reading(self.roles)
                )

        def typed(key: str) -> str:
            fits = [reading.fits[key] for reading in readings if key in reading.fits]
            datatype = next((t for t in LOSSLESS if all(t in each for each in fits)), "VARCHAR")
            return f"CAST({quoted(key)} AS {datatype})"

        return [
            replace(r, columns={**r.columns, **{key: typed(key) for key in r.fits}})
            for r in readings
        ]

    @cached_property
    def schema(self) -> pa.Schema:
        types: dict[str, pa.DataType] = {}
        for file, reading in zip(self.files, self._readings, strict=True):
            with self._opened(file) as (connection, path):
                empty = connection.sql(_select(path, reading, list(reading.columns))).limit(0)
                types |= {field.name: field.type for field in empty.to_arrow_table().schema}
        types |= {
            name: each for name, each in partition_types(self.files).items() if name not in types
        }
        return pa.schema({self.renames.get(name, name): each for name, each in types.items()})

    @cached_property
    def pieces(self) -> list[Piece]:
        how = self.event_time, sorted(self.renames.items()), sorted(self.options.items())
        return [
            Piece(
                file.name,
                digest(identity, how) if identity else None,
                partial(self._batches, number),
            )
            for number, (file, identity) in enumerate(
                zip(self.files, self._identities, strict=True)
            )
        ]

    def _batches(self, number: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        file, reading = self.files[number], self._readings[number]
        stored = {new: old for old, new in self.renames.items()}
        olds = {name: stored.get(name, name) for name in columns}
        if lacking := set(olds.values()) - reading.columns.keys() - file.partition.keys():
            raise DataError(f"{file.path} has no column '{min(lacking)}'. Check its header.")
        with self._opened(file) as (connection, path):
            sql = _select(path, reading, [old for old in olds.values() if old in reading.columns])
            reader = connection.sql(sql).to_arrow_reader(1 << 19)
            for table in in_batches(reader, reader.schema):
                yield pa.table(
                    {
                        name: file.column(table, old, self.schema.field(name).type)
                        for name, old in olds.items()
                    }
                )

    @contextmanager
    def _opened(self, file: File) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
        with ExitStack() as stack:
            connection, path = stack.enter_context(connect(self.memory_limit)), file.path
            if not file.is_local:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                path = f"{folder}/{file.name.split('/')[-1]}"
                fs.copy_files(file.path, path, source_filesystem=file.filesystem)
            try:
                yield connection, glob.escape(path)
            except (duckdb.Error, OSError) as error:
                raise DataError(
                    f"{file.path} cannot be read as CSV. Pass any option that DuckDB suggests in "
                    f"CsvSource(..., options=). {error}"
                ) from None


def _select(path: str, reading: Reading, names: Sequence[str]) -> str:
    columns = ", ".join(f"{reading.columns[name]} AS {quoted(name)}" for name in names)
    return f"SELECT {columns} FROM {call('read_csv', path, reading.options)}"
