"""A Parquet file or a directory of them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.dataset as ds

from feast_encodings.errors import DefinitionError
from feast_encodings.sources.source import Source


@dataclass
class ParquetSource(Source):
    name: str
    event_time: str
    path: str
    renames: Mapping[str, str]

    def schema(self) -> pa.Schema:
        return pa.schema(
            field.with_name(self.renames.get(field.name, field.name))
            for field in self._dataset().schema
        )

    def read(self, columns: Sequence[str]) -> pa.Table:
        stored = {new: old for old, new in self.renames.items()}
        fields = {name: ds.field(stored.get(name, name)) for name in columns}
        with self._explained():
            dataset = self._dataset()
            format = ds.ParquetFileFormat(dictionary_columns=_repetitive_text(dataset))
            return self._dataset(format).to_table(fields, batch_size=1 << 20)

    def fingerprint(self) -> str:
        # Contents, because a file can be rewritten with the same size and time.
        digest = hashlib.sha256(
            json.dumps([self.event_time, sorted(self.renames.items())]).encode()
        )
        for path in self._dataset().files:
            with open(path, "rb") as file:
                digest.update(path.removeprefix(self.path).encode())
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def _dataset(self, format: ds.FileFormat | str = "parquet") -> ds.FileSystemDataset:
        with self._explained():
            return ds.dataset(self.path, format=format, partitioning="hive")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise DefinitionError(
                f"source '{self.name}' has no file at {self.path}. Create it, or fix the path."
            ) from None
        except (OSError, pa.ArrowInvalid) as error:
            raise DefinitionError(
                f"source '{self.name}' must be a Parquet file or a directory of them: {error}"
            ) from None


def _repetitive_text(dataset: ds.FileSystemDataset) -> list[str]:
    """The text columns that Parquet holds as codes. Read that way, they are never spelled out."""
    first = next(dataset.get_fragments(), None)
    if first is None or not first.metadata.num_row_groups:
        return []
    group = first.metadata.row_group(0)
    texts = [f.name for f in dataset.schema if f.type in (pa.string(), pa.large_string())]
    return [
        column.path_in_schema
        for column in map(group.column, range(group.num_columns))
        if column.path_in_schema in texts and column.total_uncompressed_size < 4 * group.num_rows
    ]
