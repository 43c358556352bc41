"""The `encodings:` block of feature_store.yaml."""

from datetime import timedelta
from pathlib import Path

from pydantic import ByteSize, Field

from feast_encodings.definitions.model import Model, Name
from feast_encodings.engine.database import Database, shared_database
from feast_encodings.versions.folder import Folder


class Settings(Model):
    #: Where versions are kept: a path, relative to the repo, or a URL.
    path: Name = "data/encodings"
    #: For DuckDB, which spills to disk beyond it.
    memory_limit: ByteSize | None = Field(default=None, ge=64_000_000)
    #: How soon other processes see a promotion or a rollback.
    online_refresh: timedelta = Field(default=timedelta(seconds=1), ge=timedelta(0))
    #: For online values, in each serving process.
    online_cache: ByteSize = ByteSize(128_000_000)

    def folder(self, repo: Path) -> Folder:
        return Folder.at(self.path if "://" in self.path else str(repo / self.path))

    def database(self) -> Database:
        return shared_database(self.memory_limit and int(self.memory_limit))
