"""One CSV file as rows of text, or an error that names the line that is no row."""

import io
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import duckdb
import pyarrow as pa

from feast_encodings.common import scratch
from feast_encodings.common.database import connect
from feast_encodings.common.sql import quoted
from feast_encodings.errors import DataError
from feast_encodings.sources.csv.header import FIRST_LINES, Header, find_header
from feast_encodings.sources.csv.options import CsvOptions
from feast_encodings.sources.files import File

#: Arrow's words for DuckDB's.
_COMPRESSIONS = {"auto": "detect", "auto_detect": "detect", "none": None, "uncompressed": None}


@dataclass(frozen=True)
class CsvText:
    file: File
    #: The file's, from before any of it was read.
    identity: object
    options: CsvOptions
    memory_limit: int | None

    def header(self, wanted: Collection[str]) -> Header:
        with self._explained(), self._decoded() as text, self._connect() as connection:
            first = islice(text, int(self.options.get("skip", 0)) + FIRST_LINES)
            lines = [line.removeprefix("\ufeff") for line in first]
            return find_header(connection, self.file.path, lines, self.options, wanted)

    @contextmanager
    def rows(self, header: Header) -> Iterator[duckdb.DuckDBPyRelation]:
        """With the columns c0, c1 and so on. Lines that are no rows raise when the block ends."""
        with (
            self._explained(),
            scratch.folder() as folder,
            self._connect() as connection,
        ):
            # DuckDB takes mixed line ends only in a lax mode that also cuts long rows short, and
            # most encodings only with a download. So it reads a copy, in UTF-8 and with \n.
            path = Path(folder, "rows.csv")
            with self._decoded() as text, path.open("w", encoding="utf-8", newline="") as copy:
                for _ in range(header.lines_above):
                    text.readline()
                shutil.copyfileobj(text, copy, 1 << 20)
            self.file.check_unchanged(self.identity)
            is_strict = not self.options.get("ignore_errors")
            options = CsvOptions(self.options, store_rejects=is_strict)
            if options.get("null_padding"):
                options["parallel"] = False  # or DuckDB refuses quoted line breaks
            yield connection.sql(f"SELECT {_cells(header)} FROM {header.read_csv(path, options)}")
            if is_strict:
                self._check_lines(connection, header)

    def _connect(self) -> duckdb.DuckDBPyConnection:
        return connect(self.memory_limit, autoinstall_known_extensions=False)

    def _decoded(self) -> TextIO:
        given = str(self.options.get("compression", "auto")).lower()
        stream = self.file.filesystem.open_input_stream(
            self.file.path, compression=_COMPRESSIONS.get(given, given)
        )
        return io.TextIOWrapper(stream, self.options.get("encoding", "utf-8"))

    def _check_lines(self, connection: duckdb.DuckDBPyConnection, header: Header) -> None:
        """A line of spaces is the only one that may be passed over."""
        rejected = connection.sql(
            r"SELECT line, csv_line, error_type, error_message FROM reject_errors "
            r"WHERE regexp_matches(csv_line, '\S') ORDER BY line LIMIT 1"
        ).fetchall()
        for line, text, kind, message in rejected:
            raise DataError(
                f"line {header.lines_above + line} of {self.file.path} is not a row of "
                f"{len(header.columns)} cells: {text.strip()!r:.200}. {self._remedy(kind, message)}"
            )

    def _remedy(self, kind: str, message: str) -> str:
        spell = self.options.spell
        if kind == "MISSING COLUMNS":
            return f"It is short. Mend it, or add nulls with {spell('null_padding', True)}."
        if kind == "UNQUOTED VALUE":
            backslash = spell("escape", "\\")
            return (
                f"A quote does not end with its cell. Mend it, or pass {backslash} if quotes are "
                f"escaped so, or {spell('quote', '')} if they are plain text."
            )
        reason = "It is too long" if kind == "TOO MANY COLUMNS" else message.rstrip(".\n")
        return f"{reason}. Mend it, or leave out such lines with {spell('ignore_errors', True)}."

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            spell = self.options.spell
            raise DataError(
                f"{self.file.path} is not {self.options.get('encoding', 'UTF-8')} text. Name its "
                f"encoding: {spell('encoding', 'cp1252')} for Windows-1252, or "
                f"{spell('encoding', 'utf-16')} for UTF-16."
            ) from None
        except DataError:
            raise
        except (duckdb.Error, pa.ArrowException, OSError, LookupError, ValueError) as error:
            raise DataError(
                f"{self.file.path} cannot be read as CSV. Check the file and its options, which "
                f"are passed as in {self.options.spell('delim', ';')}. {error}"
            ) from None


def _cells(header: Header) -> str:
    cells = []
    for number, (name, declared) in enumerate(header.columns.items()):
        cell = quoted(name)
        if header.is_spaced and number and declared in (None, "VARCHAR"):
            cell = f"nullif(CASE WHEN {cell} ^@ ' ' THEN {cell}[2:] ELSE {cell} END, '')"
        cells.append(f"{cell} AS c{number}")
    return ", ".join(cells)
