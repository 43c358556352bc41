"""CSV and TSV, read by DuckDB. This adds only what an encoding cannot leave to a guess: a key is
never retyped, and a day is never taken for a month."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import fs

from feast_encodings.engine.database import connect
from feast_encodings.errors import DataError, DefinitionError
from feast_encodings.sources.files import File
from feast_encodings.sources.parquet import partition_types
from feast_encodings.sources.query import quoted
from feast_encodings.sources.source import Piece, Source, digest, in_batches

EXTENSIONS = r"\.(csv|tsv|txt)(\.gz|\.zst)?$"

# A key gets the first of these types that loses nothing of any of its values.
_LOSSLESS = {
    "BIGINT": r"regexp_full_match({0}, '(0|-?[1-9][0-9]*)(\.0)?')"
    " AND TRY_CAST({0} AS BIGINT) IS NOT NULL",
    "BOOLEAN": "lower({0}) IN ('true', 'false')",
    "DOUBLE": "CAST(TRY_CAST({0} AS DOUBLE) AS VARCHAR) = {0}",
}


@dataclass(frozen=True)
class Roles:
    """What the definition does with columns, by their names in the file."""

    #: None stands for every column but the times.
    keys: Sequence[str] | None
    times: Sequence[str]
    numbers: Sequence[str]


@dataclass(frozen=True)
class _Reading:
    """How to read one file: DuckDB's options, and an expression for each column."""

    file: File
    options: Mapping[str, Any]
    columns: Mapping[str, str]


@dataclass
class CsvFiles(Source):
    name: str
    event_time: str
    files: list[File]
    renames: Mapping[str, str]
    options: Mapping[str, Any]
    roles: Roles
    memory_limit: int | None = None

    @cached_property
    def _identities(self) -> list[object | None]:
        return [file.identity() for file in self.files]

    @cached_property
    def _readings(self) -> list[_Reading]:
        if bad := [name for name in self.options if not re.fullmatch(r"[a-z_]+", name)]:
            raise DefinitionError(f"{bad[0]!r} is not an option of DuckDB's read_csv. Remove it.")
        assert self._identities  # taken before the first read
        inspected = [self._inspect(file) for file in self.files]
        for key in {key for _, types in inspected for key in types}:
            fits = [types[key] for _, types in inspected if key in types]
            datatype = next(
                (t for t in _LOSSLESS if fits and all(t in each for each in fits)), None
            )
            for reading, types in inspected:
                if datatype and key in types:
                    reading.columns[key] = f"CAST({quoted(key)} AS {datatype})"  # type: ignore[index]
        return [reading for reading, _ in inspected]

    @cached_property
    def schema(self) -> pa.Schema:
        schemas = []
        for reading in self._readings:
            with self._opened(reading.file) as read:
                found = read(
                    "read_csv",
                    ", ".join(f"{sql} AS {quoted(c)}" for c, sql in reading.columns.items()),
                    reading.options,
                    "LIMIT 0",
                )
                schemas.append(found.to_arrow_table().schema)
        types = {field.name: field.type for schema in reversed(schemas) for field in schema}
        types = {name: types[name] for schema in schemas for name in schema.names}
        return pa.schema(
            {
                self.renames.get(c, c): t
                for c, t in (
                    types | {c: t for c, t in partition_types(self.files).items() if c not in types}
                ).items()
            }
        )

    @cached_property
    def pieces(self) -> list[Piece]:
        def piece(number: int, file: File, identity: object | None) -> Piece:
            state = (
                digest(identity, self.event_time, self.renames, self.options) if identity else None
            )
            return Piece(file.name, state, lambda columns: self._batches(number, columns))

        return [
            piece(n, *each) for n, each in enumerate(zip(self.files, self._identities, strict=True))
        ]

    def _batches(self, number: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        reading, stored = self._readings[number], {new: old for old, new in self.renames.items()}
        partition = reading.file.partition
        olds = {name: stored.get(name, name) for name in columns}
        if lacking := [
            old for old in olds.values() if old not in reading.columns and old not in partition
        ]:
            raise DataError(f"{reading.file.path} has no column '{lacking[0]}'. Check its header.")
        select = ", ".join(
            f"{reading.columns[old]} AS {quoted(name)}"
            for name, old in olds.items()
            if old in reading.columns
        )
        with self._opened(reading.file) as read:
            reader = read("read_csv", select, reading.options).to_arrow_reader(1 << 19)
            for table in in_batches(reader, reader.schema):
                for name in (name for name in columns if name not in table.column_names):
                    value = pa.scalar(partition[olds[name]], pa.string()).cast(
                        self.schema.field(name).type
                    )
                    table = table.append_column(name, pa.repeat(value, table.num_rows))
                yield table

    def _inspect(self, file: File) -> tuple[_Reading, dict[str, list[str]]]:
        """A reading with its keys as text, and the types that each key would fit."""
        options = {"sample_size": -1, "hive_partitioning": False, **self.options}
        with self._opened(file) as read:

            def sniff() -> dict[str, Any]:
                row: dict[str, Any] = (
                    read("sniff_csv", "*", options).to_arrow_table().to_pylist()[0]
                )
                return row | {
                    "types": {column["name"]: column["type"] for column in row["Columns"]}
                }

            sniffed = sniff()
            numbers = [name for name in self.roles.numbers if name in sniffed["types"]]
            if sniffed["Delimiter"] == ";" and any(
                sniffed["types"][n] == "VARCHAR" for n in numbers
            ):
                # Decimal commas go with semicolons, but 1,234 alone could be a thousand and more.
                certain = " OR ".join(
                    f"regexp_matches({quoted(n)}, ',([0-9]{{1,2}}|[0-9]{{4,}})$|^-?0,')"
                    for n in numbers
                )
                if read(
                    "read_csv", "1", options | {"all_varchar": True}, f"WHERE {certain} LIMIT 1"
                ).fetchall():
                    options = {"decimal_separator": ","} | options
                    sniffed = sniff()
            keys = self.roles.keys
            if keys is None:
                keys = [name for name in sniffed["types"] if name not in self.roles.times]
            own = [
                name for name in (*keys, *self.roles.times, *numbers) if name in sniffed["types"]
            ]
            declared = options.get("types") or {}
            text = [
                name
                for name in own
                if name not in declared
                and (name not in numbers or sniffed["types"][name] == "VARCHAR")
            ]
            options |= {"types": {**dict.fromkeys(text, "VARCHAR"), **declared}} if text else {}

            def holds(condition: str, name: str) -> bool:
                """For every value that is not null."""
                test = f"coalesce({condition.format(quoted(name))}, false)"
                failing = f"WHERE {quoted(name)} IS NOT NULL AND NOT {test} LIMIT 1"
                return not read("read_csv", "1", options, failing).fetchall()

            columns = {name: quoted(name) for name in sniffed["types"]}
            for name in (name for name in text if name in numbers):
                if not holds("false", name):
                    raise DataError(
                        f"column '{name}' of {file.path} is not all numbers. For text labels pass "
                        "positive= or classes= to the Target. Or tell CsvSource how they are "
                        "written: options={'decimal_separator': ','}, 'thousands', or 'nullstr'."
                    )
                columns[name] = "CAST(NULL AS DOUBLE)"
            for name in (name for name in text if name in self.roles.times):
                columns[name] = self._time(file, name, sniffed, holds)
            keys = [name for name in text if name in keys and name not in self.roles.times]
            fits = {key: [t for t, test in _LOSSLESS.items() if holds(test, key)] for key in keys}
        return _Reading(file, options, columns), fits

    def _time(self, file: File, name: str, sniffed: dict[str, Any], holds: Any) -> str:
        """ISO text stays text, which keeps its nanoseconds."""
        given = [self.options[o] for o in ("timestampformat", "dateformat") if o in self.options]
        if not given and holds(
            r"regexp_matches({0}, '^\d\d\d\d-\d\d-\d\d($|[T ]\d\d:[^A-Y]*$)')", name
        ):
            return quoted(name)
        for layout in given or filter(None, (sniffed["TimestampFormat"], sniffed["DateFormat"])):
            parsed, swapped = (
                "try_strptime({0}, '"
                + each.replace("'", "''").replace("{", "{{").replace("}", "}}")
                + "')"
                for each in (
                    layout,
                    re.sub("%[dm]", lambda m: "%m" if m[0] == "%d" else "%d", layout),
                )
            )
            in_doubt = "%y" in layout or (
                not layout.startswith("%Y") and holds(f"{swapped} IS NOT NULL", name)
            )
            if holds(f"{parsed} IS NOT NULL", name) and (given or not in_doubt):
                return parsed.format(quoted(name))
        raise DataError(
            f"the times in column '{name}' of {file.path} are not ISO 8601, and the order of day, "
            "month and year in them is ambiguous or not the one given. Say how they are written, "
            "as in CsvSource(..., options={'timestampformat': '%d/%m/%Y %H:%M:%S'})."
        )

    @contextmanager
    def _opened(self, file: File) -> Iterator[Any]:
        with ExitStack() as stack:
            connection, path = stack.enter_context(connect(self.memory_limit)), file.path
            if not file.is_local:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                path = f"{folder}/{file.name.split('/')[-1]}"
                fs.copy_files(file.path, path, source_filesystem=file.filesystem)

            def read(function: str, select: str, options: Mapping[str, Any], rest: str = "") -> Any:
                arguments = "".join(f", {name} = ${name}" for name in options)
                sql = f"SELECT {select} FROM {function}($path{arguments}) {rest}"
                return connection.execute(
                    sql, {"path": re.sub(r"([*?\[])", r"[\1]", path), **options}
                )

            try:
                yield read
            except (duckdb.Error, OSError) as error:
                raise DataError(
                    f"{file.path} cannot be read as CSV. Pass any option that DuckDB suggests in "
                    f"CsvSource(..., options=). {error}"
                ) from None
