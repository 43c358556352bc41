"""A Delta table, read by the deltalake package."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from feast_encodings.errors import DataError, DefinitionError
from feast_encodings.sources.interface import Piece, Source, digest, in_batches


@dataclass
class DeltaSource(Source):
    """Every read is of the version that was the table's latest when it was first opened."""

    name: str
    event_time: str
    uri: str
    renames: Mapping[str, str]
    storage_options: Mapping[str, str]

    @cached_property
    def _table(self) -> Any:
        return _open(self.uri, None, self.storage_options)

    @cached_property
    def schema(self) -> pa.Schema:
        fields = pa.schema(self._table.schema().to_arrow())
        return pa.schema({self.renames.get(f.name, f.name): f.type for f in fields})

    @cached_property
    def pieces(self) -> list[Piece]:
        version, renames = self._table.version(), sorted(self.renames.items())
        identity = digest(self._table.metadata().id, version, self.event_time, renames)
        read = partial(_read, self.uri, version, self.storage_options, self.schema, self.renames)
        return [Piece("table", identity, read)]


def _read(
    uri: str,
    version: int,
    storage_options: Mapping[str, str],
    schema: pa.Schema,
    renames: Mapping[str, str],
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    stored = {new: old for old, new in renames.items()}
    olds, wanted = [stored.get(c, c) for c in columns], pa.schema(map(schema.field, columns))
    delta = _open(uri, version, storage_options)
    with _explained(uri):
        # One partition gives the rows in one order, so that sums repeat.
        scan = delta.scan(olds, session_config={"datafusion.execution.target_partitions": 1})
        reader = pa.RecordBatchReader.from_stream(scan)
        for table in in_batches(reader, reader.schema):
            yield table.select(olds).rename_columns(list(columns)).cast(wanted)


def _open(uri: str, version: int | None, storage_options: Mapping[str, str]) -> Any:
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise DefinitionError(
            f"{uri} is a Delta table. To read it, install this package's `delta` extra."
        ) from None
    with _explained(uri):
        return DeltaTable(uri, version, dict(storage_options))


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    from deltalake.exceptions import DeltaError

    try:
        yield
    except (DeltaError, OSError, pa.ArrowException) as error:
        raise DataError(
            f"{uri} cannot be read as a Delta table. Check the path and the access. {error}"
        ) from None
