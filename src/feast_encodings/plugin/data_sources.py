"""Sources that Feast lacks. Only encoding views can read them, and registries name them by path."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Self

from feast import RepoConfig, ValueType
from feast.data_source import DataSource
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto
from feast.type_map import pa_to_feast_value_type

from feast_encodings.errors import DefinitionError


class _OwnSource(DataSource):
    def __init__(self, own: dict[str, Any], **common: Any) -> None:
        super().__init__(**common)
        self.own = own

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._to_proto_impl() == other._to_proto_impl()

    def __hash__(self) -> int:
        return hash(self.name)

    def validate(self, config: RepoConfig) -> None:
        """The views that read it check it."""

    @staticmethod
    def source_datatype_to_feast_value_type() -> Callable[[str], ValueType]:
        return pa_to_feast_value_type

    def source_type(self) -> DataSourceProto.SourceType.ValueType:
        return DataSourceProto.CUSTOM_SOURCE

    @classmethod
    def from_proto(cls, data_source: DataSourceProto) -> Self:
        return cls(
            **json.loads(data_source.custom_options.configuration),
            name=data_source.name,
            timestamp_field=data_source.timestamp_field,
            field_mapping=dict(data_source.field_mapping),
            description=data_source.description,
            tags=dict(data_source.tags),
            owner=data_source.owner,
        )

    def _to_proto_impl(self) -> DataSourceProto:
        return DataSourceProto(
            name=self.name,
            type=DataSourceProto.CUSTOM_SOURCE,
            data_source_class_type=f"{__name__}.{type(self).__name__}",
            timestamp_field=self.timestamp_field,
            field_mapping=self.field_mapping,
            description=self.description,
            tags=self.tags,
            owner=self.owner,
            custom_options=DataSourceProto.CustomSourceOptions(
                configuration=json.dumps(self.own).encode()
            ),
        )


class CsvSource(_OwnSource):
    """CSV or TSV files, with `options` for DuckDB's read_csv.

    A FileSource reads them too, if they need no option.

    Args:
        path: A file, a folder or a glob, from the repo, or a URL.
        timestamp_field: The column with each row's event time.
        options: Such as {"decimal_separator": ","}.
        s3_endpoint_override: For a store that is not Amazon's.
        name: By default the path. It and all other arguments are as for Feast's sources.

    >>> CsvSource(path="loans.csv", timestamp_field="at", options={"dateformat": "%d/%m/%Y"}).name
    'loans.csv'
    """

    def __init__(
        self,
        *,
        path: str,
        timestamp_field: str,
        options: Mapping[str, Any] | None = None,
        s3_endpoint_override: str | None = None,
        name: str | None = None,
        **common: Any,
    ) -> None:
        self.path, self.options, self.s3_endpoint_override = (
            str(path),
            dict(options or {}),
            s3_endpoint_override,
        )
        own = {
            "path": self.path,
            "options": self.options,
            "s3_endpoint_override": s3_endpoint_override,
        }
        super().__init__(own, name=name or self.path, timestamp_field=timestamp_field, **common)


class DuckDBSource(_OwnSource):
    """A table, or a query, in a DuckDB database that is opened read-only.

    With no `database`, a query can still join files. Relative paths start at the repo.

    Args:
        timestamp_field: The column with each row's event time.
        database: The database's file.
        table, query: One of the two.
        name: By default the table's. It and all other arguments are as for Feast's sources.

    >>> DuckDBSource(database="shop.duckdb", table="orders", timestamp_field="at").name
    'orders'
    """

    def __init__(
        self,
        *,
        timestamp_field: str,
        database: str | None = None,
        table: str | None = None,
        query: str | None = None,
        name: str | None = None,
        **common: Any,
    ) -> None:
        if (table is None) == (query is None) or (table and not database):
            raise DefinitionError("DuckDBSource needs database= and table=, or else query=.")
        self.database, self.table, self.query = database and str(database), table, query
        own = {"database": self.database, "table": table, "query": query}
        super().__init__(
            own,
            name=name or table or self.database or "query",
            timestamp_field=timestamp_field,
            **common,
        )
