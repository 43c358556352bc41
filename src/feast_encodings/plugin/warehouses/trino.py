"""Trino, fetch by fetch. Feast would pass its rows through pandas, and round nullable integers."""

import json
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.errors import DataError
from feast_encodings.plugin import internals
from feast_encodings.plugin.warehouses import warehouse
from feast_encodings.plugin.warehouses.values import by_column, parsed_times, reading, unpadded

_PLAIN = {
    "boolean": pa.bool_(),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "varchar": pa.string(),
}
_FLOATS = {"real": pa.float32(), "double": pa.float64()}


class Trino(warehouse.SqlWarehouse):
    def run(self, query: str) -> Iterator[pa.Table]:
        # Values come as the server sends them, since Python's times have no nanoseconds.
        with (
            internals.trino_connection(self.config) as connection,
            closing(connection.cursor(legacy_primitive_types=True)) as cursor,
        ):
            cursor.execute("SET TIME ZONE 'UTC'").fetchall()  # or it would be this machine's
            rows = cursor.execute(query).fetchmany(warehouse.ROWS_IN_FETCH)
            yield _table(rows, cursor.description)
            while rows := cursor.fetchmany(warehouse.ROWS_IN_FETCH):
                yield _table(rows, cursor.description)


def _table(rows: Sequence[Sequence[Any]], columns: Sequence[Any]) -> pa.Table:
    arrays = []
    for column, values in zip(columns, by_column(rows, len(columns)), strict=True):
        with reading(column.name):
            arrays.append(_array(values, column))
    return pa.table(arrays, [column.name for column in columns])


def _array(values: Sequence[Any], column: Any) -> pa.Array:
    name, _, arguments = column.type_code.partition("(")
    if name in _PLAIN:
        return pa.array(values, _PLAIN[name])
    if name == "array" and (item := _PLAIN.get(arguments.partition("(")[0].rstrip(")"))):
        return pa.array(values, pa.list_(item))
    if name in _FLOATS:  # NaN and the infinities come as text
        return pa.array([v if v is None else float(v) for v in values], _FLOATS[name])
    if name == "varbinary":
        return pa.array([v if v is None else b64decode(v) for v in values], pa.binary())
    if name == "char":
        return unpadded(values)
    text = pa.array(
        [v if isinstance(v, str | None) else json.dumps(v) for v in values], pa.string()
    )
    if name == "decimal":
        return text.cast(pa.decimal128(column.precision, column.scale))
    if name == "date":
        return parsed_times(text, pa.date32())
    return _timestamps(text, column) if name.startswith("timestamp") else text


def _timestamps(text: pa.Array, column: Any) -> pa.Array:
    """From text such as `2024-01-01 10:00:00.123 Europe/Paris`, where each value has its zone."""
    unit = "ns" if (column.precision or 0) > 6 else "us"
    parts = pc.extract_regex(text, r"^(?P<clock>\S+ [\d:]+(?:\.\d{1,9})?)\d* ?(?P<zone>.*)$")
    clocks, zones = parts.flatten()
    times = parsed_times(clocks, pa.timestamp(unit))
    if not column.type_code.endswith("with time zone"):
        return times
    instants = times.cast(pa.timestamp(unit, "UTC"))
    for zone in set(zones.unique().to_pylist()) - {"UTC", None}:
        here = pc.equal(zones, zone)
        try:
            zoned = pc.assume_timezone(pc.if_else(here, times, None), zone)
        except pa.ArrowInvalid:
            raise DataError(
                f"Trino sends column '{column.name}' as clock times in {zone}, and some of them "
                "could be more than one instant. Select it AT TIME ZONE 'UTC'."
            ) from None
        instants = pc.if_else(here, zoned.cast(instants.type), instants)
    return instants
