"""Feast's data sources as ours."""

from pathlib import Path

from feast import FileSource
from feast.data_source import DataSource

from feast_encodings.errors import DefinitionError
from feast_encodings.sources.parquet import ParquetSource
from feast_encodings.sources.source import Source


def open_source(source: DataSource, repo: Path) -> Source:
    if not isinstance(source, FileSource) or "://" in source.path:
        raise DefinitionError(
            f"source '{source.name}' cannot be read. Use a FileSource of local Parquet."
        )
    event_time = source.field_mapping.get(source.timestamp_field, source.timestamp_field)
    return ParquetSource(source.name, event_time, str(repo / source.path), source.field_mapping)
