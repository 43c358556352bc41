"""A folder, local or remote, in which a file appears whole or not at all."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem


@dataclass(frozen=True)
class Folder:
    filesystem: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def at(cls, url: str) -> "Folder":
        return cls(*fsspec.url_to_fs(url, use_listings_cache=False))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, self.locate(name))

    def locate(self, name: str) -> str:
        return f"{self.path}/{name}"

    def names(self) -> list[str]:
        try:
            paths = self.filesystem.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        return [name for path in paths if not (name := path.rsplit("/", 1)[-1]).startswith(".")]

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            content: bytes = self.filesystem.cat_file(self.locate(name))
            return content
        return None

    def read_all(self, names: Sequence[str]) -> list[bytes | None]:
        return [self.read(name) for name in names]

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists. Of several writers, exactly one gets True."""
        try:
            self._write(name, content, overwrite=False)
        except FileExistsError:
            return False
        return True

    def replace(self, name: str, content: bytes) -> None:
        self._write(name, content, overwrite=True)

    def _write(self, name: str, content: bytes, *, overwrite: bool) -> None:
        if not isinstance(self.filesystem, LocalFileSystem):
            mode = "overwrite" if overwrite else "create"
            self.filesystem.pipe_file(self.locate(name), content, mode=mode)
            return
        draft = Path(self.locate(f".{uuid.uuid4().hex}"))
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            (os.replace if overwrite else os.link)(draft, self.locate(name))
        finally:
            draft.unlink(missing_ok=True)
