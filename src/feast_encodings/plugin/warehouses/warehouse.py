"""What is asked of an offline store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from feast import RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore

from feast_encodings.common.sql import quoted

ROWS_IN_FETCH = 100_000


@dataclass(frozen=True)
class Warehouse(ABC):
    """Columns go by their stored names. Rows come as at least one table, all with one schema."""

    store: OfflineStore
    config: RepoConfig

    @abstractmethod
    def schema(self, source: DataSource) -> pa.Schema: ...

    @abstractmethod
    def rows(self, source: DataSource, columns: Sequence[str]) -> Iterator[pa.Table]: ...

    @abstractmethod
    def select(self, query: str, beside: DataSource) -> Iterator[pa.Table]:
        """Every row and column of a user's query, run where the source `beside` is."""


class SqlWarehouse(Warehouse):
    """One that we query ourselves, because Feast's retrieval would change its values."""

    @abstractmethod
    def run(self, query: str) -> Iterator[pa.Table]: ...

    def describe(self, query: str) -> pa.Schema:
        (empty,) = self.run(f"{query} LIMIT 0")
        return empty.schema

    def quoted(self, name: str) -> str:
        return quoted(name)

    def schema(self, source: DataSource) -> pa.Schema:
        return self.describe(_select("*", source))

    def rows(self, source: DataSource, columns: Sequence[str]) -> Iterator[pa.Table]:
        return self.run(_select(", ".join(map(self.quoted, columns)), source))

    def select(self, query: str, beside: DataSource) -> Iterator[pa.Table]:
        return self.run(query)


def _select(columns: str, source: DataSource) -> str:
    return f"SELECT {columns} FROM {source.get_table_query_string()} AS source"
