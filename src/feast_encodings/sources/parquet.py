"""Parquet files."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from feast_encodings.common.parallel import in_parallel
from feast_encodings.errors import DataError
from feast_encodings.sources import interface as source
from feast_encodings.sources.files import File, partition_types, spelling, within_nanoseconds
from feast_encodings.sources.interface import Piece, Source, digest, in_batches
from feast_encodings.sources.notes import NoteFolder, noted

Result = TypeVar("Result")

#: What a footer says: the file's schema, and its runs of row groups with their rows.
_Footer = tuple[str, list[tuple[list[int], int]]]
_NOTES = TypeAdapter(dict[str, _Footer])
#: With fewer files than this, reading their footers is as quick as reading notes.
_MANY_FILES = 20


@dataclass
class ParquetSource(Source):
    name: str
    event_time: str
    files: list[File]
    renames: Mapping[str, str]
    #: Where files differ in a column's case, it is spelled as here, or else as in the first file.
    asked: Sequence[str] = ()
    note_folder: NoteFolder | None = None

    @cached_property
    def _identities(self) -> list[object]:
        return self._each(File.identity, self.files)

    @cached_property
    def _states(self) -> list[str | None]:
        how = digest(self.event_time, sorted(self.renames.items()), source.ROWS_IN_BATCH)[:8]
        return [f"{identity}{how}" if identity else None for identity in self._identities]

    @cached_property
    def _footers(self) -> list[_Footer]:
        def footer(file: File) -> _Footer:
            found = pq.read_metadata(file.path, filesystem=file.filesystem)
            schema = _schema_of(found).serialize().to_pybytes()
            return b64encode(zlib.compress(schema)).decode(), _runs_of_row_groups(found)

        def read(numbers: list[int]) -> list[_Footer]:
            return self._each(footer, [self.files[number] for number in numbers])

        folder = self.note_folder if len(self.files) >= _MANY_FILES else None
        return noted(folder, _NOTES, self._states, read)

    def _each(self, work: Callable[[File], Result], files: list[File]) -> list[Result]:
        def explained(file: File) -> Result:
            try:
                return work(file)
            except (OSError, pa.ArrowException) as error:
                raise _unreadable(file, error) from None

        is_local = self.files[0].is_local
        return list(map(explained, files)) if is_local else in_parallel(explained, files)

    @cached_property
    def schema(self) -> pa.Schema:
        """Each column in a type that holds it in every file. A conflict is left for a reader."""
        types: dict[str, dict[pa.DataType, None]] = {}
        stored = {new: old for old, new in self.renames.items()}
        preferred = [*self.renames, *(name for name in self.asked if name not in stored)]

        def name_of(column: str, beside: Collection[str]) -> str:
            name = spelling(column, types) or spelling(column, preferred) or column
            return name if spelling(name, beside) == column else column

        for packed in dict.fromkeys(schema for schema, _ in self._footers):
            own = pa.ipc.read_schema(pa.py_buffer(zlib.decompress(b64decode(packed))))
            for field in own:
                datatype = (
                    field.type.value_type if pa.types.is_dictionary(field.type) else field.type
                )
                types.setdefault(name_of(field.name, own.names), {})[datatype] = None
        for column, datatype in partition_types(self.files).items():
            types.setdefault(name_of(column, [column]), {datatype: None})
        return pa.schema({self.renames.get(c, c): _common(list(each)) for c, each in types.items()})

    @cached_property
    def pieces(self) -> list[Piece]:
        found = zip(self.files, self._identities, self._states, self._footers, strict=True)
        return [
            Piece(
                f"{file.name}#{number}",
                state,
                partial(_read, file, identity, groups, self.schema, self.renames),
                rows,
            )
            for file, identity, state, (_, runs) in found
            for number, (groups, rows) in enumerate(runs)
        ]


def _int96(footer: pq.FileMetaData) -> list[str]:
    """Spark's and Hive's timestamps. Read as nanoseconds, Arrow's default, 9999 wraps to 1816."""
    columns = map(footer.schema.column, range(footer.num_columns))
    return [column.path for column in columns if column.physical_type == "INT96"]


def _schema_of(footer: pq.FileMetaData) -> pa.Schema:
    wide = _int96(footer)
    return pa.schema(
        field.with_type(pa.timestamp("us", field.type.tz)) if field.name in wide else field
        for field in footer.schema.to_arrow_schema()
    )


def _common(types: list[pa.DataType]) -> pa.DataType:
    conflict = pa.dense_union([pa.field(str(each), each) for each in types])
    if any(map(pa.types.is_decimal, types)) and any(map(pa.types.is_floating, types)):
        return conflict  # Arrow would round the decimals
    if all(pa.types.is_timestamp(each) for each in types) and len({each.tz for each in types}) > 1:
        types = [pa.timestamp(each.unit, "UTC") for each in types]
    try:
        schemas = [pa.schema({"column": each}) for each in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return conflict


def _runs_of_row_groups(footer: pq.FileMetaData) -> list[tuple[list[int], int]]:
    runs: list[tuple[list[int], int]] = [([], 0)]
    for group in range(footer.num_row_groups):
        rows = footer.row_group(group).num_rows
        if runs[-1][0] and runs[-1][1] + rows > source.ROWS_IN_BATCH:
            runs.append(([], 0))
        runs[-1] = [*runs[-1][0], group], runs[-1][1] + rows
    return runs


def _read(
    file: File,
    identity: object | None,
    groups: list[int],
    schema: pa.Schema,
    renames: Mapping[str, str],
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    stored = {new: old for old, new in renames.items()}
    olds = {name: stored.get(name, name) for name in columns}
    with _explained(file), file.filesystem.open_input_file(file.path) as opened:
        file.check_unchanged(identity)
        footer = pq.read_metadata(opened)
        own = footer.schema.to_arrow_schema().names
        present = list(dict.fromkeys(filter(None, (spelling(old, own) for old in olds.values()))))
        wide = [name for name in _int96(footer) if name in present]
        tables = _tables(opened, footer, groups, present, "us")
        finer = _tables(opened, footer, groups, wide, "ns") if wide else repeat(pa.table({}))
        for table, nanoseconds in zip(tables, finer, strict=False):
            file.check_unchanged(identity)
            found = {n: file.column(table, old, schema.field(n).type) for n, old in olds.items()}
            for name, old in olds.items():
                if (column := spelling(old, own)) in wide:
                    found[name] = _with_nanoseconds(found[name], nanoseconds[column])
            yield pa.table(found)


def _tables(
    opened: pa.NativeFile, footer: pq.FileMetaData, groups: list[int], columns: list[str], unit: str
) -> Iterator[pa.Table]:
    parquet = pq.ParquetFile(
        opened,
        metadata=footer,
        read_dictionary=repetitive_text(footer),
        coerce_int96_timestamp_unit=unit,
    )
    if sum(footer.row_group(group).num_rows for group in groups) <= source.ROWS_IN_BATCH:
        return iter([parquet.read_row_groups(groups, columns)])
    return in_batches(parquet.iter_batches(1 << 20, groups, columns), parquet.schema_arrow)


def _with_nanoseconds(times: pa.ChunkedArray, wrapped: pa.ChunkedArray) -> pa.ChunkedArray:
    """Microseconds, unless the times have finer digits. `wrapped` has those, from 1678 to 2261."""
    held = within_nanoseconds(times)
    fine = pa.timestamp("ns", times.type.tz)
    exact = pc.if_else(pc.equal(held, times), wrapped.cast(fine), held.cast(fine))
    return times if exact.equals(held.cast(fine)) else exact


def repetitive_text(footer: pq.FileMetaData) -> list[str]:
    """The text columns that Parquet holds as codes. Read that way, they are never spelled out."""
    if not footer.num_row_groups:
        return []
    group, schema = footer.row_group(0), footer.schema.to_arrow_schema()
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    return [
        column.path_in_schema
        for column in map(group.column, range(group.num_columns))
        if column.path_in_schema in texts and column.total_uncompressed_size < 4 * group.num_rows
    ]


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise _unreadable(file, error) from None


def _unreadable(file: File, error: Exception) -> DataError:
    return DataError(
        f"{file.path} cannot be read as Parquet with the types of the source's other files. "
        f"Rewrite it, or leave it out of the path. {error}"
    )
