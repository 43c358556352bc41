"""CSV and TSV files as one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import pyarrow as pa
from pydantic import TypeAdapter

from feast_encodings.common.arrays import is_text
from feast_encodings.common.database import connect
from feast_encodings.errors import DataError
from feast_encodings.labels.timestamps import parse_times
from feast_encodings.sources.csv.columns import Inspection, Roles, inspect, on_column
from feast_encodings.sources.csv.forms import TEXT, Form
from feast_encodings.sources.csv.header import respelled
from feast_encodings.sources.csv.options import CsvOptions
from feast_encodings.sources.csv.text import CsvText
from feast_encodings.sources.files import File, partition_types
from feast_encodings.sources.interface import Piece, Source, digest, in_batches
from feast_encodings.sources.notes import NoteFolder, noted

EXTENSIONS = r"\.(csv|tsv|txt)(\.gz|\.zst)?$"

#: Raise it when a file may read otherwise than before, or the lists of forms change. Stored labels
#: and notes are then made anew.
_REVISION = 2
_NOTES = TypeAdapter(dict[str, Inspection])


@dataclass(frozen=True)
class _Column:
    """A column in one file."""

    position: int
    forms: Sequence[Form]
    is_empty: bool


@dataclass
class CsvFiles(Source):
    name: str
    event_time: str
    files: list[File]
    renames: Mapping[str, str]
    options: CsvOptions
    roles: Roles
    memory_limit: int | None = None
    note_folder: NoteFolder | None = None

    def __post_init__(self) -> None:
        self._texts = [
            CsvText(file, file.identity(), self.options, self.memory_limit) for file in self.files
        ]

    @cached_property
    def schema(self) -> pa.Schema:
        names = dict.fromkeys(name for columns in self._columns for name in columns)
        types = {name: self._common_type(name) for name in names}
        types |= {
            name: each for name, each in partition_types(self.files).items() if name not in types
        }
        return pa.schema({self.renames.get(name, name): each for name, each in types.items()})

    @cached_property
    def pieces(self) -> list[Piece]:
        return [
            Piece(text.file.name, self._state(text), partial(self._batches, number))
            for number, text in enumerate(self._texts)
        ]

    def _state(self, text: CsvText, *more: object) -> str | None:
        how = _REVISION, self.event_time, sorted(self.renames.items()), sorted(self.options.items())
        return digest(text.identity, how, *more) if text.identity else None

    @cached_property
    def _inspections(self) -> list[Inspection]:
        def inspected(numbers: list[int]) -> list[Inspection]:
            return [inspect(self._texts[number], self.roles) for number in numbers]

        states = [self._state(text, self.roles) for text in self._texts]
        return noted(self.note_folder, _NOTES, states, inspected)

    @cached_property
    def _columns(self) -> list[dict[str, _Column]]:
        """Of each file, under the names that the definition or an earlier file gives them."""
        files, known = [], self.roles.wanted
        forms_of = cache(partial(self.roles.forms, options=self.options))
        for inspection in self._inspections:
            written, columns = inspection.header.columns, {}
            names = respelled(respelled(list(written), self.roles.wanted), known)
            for position, (name, declared, fits) in enumerate(
                zip(names, written.values(), inspection.fits, strict=True)
            ):
                forms = [_declared(declared)] if declared else forms_of(name)
                fitting = forms if fits is None else [forms[number] for number in fits]
                columns[name] = _Column(position, fitting, fits is None and not declared)
            files.append(columns)
            known = known | columns.keys()
        return files

    def _common_type(self, name: str) -> pa.DataType:
        """The first type that the column fits in every file."""
        found = [columns[name] for columns in self._columns if name in columns]
        if name not in self.roles.wanted and all(column.is_empty for column in found):
            return TEXT.datatype
        types = [[form.datatype for form in column.forms] for column in found]
        for datatype in types[0]:
            if all(datatype in each for each in types):
                return datatype
        raise DataError(
            f"column '{name}' is {' in some files and '.join({str(each[0]) for each in types})} "
            "in others. Write it one way in all."
        )

    def _batches(self, number: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        text, present = self._texts[number], self._columns[number]
        stored = {new: old for old, new in self.renames.items()}
        olds = {name: stored.get(name, name) for name in columns}
        if lacking := set(olds.values()) - present.keys() - text.file.partition.keys():
            raise DataError(f"{text.file.path} has no column '{min(lacking)}'. Check its header.")
        types = {old: self.schema.field(name).type for name, old in olds.items()}
        read = [old for old in types if old in present]
        with text.rows(self._inspections[number].header) as rows:
            if self.roles.times:  # where rows need a time, one of empty cells is only padding
                rows = rows.filter(f"trim(concat({', '.join(rows.columns)})) <> ''")
            selected = ", ".join(_sql(present[old], types[old]) for old in read)
            reader = rows.select(selected or "*").to_arrow_reader(1 << 19)
            for batch in in_batches(reader, reader.schema):
                table = batch.rename_columns(read) if read else batch
                yield pa.table(
                    {name: _typed(text.file, table, old, types[old]) for name, old in olds.items()}
                )


@cache
def _declared(name: str) -> Form:
    """DuckDB has already read the column in the type that an option names."""
    with connect(None) as connection:
        nothing = connection.sql(f"SELECT CAST(NULL AS {connection.sqltype(name)})")
        return Form(nothing.to_arrow_table().schema.types[0], "value")


def _sql(column: _Column, datatype: pa.DataType) -> str:
    form = next(form for form in column.forms if form.datatype == datatype)
    return f"{on_column(form.sql, column.position)} AS typed{column.position}"


def _typed(file: File, rows: pa.Table, name: str, datatype: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_timestamp(datatype) and name in rows.column_names and is_text(rows[name].type):
        return pa.chunked_array([parse_times(rows[name], datatype.unit).cast(datatype)])
    return file.column(rows, name, datatype)
