"""A folder, local or remote, in which a file appears whole or not at all."""

import os
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from feast_encodings.errors import DefinitionError, StorageError

#: Seconds before each further attempt to create a file in an object store.
_WAITS = (0.05, 0.2, 0.8, 2.0)


@dataclass(frozen=True)
class Folder:
    filesystem: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def at(cls, url: str, options: Mapping[str, Any]) -> "Folder":
        try:
            return cls(*fsspec.url_to_fs(url, use_listings_cache=False, **options))
        except (ImportError, ValueError) as error:
            raise DefinitionError(
                f"cannot keep versions on {url.partition(':')[0]}://. For S3, install this "
                f"package's `s3` extra; for GCS, `gcs`. {error}"
            ) from None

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

    def has(self, name: str) -> bool:
        return bool(self.filesystem.exists(self.locate(name)))

    def sizes(self) -> dict[str, int]:
        """Of every file, with those that a crashed writer left half done."""
        with suppress(FileNotFoundError):
            files = self.filesystem.ls(self.path, detail=True)
            return {file["name"].rsplit("/", 1)[-1]: file["size"] for file in files}
        return {}

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.filesystem.rm_file(self.locate(name))

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists. Of several writers, exactly one gets True."""
        waits = [] if isinstance(self.filesystem, LocalFileSystem) else list(_WAITS)
        while True:
            try:
                self._write(name, content, overwrite=False)
                return True
            except (FileExistsError, StorageError):
                # A request can land and still answer with an error, and two at once can both fail.
                # Each writer's content is its own, so the file shows who won.
                if (found := self.read(name)) is not None:
                    return found == content
                if not waits:
                    raise
                time.sleep(waits.pop(0))

    def replace(self, name: str, content: bytes | memoryview, *, durable: bool = True) -> None:
        self._write(name, content, overwrite=True, durable=durable)

    def touch(self, name: str) -> None:
        """An empty file, which even a full disk has room for."""
        self.replace(name, b"", durable=False)

    def _write(
        self, name: str, content: bytes | memoryview, *, overwrite: bool, durable: bool = True
    ) -> None:
        try:
            self._put(name, content, overwrite, durable)
        except FileExistsError:
            raise
        except OSError as error:
            raise StorageError(
                f"could not write {self.locate(name)}: {error.strerror or error}. Free some space "
                "or fix the access, and run it again."
            ) from None

    def _put(self, name: str, content: bytes | memoryview, overwrite: bool, durable: bool) -> None:
        if not isinstance(self.filesystem, LocalFileSystem):
            mode = "overwrite" if overwrite else "create"
            self.filesystem.pipe_file(self.locate(name), bytes(content), mode=mode)
            return
        draft = Path(self.locate(f".{uuid.uuid4().hex}"))
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            (os.replace if overwrite else os.link)(draft, self.locate(name))
        finally:
            draft.unlink(missing_ok=True)
