"""Feast's data sources as ours."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from feast import FileSource, RepoConfig
from feast.data_format import DeltaFormat, ParquetFormat
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore
from pyarrow import fs

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.plugin.data_sources import CsvSource, DuckDBSource
from feast_encodings.plugin.historical.entity_frame import EVENT_TIME
from feast_encodings.plugin.offline_store import OfflineSource
from feast_encodings.sources.csv.columns import Roles
from feast_encodings.sources.csv.options import CsvOptions, SourceOptions
from feast_encodings.sources.csv.table import EXTENSIONS, CsvFiles
from feast_encodings.sources.delta import DeltaSource
from feast_encodings.sources.files import find_files, is_delta_table
from feast_encodings.sources.interface import Source
from feast_encodings.sources.notes import NoteFolder
from feast_encodings.sources.parquet import ParquetSource
from feast_encodings.sources.query import Query, QuerySource


@dataclass(frozen=True)
class Sources:
    config: RepoConfig
    repo: Path
    memory: int
    offline_store: Callable[[], OfflineStore]

    def open(self, source: DataSource, encoding: Encoding, note_folder: NoteFolder) -> Source:
        renames = source.field_mapping
        event_time = renames.get(source.timestamp_field, source.timestamp_field)
        if isinstance(source, DuckDBSource):
            query = self.query(
                source.table or source.query or "", source, is_table=bool(source.table)
            )
            return QuerySource(source.name, event_time, query, renames)
        plain = isinstance(source, FileSource) and isinstance(
            source.file_format, ParquetFormat | DeltaFormat | None
        )
        if not (plain or isinstance(source, CsvSource)):
            return OfflineSource(source.name, event_time, source, self.offline_store(), self.config)
        assert isinstance(source, FileSource | CsvSource)
        location = self.locate(source.path, source)
        says_delta = isinstance(source, FileSource) and isinstance(source.file_format, DeltaFormat)
        if says_delta or is_delta_table(*location):
            uri = source.path if "://" in source.path else location[1]
            return DeltaSource(source.name, event_time, uri, renames, _storage_options(source))
        files = find_files(source.name, *location)
        if isinstance(source, CsvSource) or all(re.search(EXTENSIONS, f.name, re.I) for f in files):
            options = SourceOptions(getattr(source, "options", {}))
            roles = _roles(encoding, event_time, renames)
            return CsvFiles(
                source.name, event_time, files, renames, options, roles, self.memory, note_folder
            )
        asked = [*encoding.columns, event_time]
        return ParquetSource(source.name, event_time, files, renames, asked, note_folder)

    def entities(self, path: str, keys: Sequence[str], options: Mapping[str, Any] | None) -> Source:
        """Rows to encode, with all their columns."""
        return self._rows(path, EVENT_TIME, Roles(keys, times=[EVENT_TIME]), options)

    def traffic(self, path: str, encoding: Encoding, options: Mapping[str, Any] | None) -> Source:
        """Rows to compare with a version. Their times do not matter."""
        roles = replace(_roles(encoding, "", {}), times=[], mentioned="")
        return self._rows(path, "", roles, options)

    def _rows(
        self, path: str, event_time: str, roles: Roles, options: Mapping[str, Any] | None
    ) -> Source:
        """Files that a user names for one call."""
        uri = path if "://" in path else str(Path(path).absolute())
        if is_delta_table(*(location := self.locate(uri))):
            return DeltaSource(path, event_time, uri, {}, {})
        files = find_files(path, *location)
        if all(re.search(EXTENSIONS, file.name, re.I) for file in files):
            given = options if isinstance(options, CsvOptions) else CsvOptions(options or {})
            return CsvFiles(path, event_time, files, {}, given, roles, self.memory)
        return ParquetSource(path, event_time, files, {}, sorted(roles.wanted))

    def select(self, text: str, beside: DataSource | None) -> Iterator[pa.Table]:
        """Entity SQL runs in the offline store if that has SQL, and else in DuckDB."""
        if beside is None or isinstance(beside, FileSource | CsvSource | DuckDBSource):
            return self.query(text, beside).batches()
        source = OfflineSource("entities", EVENT_TIME, beside, self.offline_store(), self.config)
        return source.select(text)

    def query(
        self, text: str, beside: DataSource | None = None, *, is_table: bool = False
    ) -> Query:
        """In the database of a DuckDBSource, if `beside` is one."""
        database = beside.database if isinstance(beside, DuckDBSource) else None
        return Query(
            text, self.repo, self.memory // 4, self.repo / database if database else None, is_table
        )

    def locate(
        self, path: str, source: FileSource | CsvSource | None = None
    ) -> tuple[fs.FileSystem, str]:
        if path.startswith("s3://"):
            endpoint = source and source.s3_endpoint_override
            return FileSource.create_filesystem_and_path(
                path, endpoint or "", source.resolve_credentials() if source else None
            )
        if "://" in path:
            found: tuple[fs.FileSystem, str] = fs.FileSystem.from_uri(path)
            return found
        return fs.LocalFileSystem(), str(self.repo / path)


def _storage_options(source: FileSource | CsvSource) -> dict[str, str]:
    """The source's S3 settings, under the names that deltalake reads."""
    options = dict(source.resolve_credentials() or {})
    if endpoint := source.s3_endpoint_override:
        options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
    return options


def key_columns(encoding: Encoding) -> list[str]:
    """The columns whose values are told apart by how they are written."""
    roles = encoding.category_columns
    return [c for c, role in roles.items() if role != "order_by" and c not in encoding.bins]


def _roles(encoding: Encoding, event_time: str, renames: dict[str, str]) -> Roles:
    stored, target = {new: old for old, new in renames.items()}, encoding.target
    binned = {bins.column for bins in encoding.bins.values()}
    matched = target.positive is not None or bool(target.classes)

    def named(*columns: str | None) -> list[str]:
        return [stored.get(column, column) for column in columns if column]

    return Roles(
        keys=named(*key_columns(encoding), target.column if matched else None),
        times=named(event_time, target.known_at, encoding.created_column),
        numbers=named(None if matched else target.column, target.weight, target.trials, *binned),
        others=sorted({*named(*map(encoding.column_for, encoding.category_columns)), *renames}),
        mentioned=(encoding.where or "").replace('""', '"'),
    )
