"""Parquet files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.parquet as pq

from feast_encodings.engine.parallel import in_parallel
from feast_encodings.errors import DataError
from feast_encodings.sources import source
from feast_encodings.sources.files import File, partition_types
from feast_encodings.sources.source import Piece, Source, digest, in_batches


@dataclass
class ParquetSource(Source):
    name: str
    event_time: str
    files: list[File]
    renames: Mapping[str, str]

    @cached_property
    def _footers(self) -> list[tuple[object, pq.FileMetaData]]:
        def footer(file: File) -> tuple[object, pq.FileMetaData]:
            with _explained(file):
                return file.identity(), pq.read_metadata(file.path, filesystem=file.filesystem)

        return (
            list(map(footer, self.files))
            if self.files[0].is_local
            else in_parallel(footer, self.files)
        )

    @cached_property
    def schema(self) -> pa.Schema:
        """Each column in a type that holds it in every file. A conflict is left for a reader."""
        types: dict[str, dict[pa.DataType, None]] = {}
        for _, footer in self._footers:
            for field in footer.schema.to_arrow_schema():
                datatype = (
                    field.type.value_type if pa.types.is_dictionary(field.type) else field.type
                )
                types.setdefault(field.name, {})[datatype] = None
        for column, datatype in partition_types(self.files).items():
            types.setdefault(column, {datatype: None})
        return pa.schema({self.renames.get(c, c): _common(list(each)) for c, each in types.items()})

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = []
        for file, (identity, footer) in zip(self.files, self._footers, strict=True):
            for number, (groups, rows) in enumerate(_runs_of_row_groups(footer)):
                state = identity and digest(
                    identity, groups, self.event_time, sorted(self.renames.items())
                )
                read = partial(_read, file, groups, self.schema, self.renames)
                pieces.append(Piece(f"{file.name}#{number}", state, read, rows))  # type: ignore[arg-type]
        return pieces


def _common(types: list[pa.DataType]) -> pa.DataType:
    if all(pa.types.is_timestamp(each) for each in types) and len({each.tz for each in types}) > 1:
        types = [pa.timestamp(each.unit, "UTC") for each in types]
    try:
        schemas = [pa.schema({"column": each}) for each in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.dense_union([pa.field(str(each), each) for each in types])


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
    groups: list[int],
    schema: pa.Schema,
    renames: Mapping[str, str],
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    stored = {new: old for old, new in renames.items()}
    with _explained(file), file.filesystem.open_input_file(file.path) as opened:
        footer = pq.read_metadata(opened)
        parquet = pq.ParquetFile(opened, metadata=footer, read_dictionary=repetitive_text(footer))
        present = [
            old for name in columns if (old := stored.get(name, name)) in parquet.schema_arrow.names
        ]
        if sum(footer.row_group(group).num_rows for group in groups) <= source.ROWS_IN_BATCH:
            tables = iter([parquet.read_row_groups(groups, present)])
        else:
            tables = in_batches(
                parquet.iter_batches(1 << 20, groups, present), parquet.schema_arrow
            )
        for table in tables:
            yield pa.table(
                {
                    name: file.column(table, stored.get(name, name), schema.field(name).type)
                    for name in columns
                }
            )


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
        raise DataError(
            f"{file.path} cannot be read as Parquet with the types of the source's other files. "
            f"Rewrite it, or leave it out of the path. {error}"
        ) from None
