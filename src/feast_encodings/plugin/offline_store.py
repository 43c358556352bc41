"""Any other Feast source, read through its own offline store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import pyarrow as pa
from feast import RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore

from feast_encodings.errors import DataError
from feast_encodings.plugin.warehouses.jobs import Jobs
from feast_encodings.plugin.warehouses.warehouse import Warehouse
from feast_encodings.sources.interface import Piece, Source, in_batches


@dataclass
class OfflineSource(Source):
    """Feast cannot say whether such a source has changed, so it is always read again."""

    name: str
    event_time: str
    source: DataSource
    store: OfflineStore
    config: RepoConfig

    @cached_property
    def schema(self) -> pa.Schema:
        renames = self.source.field_mapping
        stored = self._warehouse.schema(self.source)
        return pa.schema((renames.get(f.name, f.name), f.type) for f in stored)

    @property
    def pieces(self) -> list[Piece]:
        return [Piece("table", None, self.batches)]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        stored = {new: old for old, new in self.source.field_mapping.items()}
        fields = [self.schema.field(name) for name in columns]
        tables = self._warehouse.rows(self.source, [stored.get(name, name) for name in columns])
        return _batched(
            pa.table(list(map(_conformed, table.columns, fields)), list(columns))
            for table in tables
        )

    def select(self, query: str) -> Iterator[pa.Table]:
        """The rows of a query that runs where this source is."""
        return _batched(self._warehouse.select(query.rstrip("; \t\r\n"), self.source))

    @cached_property
    def _warehouse(self) -> Warehouse:
        """Each is imported only when needed, since it needs its database's driver."""
        match type(self.store).__name__:
            case "PostgreSQLOfflineStore":
                from feast_encodings.plugin.warehouses.postgres import Postgres

                return Postgres(self.store, self.config)
            case "TrinoOfflineStore":
                from feast_encodings.plugin.warehouses.trino import Trino

                return Trino(self.store, self.config)
            case "ClickhouseOfflineStore":
                from feast_encodings.plugin.warehouses.clickhouse import ClickHouse

                return ClickHouse(self.store, self.config)
        return Jobs(self.store, self.config)


def _conformed(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """A store may pick the width of a type, or the unit of a time, to suit the rows."""
    try:
        return column if pa.types.is_timestamp(column.type) else column.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"column '{field.name}' was {field.type} when the source was opened, but its rows are "
            f"{column.type} ({error}). Run again if it has just changed, or else cast it to one "
            "type in the source's query."
        ) from None


def _batched(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    tables = iter(tables)
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches(1 << 19))
    yield from in_batches(batches, first.schema)
