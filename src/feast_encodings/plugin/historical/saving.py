"""Writing a training set as Parquet. What is there already stays until the new one is whole."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from feast.errors import SavedDatasetLocationAlreadyExists
from pyarrow import fs

_PART = "part-0.parquet"


def reader_of(tables: Iterator[pa.Table]) -> pa.RecordBatchReader:
    """With the types of the first."""
    first = next(tables)
    batches = (b for table in chain([first], tables) for b in table.cast(first.schema).to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)


def save_parquet(
    read: Callable[[], pa.RecordBatchReader],
    filesystem: fs.FileSystem,
    path: str,
    overwrite: bool,
    metadata: Mapping[str, str] | None = None,
) -> list[str]:
    """To a file, or to a folder if the name does not end in .parquet. Gives the column names."""
    earlier = _earlier(filesystem, path, overwrite)
    is_folder = filesystem.get_file_info(path).type == fs.FileType.Directory
    file = path if path.endswith(".parquet") and not is_folder else f"{path}/{_PART}"
    folder = file.rsplit("/", 1)[0]
    draft, batches = f"{folder}/.{uuid.uuid4().hex}", read()
    filesystem.create_dir(folder)
    try:
        with pq.ParquetWriter(
            draft, batches.schema.with_metadata(metadata or {}), filesystem=filesystem
        ) as writer:
            for batch in batches:
                writer.write_batch(batch)
        filesystem.move(draft, file)
    finally:
        with suppress(OSError):
            filesystem.delete_file(draft)
    for other in earlier - {file}:
        filesystem.delete_file(other)
    names: list[str] = batches.schema.names
    return names


def save_parts(
    write: Callable[[str], None],
    filesystem: fs.FileSystem,
    path: str,
    overwrite: bool,
    metadata: Mapping[str, str],
) -> None:
    """To a folder. `write` makes files with new names, in the folder with a suffix added."""
    earlier = _earlier(filesystem, path, overwrite)
    suffix = f".draft-{uuid.uuid4().hex}"
    try:
        write(suffix)
        if path in earlier:
            filesystem.delete_file(earlier.pop())
        filesystem.create_dir(path)
        for part in _parts(filesystem, path + suffix):
            filesystem.move(part, f"{path}/{part.rsplit('/', 1)[1]}")
    finally:
        with suppress(OSError):
            filesystem.delete_dir(path + suffix)
    for other in earlier:
        filesystem.delete_file(other)
    # Spark writes no metadata of ours. Readers of a folder skip names that start with _.
    with filesystem.open_output_stream(f"{path}/_encodings.json") as file:
        file.write(json.dumps(dict(metadata)).encode())


def check_free(filesystem: fs.FileSystem, path: str, overwrite: bool) -> None:
    if not overwrite and filesystem.get_file_info(path).type != fs.FileType.NotFound:
        raise SavedDatasetLocationAlreadyExists(location=path)


def _earlier(filesystem: fs.FileSystem, path: str, overwrite: bool) -> set[str]:
    """The files that the new training set replaces."""
    kind = filesystem.get_file_info(path).type
    if kind == fs.FileType.NotFound:
        return set()
    check_free(filesystem, path, overwrite)
    return {path} if kind == fs.FileType.File else _parts(filesystem, path)


def _parts(filesystem: fs.FileSystem, folder: str) -> set[str]:
    found = filesystem.get_file_info(fs.FileSelector(folder))
    return {f"{folder}/{f.base_name}" for f in found if f.is_file and f.extension == "parquet"}
