"""Any other store, through Feast's retrieval jobs, which give their rows whole."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import RetrievalJob

from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT, instant
from feast_encodings.errors import DataError, RequestError
from feast_encodings.keys.kinds import EXACT_FLOATS
from feast_encodings.plugin import internals
from feast_encodings.plugin.historical.entity_frame import EVENT_TIME
from feast_encodings.plugin.warehouses.values import reading
from feast_encodings.plugin.warehouses.warehouse import Warehouse

# Most stores write broken SQL unless they are given bounds.
_FIRST, _LAST = instant(FIRST_INSTANT), instant(LAST_INSTANT)
# What stores call their numbers.
_INTEGER = re.compile("int|long", re.I)
_EXACT = re.compile("int|long|decimal|numeric|number", re.I)
_FLOAT = re.compile("float|double|real", re.I)


@dataclass(frozen=True)
class Jobs(Warehouse):
    #: For each source by name: what the store calls its columns' types, and rows already read.
    _declared: dict[str, dict[str, str]] = field(default_factory=dict)
    _read: dict[str, pa.Table] = field(default_factory=dict)

    def schema(self, source: DataSource) -> pa.Schema:
        """From a result with no rows, if that has types. If not, the rows are read now and kept."""
        types = self._types(source)
        job = self._job(source, list(types), _FIRST, _FIRST)
        internals.rewrite(job, lambda query: f"{query} LIMIT 0")  # so that nothing is scanned
        table = _named(job.to_arrow(), source)
        if not all(_shows_type(table, name, declared) for name, declared in types.items()):
            table = _named(self._job(source, list(types), _FIRST, _LAST).to_arrow(), source)
            self._read[source.name] = table
        return pa.schema((name, _exact_type(_column(table, name), types[name])) for name in types)

    def rows(self, source: DataSource, columns: Sequence[str]) -> Iterator[pa.Table]:
        table = self._read.get(source.name)
        if table is None:
            table = _named(self._job(source, columns, _FIRST, _LAST).to_arrow(), source)
        yield self._exact(table, source, columns)

    def select(self, query: str, beside: DataSource) -> Iterator[pa.Table]:
        make: Callable[..., DataSource] = type(beside)
        if not {"query", "kwargs"} & inspect.signature(make).parameters.keys():
            raise RequestError(
                f"a {type(beside).__name__} cannot run SQL. Pass the entity rows as a DataFrame."
            )
        source = make(name="entities", query=query, timestamp_field=EVENT_TIME)
        job = self._job(source, [], None, None)
        if internals.rewrite(job, lambda _: query):
            yield job.to_arrow()
        else:
            names = list(self._types(source))
            yield self._exact(self._job(source, names, None, None).to_arrow(), source, names)

    def _exact(self, table: pa.Table, source: DataSource, names: Sequence[str]) -> pa.Table:
        types = self._types(source)
        return pa.table([_exact_column(table, name, types[name]) for name in names], list(names))

    def _types(self, source: DataSource) -> dict[str, str]:
        if source.name not in self._declared:
            self._declared[source.name] = dict(source.get_table_column_names_and_types(self.config))
        return self._declared[source.name]

    def _job(
        self,
        source: DataSource,
        columns: Sequence[str],
        start: datetime | None,
        end: datetime | None,
    ) -> RetrievalJob:
        stored = {new: old for old, new in source.field_mapping.items()}
        time = stored.get(source.timestamp_field, source.timestamp_field)
        return self.store.pull_all_from_table_or_query(
            config=self.config,
            data_source=source,
            join_key_columns=[],
            feature_name_columns=[column for column in columns if column != time],
            timestamp_field=time,
            start_date=start,
            end_date=end,
        )


def _named(table: pa.Table, source: DataSource) -> pa.Table:
    """Some stores apply the field mapping themselves, and some do not."""
    names, mapping = table.column_names, source.field_mapping
    stored = {new: old for old, new in mapping.items() if old not in names}
    renamed = table.rename_columns([stored.get(name, name) for name in names])
    return renamed.replace_schema_metadata(table.schema.metadata)


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Some stores give a result with no rows no columns either."""
    return table[name] if table.num_columns else pa.chunked_array([], pa.null())


def _shows_type(empty: pa.Table, name: str, declared: str) -> bool:
    """With no values to go by, pandas gives a column no type, or calls it floats."""
    datatype = _column(empty, name).type
    if empty.schema.pandas_metadata and pa.types.is_floating(datatype):
        return bool(_FLOAT.search(declared))
    return not pa.types.is_null(datatype)


def _exact_type(column: pa.ChunkedArray, declared: str) -> pa.DataType:
    """Integers with a null among them come out of pandas as floats."""
    if pa.types.is_floating(column.type) and _INTEGER.search(declared):
        return pa.int64()
    return column.type


def _exact_column(table: pa.Table, name: str, declared: str) -> pa.ChunkedArray:
    """A column, with integers as integers. Refuses one that the store may have rounded."""
    column = _column(table, name)
    if not (pa.types.is_floating(column.type) and _EXACT.search(declared)):
        return column
    column = pc.if_else(pc.is_nan(column), None, column)
    if column.type != pa.float64() or (pc.max(pc.abs(column)).as_py() or 0) >= EXACT_FLOATS:
        raise DataError(
            f"column '{name}' is {declared}, but Feast's offline store gives it as floats that "
            "are too coarse for its values. Select it as text if it is a key or an id, and else "
            "as a 64-bit float."
        )
    with reading(name):
        return column.cast(_exact_type(column, declared))
