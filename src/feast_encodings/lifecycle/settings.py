"""The `encodings:` block of feature_store.yaml."""

from datetime import timedelta
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, field_validator

from feast_encodings.common import machine
from feast_encodings.common.database import Database, shared_database
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.model import Model, Name
from feast_encodings.versions.folder import Folder

Engine = Literal["duckdb", "spark"]


class Settings(Model):
    #: Where versions are kept: a path, relative to the repo, or a URL.
    path: Name = "data/encodings"
    #: For fsspec, such as {endpoint_url: ...}.
    storage_options: dict[str, Any] = Field(default={}, repr=False)
    engine: Engine = "duckdb"
    #: Beyond it, work spills to disk. By default, half of the machine's or the container's memory.
    memory_limit: ByteSize | None = Field(default=None, ge=64_000_000)
    #: How soon other processes see a promotion or a rollback.
    online_refresh: timedelta = Field(default=timedelta(seconds=1), ge=timedelta(0))
    #: For online values, in each serving process.
    online_cache: ByteSize = ByteSize(128_000_000)

    @field_validator("path")
    @classmethod
    def _has_no_secret(cls, path: str) -> str:
        if urlsplit(path).password:
            raise ValueError("it must not hold credentials. Use the environment or storage_options")
        return path

    def folder(self, repo: Path) -> Folder:
        return Folder.at(
            self.path if "://" in self.path else str(repo / self.path), self.storage_options
        )

    @property
    def memory(self) -> int:
        return int(self.memory_limit or machine.memory() // 2)

    def rows_in_memory(self, encoding: Encoding) -> int:
        """As many as the in-memory engine fits in `memory`, by a rough count of its arrays."""
        return self.memory // (150 + 50 * len(encoding.key_columns) + 16 * len(encoding.features))

    def database(self) -> Database:
        return shared_database(self.memory)
