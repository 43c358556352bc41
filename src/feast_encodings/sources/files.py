"""Finding a source's files, and telling when one has changed."""

import glob
import os
import time
from dataclasses import dataclass
from urllib.parse import unquote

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
