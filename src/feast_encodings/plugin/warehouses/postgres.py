"""Postgres, fetch by fetch. The types come from the server, so no fetch can change them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.types.string import TextLoader

from feast_encodings.plugin import internals
from feast_encodings.plugin.warehouses import warehouse
from feast_encodings.plugin.warehouses.values import by_column, parsed_times, reading, unpadded

# A role or database can have other settings, which would change the values or their spelling.
_SETTINGS = (
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO'",
    "IntervalStyle = 'postgres'",
    "extra_float_digits = 3",
    "client_encoding = 'UTF8'",
)
_PLAIN = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "oid": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "varchar": pa.string(),
    "bytea": pa.binary(),
    "time": pa.time64("us"),
    "interval": pa.duration("us"),
}
_TIMES = {
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_KNOWN = psycopg.postgres.types
_NUMERIC, _CHAR = _KNOWN["numeric"].oid, _KNOWN["bpchar"].oid
#: What psycopg loads well. All else is fetched as text, and a domain is its base type.
_LOADED = {_KNOWN[name].oid: datatype for name, datatype in _PLAIN.items()}
_LOADED |= {_KNOWN[name].array_oid: pa.list_(datatype) for name, datatype in _PLAIN.items()}
_TYPES = _LOADED | {_KNOWN[name].oid: datatype for name, datatype in _TIMES.items()}

_WHOLE_DIGITS = "length(trunc(abs({0}))::text)"
# No decimal holds Infinity, so it counts as an endless fraction.
_FRACTION_DIGITS = (
    "CASE WHEN abs({0})::text = 'Infinity' THEN 1000 "
    "ELSE length(rtrim(split_part({0}::text, '.', 2), '0')) END"
)

Connection = psycopg.Connection[Any]
Columns = Sequence[psycopg.Column]


class Postgres(warehouse.SqlWarehouse):
    def describe(self, query: str) -> pa.Schema:
        with self._connected() as connection:
            columns = _columns(connection, query)
            sizes: Sequence[Any] = ()
            if measures := _measures(columns):
                measuring = f"SELECT {', '.join(measures)} FROM {_numbered(query, columns)}"
                (sizes,) = connection.execute(measuring.encode())
            return _schema(columns, sizes)

    def run(self, query: str) -> Iterator[pa.Table]:
        with self._connected() as connection, connection.cursor("encodings") as cursor:
            columns = _columns(connection, query)
            if measures := _measures(columns, " OVER ()"):
                # Beside each row, since a second run of the query might give other rows.
                query = f"SELECT *, {', '.join(measures)} FROM {_numbered(query, columns)}"
            for oid in {column.type_code for column in columns} - _LOADED.keys():
                cursor.adapters.register_loader(oid, TextLoader)
            cursor.execute(query.encode())
            rows = cursor.fetchmany(warehouse.ROWS_IN_FETCH)
            schema = _schema(columns, rows[0][len(columns) :] if rows else ())
            yield _table(rows, columns, schema)
            while rows := cursor.fetchmany(warehouse.ROWS_IN_FETCH):
                yield _table(rows, columns, schema)

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        with internals.postgres_connection(self.config) as connection:
            connection.read_only = True
            for setting in _SETTINGS:
                connection.execute(f"SET LOCAL {setting}")
            yield connection


def _columns(connection: Connection, query: str) -> Columns:
    """Declaring a cursor plans the query, but does not run it."""
    with connection.cursor("columns") as cursor:
        return cursor.execute(query.encode()).description or []


def _numbered(query: str, columns: Columns) -> str:
    return f"({query}\n) AS result({', '.join(f'c{n}' for n in range(len(columns)))})"


def _is_unsized(column: psycopg.Column) -> bool:
    return column.type_code == _NUMERIC and column.precision is None


def _measures(columns: Columns, over: str = "") -> list[str]:
    """A bare `numeric` may hold ids or fractions. SQL for the digits on each side of its point."""
    return [
        f"max({digits.format(f'c{n}')}){over}"
        for n, column in enumerate(columns)
        if _is_unsized(column)
        for digits in (_WHOLE_DIGITS, _FRACTION_DIGITS)
    ]


def _schema(columns: Columns, sizes: Sequence[int | None]) -> pa.Schema:
    measured = (size or 0 for size in sizes)

    def datatype(column: psycopg.Column) -> pa.DataType:
        if _is_unsized(column):
            whole, scale = next(measured, 0), next(measured, 0)
            return _number(max(whole + scale, 38), scale)
        if column.type_code == _NUMERIC:
            precision, scale = column.precision or 0, column.scale or 0
            return _number(max(precision, precision - scale, scale), max(scale, 0))
        return _TYPES.get(column.type_code, pa.string())

    return pa.schema((column.name, datatype(column)) for column in columns)


def _number(precision: int, scale: int) -> pa.DataType:
    """Whole numbers may be ids, so they are always exact."""
    if precision <= 38:
        return pa.decimal128(precision, scale)
    if scale:
        return pa.float64()
    return pa.decimal256(precision, 0) if precision <= 76 else pa.string()


def _table(rows: Sequence[Sequence[Any]], columns: Columns, schema: pa.Schema) -> pa.Table:
    arrays = []
    for column, field, values in zip(columns, schema, by_column(rows, len(columns)), strict=False):
        with reading(column.name):
            arrays.append(_array(values, column.type_code, field.type))
    return pa.Table.from_arrays(arrays, schema=schema)


def _array(values: Sequence[Any], oid: int, datatype: pa.DataType) -> pa.Array:
    if oid in _LOADED:
        return pa.array(values, datatype)
    if oid == _CHAR:
        return unpadded(values)
    text = pa.array(values, pa.string())
    if oid == _NUMERIC:
        if not pa.types.is_floating(datatype):
            # 7.000 is 7, however many zeros it has.
            text = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
        return pc.if_else(pc.equal(text, "NaN"), None, text).cast(datatype)
    if pa.types.is_temporal(datatype):
        return parsed_times(pc.replace_substring(text, "+00", ""), datatype)
    return text
