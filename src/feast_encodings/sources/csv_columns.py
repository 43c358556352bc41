"""Guards on DuckDB's reading of one CSV file, for what an encoding cannot leave to a guess: a key
is never retyped, and a day is never taken for a month."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from feast_encodings.engine.sql import literal, quoted
from feast_encodings.errors import DataError

#: A key gets the first of these types that loses nothing of any of its values.
LOSSLESS = {
    "BIGINT": r"regexp_full_match(value, '(0|-?[1-9][0-9]*)(\.0)?')"
    " AND TRY_CAST(value AS BIGINT) IS NOT NULL",
    "BOOLEAN": "lower(value) IN ('true', 'false')",
    "DOUBLE": "CAST(TRY_CAST(value AS DOUBLE) AS VARCHAR) = value",
}
_ISO = r"regexp_matches(value, '^\d\d\d\d-\d\d-\d\d($|[T ]\d\d:[^A-Y]*$)')"


@dataclass(frozen=True)
class Roles:
    """What a definition does with columns, by their names in the file."""

    #: None stands for every column but the times.
    keys: Sequence[str] | None
    times: Sequence[str]
    numbers: Sequence[str]


@dataclass(frozen=True)
class Reading:
    """DuckDB's options, SQL for each column with keys as text, and the types that each key fits."""

    options: Mapping[str, Any]
    columns: Mapping[str, str]
    fits: Mapping[str, Sequence[str]]


def call(function: str, path: str, options: Mapping[str, Any]) -> str:
    arguments = "".join(f", {quoted(name)} = {literal(value)}" for name, value in options.items())
    return f"{function}({literal(path)}{arguments})"


class Inspection:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, path: str, name: str, given: Mapping[str, Any]
    ) -> None:
        self._connection, self._path, self._name, self._given = connection, path, name, given
        self._options = {"sample_size": -1, "hive_partitioning": False, **given}

    def reading(self, roles: Roles) -> Reading:
        types, formats = self._sniff()
        expected = {*(roles.keys or ()), *roles.times, *roles.numbers}
        if roles.keys is not None and expected.isdisjoint(types):
            raise DataError(
                f"{self._name} has none of the view's columns; its header reads "
                f"{list(types)!r:.200}. Check the names and their capitals. For a title above the "
                "header or another delimiter, pass CsvSource(..., options={'skip': 2}) or 'delim'."
            )
        numbers = [name for name in roles.numbers if name in types]
        declared = self._given.get("types") or {}
        free = [name for name in types if name not in declared]
        times = [name for name in free if name in roles.times]
        keys = [n for n in free if n not in times and (roles.keys is None or n in roles.keys)]
        columns = {name: quoted(name) for name in types}
        columns |= {name: self._time(name, formats) for name in times}
        columns |= {n: self._empty(n) for n in numbers if n in free and types[n] == "VARCHAR"}
        fits = {key: [t for t, test in LOSSLESS.items() if self._holds(key, test)] for key in keys}
        text = dict.fromkeys([*keys, *times], "VARCHAR") | declared
        return Reading(self._options | ({"types": text} if text else {}), columns, fits)

    def _sniff(self) -> tuple[dict[str, str], list[str]]:
        """The columns' types, and the forms of their times."""
        sniffed = call("sniff_csv", self._path, self._options)
        sql = f"SELECT Columns, TimestampFormat, DateFormat FROM {sniffed}"
        ((columns, *formats),) = self._connection.sql(sql).fetchall()
        return {column["name"]: column["type"] for column in columns}, list(filter(None, formats))

    def _example(self, column: str, condition: str = "true") -> str | None:
        """The first text in the column that meets a condition on `value`."""
        options = {name: value for name, value in self._options.items() if name != "types"}
        rows = call("read_csv", self._path, options | {"all_varchar": True})
        values = f"SELECT {quoted(column)} AS value FROM {rows}"
        found = self._connection.sql(
            f"FROM ({values}) WHERE value IS NOT NULL AND {condition} LIMIT 1"
        ).fetchall()
        return found[0][0] if found else None

    def _holds(self, column: str, condition: str) -> bool:
        return self._example(column, f"NOT coalesce({condition}, false)") is None

    def _empty(self, column: str) -> str:
        """A column of numbers that DuckDB takes for text must have no values."""
        if (first := self._example(column)) is not None:
            odd = "NOT coalesce(isfinite(TRY_CAST(value AS DOUBLE)), false)"
            example = self._example(column, odd) or first
            raise DataError(
                f"column '{column}' of {self._name} is not all numbers: it has {example!r:.60}. "
                "For text labels, give the Target positive= or classes=. Or tell CsvSource how "
                "they are written: options={'decimal_separator': ','}, 'thousands', or 'nullstr'."
            )
        return "CAST(NULL AS DOUBLE)"

    def _time(self, column: str, sniffed: list[str]) -> str:
        """ISO text stays text, which keeps its nanoseconds."""
        given = [self._given[o] for o in ("timestampformat", "dateformat") if o in self._given]
        if given and self._parses(column, given):
            return f"strptime({quoted(column)}, {literal(given)})"
        if self._holds(column, _ISO):
            return quoted(column)
        formats = [form for form in sniffed if "%Y" in form and not given]
        swap = str.maketrans("dm", "md")
        swapped = [form.translate(swap) for form in formats if not form.startswith("%Y")]
        if self._parses(column, formats) and not self._parses(column, swapped):
            return f"strptime({quoted(column)}, {literal(formats)})"
        example = self._example(column, f"NOT {_ISO}")
        raise DataError(
            f"column '{column}' of {self._name} has times such as {example!r:.60}, in a form that "
            "is ambiguous or unknown. Write them as ISO 8601, or say how they are written, as in "
            "CsvSource(..., options={'timestampformat': '%d/%m/%Y %H:%M'})."
        )

    def _parses(self, column: str, formats: list[str]) -> bool:
        parsed = f"year(try_strptime(value, {literal(formats)})) > 999"
        return bool(formats) and self._holds(column, parsed)
