"""Finding a source's files, and telling when one has changed."""

import glob
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import fs

from feast_encodings.errors import DefinitionError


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
        if name not in rows.column_names:
            value = pa.scalar(self.partition.get(name), pa.string()).cast(datatype)
            return pa.chunked_array([pa.repeat(value, rows.num_rows)])
        return rows[name] if pa.types.is_dictionary(rows[name].type) else rows[name].cast(datatype)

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
        time.sleep(min(max(stat.st_ctime + tick - time.time(), 0), tick))
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def find_files(source: str, filesystem: fs.FileSystem, path: str) -> list[File]:
    """A file, a folder's tree or a glob, without the files that writers hide with `.` or `_`."""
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
    files = [file for file in files if not any(map(_is_hidden, file.name.split("/")))]
    if not files:
        raise DefinitionError(
            f"source '{source}' has no file at {path}. Create it, or fix the path."
        )
    return files


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def partition_types(files: Sequence[File]) -> dict[str, pa.DataType]:
    """Text, unless all values are integers as written: "007" stays as it is."""
    values: dict[str, set[str | None]] = {}
    for file in files:
        for column, value in file.partition.items():
            values.setdefault(column, set()).add(value)
    return {
        column: pa.int64()
        if all(v is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", v) for v in each)
        else pa.string()
        for column, each in values.items()
    }
