"""Finding a source's files, and telling when one has changed."""

import glob
import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import fs

from feast_encodings.errors import DataError, DefinitionError

#: What editors, downloads and writers that crashed leave beside the data.
_SPARE = "tmp|temp|bak|backup|old|orig|part|partial|inprogress|crdownload|crc|swp|_copying_"
_LEFTOVER = re.compile(rf"(\.({_SPARE})|~|_\$folder\$)$|\.inprogress\.", re.I)
#: A name that says "table" and then goes on, as p.parquet.1 does.
_EXTENDED = re.compile(
    r"\.(parquet|parq|pq|csv|tsv)[.-](?!(gz|gzip|zst|zstd|snappy|lz4|br|brotli)$)", re.I
)
_TABLE = re.compile(r"\.(parquet|parq|pq|csv|tsv)(\.(gz|zst))?$", re.I)

#: These keep files that are no longer part of the table, and a log that says which.
_TABLE_FORMATS = {
    "Delta": re.compile(r"(^|/)_delta_log/"),
    "Hudi": re.compile(r"(^|/)\.hoodie/"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json"),
}


@dataclass(frozen=True)
class File:
    filesystem: fs.FileSystem
    path: str
    #: Its path below the source's root.
    name: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def partition(self) -> dict[str, str | None]:
        """The values in Hive's `column=value` folders."""
        pairs = (folder.split("=", 1) for folder in self.name.split("/")[:-1] if "=" in folder)
        return {
            unquote(column): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for column, value in pairs
        }

    def column(self, rows: pa.Table, name: str, datatype: pa.DataType) -> pa.ChunkedArray:
        """From the file's rows, else from its folders, else null; in the source's type."""
        if (own := spelling(name, rows.column_names)) is None:
            folder = spelling(name, self.partition)
            value = pa.scalar(self.partition.get(folder or name), pa.string()).cast(datatype)
            return pa.chunked_array([pa.repeat(value, rows.num_rows)])
        column = rows[own]
        if pa.types.is_timestamp(column.type) and getattr(datatype, "unit", None) == "ns":
            column = within_nanoseconds(column)
        return column if pa.types.is_dictionary(column.type) else column.cast(datatype)

    def check_unchanged(self, identity: object | None) -> None:
        """Call it after reading. Rows of one state of the file must not meet those of another."""
        now = self.identity()
        if isinstance(now, tuple) and isinstance(identity, tuple):
            now, identity = now[1:], identity[1:]  # another machine may see another inode
        if now != identity:
            raise DataError(
                f"{self.path} changed while it was being read. Nothing was stored; run it again."
            )

    def identity(self) -> object | None:
        """Take it before reading the file. Size and mtime would miss a rewrite that keeps both."""
        if not self.is_local:
            with self.filesystem.open_input_file(self.path) as file:
                metadata = file.metadata()
            tag: bytes | None = metadata.get("ETag") or metadata.get("generation")
            return tag
        stat = os.stat(self.path)
        # No program can set ctime, but two writes within one tick of the clock share it.
        tick = 0.012 if stat.st_ctime_ns % 10**9 else 2.0
        if (wait := stat.st_ctime + tick - time.time()) > 0:
            time.sleep(min(wait, tick))
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def spelling(name: str, among: Collection[str]) -> str | None:
    """How a file spells a column. Warehouses change a name's case, and mean the same column."""
    if name in among:
        return name
    alike = [other for other in among if other.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def within_nanoseconds(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Nanoseconds reach from 1678 to 2261. A time beyond, such as 9999-12-31, stops at the edge."""
    first, last = (pa.scalar(datetime(year, 1, 1), times.type) for year in (1678, 2262))
    return pc.if_else(
        pc.less(times, first), first, pc.if_else(pc.greater(times, last), last, times)
    )


def is_delta_table(filesystem: fs.FileSystem, path: str) -> bool:
    log = filesystem.get_file_info(f"{path.rstrip('/')}/_delta_log")
    return bool(log.type == fs.FileType.Directory)


def find_files(source: str, filesystem: fs.FileSystem, path: str) -> list[File]:
    """A file, or the data files of a folder's tree or of a glob."""
    path = path.rstrip("/")
    match filesystem.get_file_info(path).type:
        case fs.FileType.File:
            return [File(filesystem, path, path.rsplit("/", 1)[-1])]
        case fs.FileType.Directory:
            root, roots = path, [path]
        case _:
            folders = path.split("/")
            fixed = next(
                (i for i, part in enumerate(folders) if glob.has_magic(part)), len(folders)
            )
            root = "/".join(folders[:fixed])
            roots = ArrowFSWrapper(filesystem).glob(path) if glob.has_magic(path) else []
    found = set()
    for info in filesystem.get_file_info(roots):
        inside = (
            [info]
            if info.is_file
            else filesystem.get_file_info(fs.FileSelector(info.path, recursive=True))
        )
        found |= {each.path for each in inside if each.is_file}
    files = [File(filesystem, each, each.removeprefix(f"{root}/")) for each in sorted(found)]
    _refuse_table_formats(source, filesystem, root, files)
    files = [file for file in files if _is_data(file.name)]
    _refuse_copies(source, files)
    if not files:
        raise DefinitionError(
            f"source '{source}' has no file at {path}. Create it, or fix the path."
        )
    return files


def _is_data(name: str) -> bool:
    *folders, file = name.split("/")
    parts = [folder for folder in folders if "=" not in folder] + [file]
    return not any(part.startswith((".", "_")) or _LEFTOVER.search(part) for part in parts)


def _refuse_copies(source: str, files: Sequence[File]) -> None:
    """A name such as p.parquet.1 or p.tmp.parquet may be more rows, or the same rows again."""
    names = {file.name for file in files}
    has_tables = any(map(_TABLE.search, names))
    for name in sorted(names):
        last = name.rsplit("/", 1)[-1]
        original = re.sub(rf"(\.({_SPARE})|( -)? copy)(?=\.)", "", name, flags=re.I)
        is_odd = has_tables and _EXTENDED.search(last) and not _TABLE.search(last)
        if is_odd or (original != name and original in names):
            raise DefinitionError(
                f"source '{source}' has the file '{name}', whose name suggests a copy of another. "
                "If it is one, remove it or narrow the path with a glob; if not, rename it."
            )


def _refuse_table_formats(
    source: str, filesystem: fs.FileSystem, root: str, files: Sequence[File]
) -> None:
    """Also where the path names only the data files, or one partition, of such a table."""
    top = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", root)
    names = [file.name for file in files]
    for folder in dict.fromkeys([root, top]):
        logs = [f"{folder}/{log}" for log in ("_delta_log", ".hoodie", "metadata")]
        for log in filesystem.get_file_info(logs):
            if log.type == fs.FileType.Directory:
                inside = filesystem.get_file_info(fs.FileSelector(log.path))
                names += [f"{log.base_name}/{each.base_name}" for each in inside]
    for table_format, log in _TABLE_FORMATS.items():
        if any(map(log.search, names)):
            remedy = (
                "Name the table's own folder, and pick rows with where="
                if table_format == "Delta"
                else "Read it through an offline store that knows the format, or export it"
            )
            raise DefinitionError(
                f"source '{source}' names files of a {table_format} table, which keeps rows that "
                f"were overwritten or deleted, so its files are not its rows. {remedy}."
            )


def partition_types(files: Sequence[File]) -> dict[str, pa.DataType]:
    """Text, unless all values are integers as written: "007" stays as it is."""
    values: dict[str, set[str | None]] = {}
    for file in files:
        for column, value in file.partition.items():
            values.setdefault(spelling(column, values) or column, set()).add(value)
    return {
        column: pa.int64()
        if all(v is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", v) for v in each)
        else pa.string()
        for column, each in values.items()
    }
