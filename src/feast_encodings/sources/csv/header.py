"""Where the table in a CSV file starts, and what its columns are called.

DuckDB's sniffer is shown only the header. Shown the rows, it picks whichever quote, comment or
first line makes them look regular, and so can drop or merge rows without a word.
"""

import glob
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import duckdb

from feast_encodings.common import scratch
from feast_encodings.common.sql import literal, quoted
from feast_encodings.errors import DataError
from feast_encodings.sources.csv.options import CsvOptions

#: The header must be among this many lines.
FIRST_LINES = 100

#: Options that are carried out before DuckDB sees the text.
_OF_THE_FILE = {"encoding", "compression", "new_line", "skip"}
_OF_NAMES = {"names", "column_names", "columns"}
_OF_TYPES = {"types", "dtypes", "column_types", "columns"}
#: Options whose outcome a Header holds.
_OF_THE_HEADER = {"sep", "delimiter", "normalize_names", *_OF_NAMES, *_OF_TYPES}


@dataclass(frozen=True)
class Header:
    lines_above: int
    delimiter: str
    #: Whether a space follows each delimiter. It is then no part of the values either.
    is_spaced: bool
    #: False if options name the columns, and the first line is a row.
    is_written: bool
    #: Each column, with its type if an option declares one.
    columns: dict[str, str | None]

    def read_csv(self, path: Path, options: CsvOptions) -> str:
        """SQL for the rows of a file that starts at this header. Nothing is left to a guess."""
        given = {n: v for n, v in _arguments(options).items() if n not in _OF_THE_HEADER}
        found = {
            "auto_detect": False,
            "delim": self.delimiter,
            "header": self.is_written,
            "columns": {name: declared or "VARCHAR" for name, declared in self.columns.items()},
        }
        return _call("read_csv", path, given | found)


def find_header(
    connection: duckdb.DuckDBPyConnection,
    name: str,
    lines: Sequence[str],
    options: CsvOptions,
    wanted: Collection[str],
) -> Header:
    """The first line that names two wanted columns, or else one: a title may be one's name."""
    best, most, headers = None, 0, []
    for header in _candidates(connection, lines, options):
        headers.append(header)
        if (count := len(set(wanted) & set(respelled(list(header.columns), wanted)))) > most:
            best, most = header, count
        if most >= min(2, len(wanted)):
            break
    if not headers:
        raise DataError(f"{name} is empty. Give it a header, or leave it out of the path.")
    if best is None:
        raise DataError(
            f"{name} has none of the columns {sorted(wanted)!r:.200}; its first line reads "
            f"{list(headers[0].columns)!r:.200}. Check the names, or say how it is written, as "
            f"with {options.spell('delim', ':')}, `quote`, `encoding` or `skip`."
        )
    for above in headers[: headers.index(best)]:
        cells = lines[above.lines_above].split(best.delimiter)
        filled = sum(1 for cell in cells if cell.strip())
        if len(cells) == len(best.columns) and filled > max(len(cells) / 2, 1):
            raise DataError(
                f"line {above.lines_above + 1} of {name} looks like a row, but the header is on "
                f"line {best.lines_above + 1}. Move the header up, or leave out the lines above "
                f"it with {options.spell('skip', best.lines_above)}."
            )
    return best


def respelled(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """The names, in the letter case that is wanted. One that is already right comes first."""
    lowered = {name.lower() for name in names}

    def written(name: str) -> str:
        """DuckDB reads the header `K,k` as `K,k_1`."""
        stem = name.removesuffix("_1")
        was_renamed = stem.lower() in lowered and stem not in names and name not in wanted
        return stem if was_renamed and stem in wanted else name

    exact = list(map(written, names))
    lacking = {name.lower(): name for name in wanted if name not in exact}
    return [name if name in wanted else lacking.get(name.lower(), name) for name in exact]


def _candidates(
    connection: duckdb.DuckDBPyConnection, lines: Sequence[str], options: CsvOptions
) -> Iterator[Header]:
    """Each line that can be a header, read as one. If none can, DuckDB's reason is raised."""
    numbers = [n for n in range(int(options.get("skip", 0)), len(lines)) if lines[n].strip()]
    failures = []
    for number in numbers:
        try:
            yield _sniffed(connection, lines, number, options)
        except duckdb.Error as error:
            failures.append(error)
    if failures and len(failures) == len(numbers):
        raise failures[0]


def _sniffed(
    connection: duckdb.DuckDBPyConnection, lines: Sequence[str], number: int, options: CsvOptions
) -> Header:
    line, arguments = lines[number], _arguments(options)
    arguments |= {"auto_detect": True, "skip": 0}
    if both := arguments.pop("columns", None):  # the sniffer would check these types on the header
        arguments |= {"names": list(both), "types": list(both.values())}
    has_header = arguments.get("header", not _OF_NAMES & options.keys())
    arguments |= {"header": has_header, "ignore_errors": not has_header}
    # Text that ends within quotes goes on in the next line.
    starts = [text for text in accumulate(lines[number:]) if text.count('"') % 2 == 0] or [line]
    with scratch.folder() as folder:
        # With no header, only the rows can show the delimiter.
        (path := Path(folder, "header.csv")).write_bytes(starts[0 if has_header else -1].encode())
        sql = f"SELECT Delimiter, Columns FROM {_call('sniff_csv', path, arguments)}"
        ((delimiter, columns),) = connection.sql(sql).fetchall()
    names = [column["name"] for column in columns]
    types: Any = next((options[name] for name in _OF_TYPES & options.keys()), {})
    declared = types if isinstance(types, dict) else names[: len(types)]
    cells = [cell.strip(' "\n').lower() for cell in line.split(delimiter)]
    return Header(
        lines_above=number,
        delimiter=delimiter,
        is_spaced=line.count(delimiter + " ") == line.count(delimiter) > 0,
        is_written=has_header or cells == [name.lower() for name in names],
        columns={c["name"]: c["type"] if c["name"] in declared else None for c in columns},
    )


def _arguments(options: CsvOptions) -> dict[str, Any]:
    quote = options.get("quote", '"')
    fixed = {"quote": quote, "escape": quote, "comment": "", "hive_partitioning": False}
    return fixed | {name: value for name, value in options.items() if name not in _OF_THE_FILE}


def _call(function: str, path: Path, arguments: dict[str, Any]) -> str:
    named = "".join(f", {quoted(name)} = {literal(value)}" for name, value in arguments.items())
    return f"{function}({literal(glob.escape(str(path)))}{named})"
