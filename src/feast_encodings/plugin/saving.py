"""Writing a training set as Parquet."""

import uuid
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from feast.errors import SavedDatasetLocationAlreadyExists
from pyarrow import fs

_PART = "part-0.parquet"


def save_parquet(
    read: Callable[[], pa.RecordBatchReader], filesystem: fs.FileSystem, path: str, overwrite: bool
) -> list[str]:
    """To a file, or to a folder if the name does not end in .parquet. Gives the column names.

    What is there already stays until the new file is whole.
    """
    if filesystem.get_file_info(path).type != fs.FileType.NotFound and not overwrite:
        raise SavedDatasetLocationAlreadyExists(location=path)
    file = path if path.endswith(".parquet") else f"{path}/{_PART}"
    folder = file.rsplit("/", 1)[0]
    draft, batches = f"{folder}/.{uuid.uuid4().hex}", read()
    filesystem.create_dir(folder)
    try:
        with pq.ParquetWriter(draft, batches.schema, filesystem=filesystem) as writer:
            for batch in batches:
                writer.write_batch(batch)
        filesystem.move(draft, file)
    finally:
        with suppress(OSError):
            filesystem.delete_file(draft)
    for earlier in filesystem.get_file_info(fs.FileSelector(path)) if file != path else ():
        if earlier.extension == "parquet" and earlier.base_name != _PART:
            filesystem.delete_file(earlier.path)
    names: list[str] = batches.schema.names
    return names
