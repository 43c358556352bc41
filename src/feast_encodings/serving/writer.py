"""Putting a version's values on a shelf."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice

import numpy as np
import pyarrow as pa

from feast_encodings.engine.arrays import in_order, to_numpy
from feast_encodings.engine.tokens import category_hash, token_array
from feast_encodings.errors import VersionError
from feast_encodings.serving.layout import OnlineTable, Pointer, pack
from feast_encodings.versions.manifest import StoredTable, Version

#: Larger batches outlive the young generations, and set off full garbage collections.
BUCKETS_IN_BATCH = 500


def bucket_rows(
    pointer: Pointer, version: Version, read: Callable[[StoredTable], pa.Table]
) -> Iterator[tuple[str, bytes]]:
    """Every bucket is written, even an empty one, so that a missing row always means a loss."""
    for number, (section, values) in enumerate(zip(pointer.sections, version.values, strict=True)):
        for first, table in enumerate(map(read, values.files if section.buckets else ())):
            categories = to_numpy(token_array(table.select(section.columns)))
            buckets = np.fromiter(map(category_hash, categories), np.int64) % section.buckets
            buckets, order = in_order(buckets)
            bounds = np.searchsorted(buckets, np.arange(section.buckets + 1)).tolist()
            ordered = categories[order].tolist()
            matrix = np.column_stack([to_numpy(table[name]) for name in section.fallbacks])
            matrix = matrix[order].astype("<f8", copy=False)
            for bucket in range(first, section.buckets, len(values.files)):
                part = slice(bounds[bucket], bounds[bucket + 1])
                content = pack(pointer.stamp, ordered[part], matrix[part].tobytes())
                yield pointer.row_name(number, bucket), content


def write_rows(
    table: OnlineTable,
    rows: Iterator[tuple[str, bytes]],
    at: datetime,
    before_batch: Callable[[int], None],
) -> None:
    """Write and read back. `before_batch` is told how many rows are done."""
    done = 0
    while batch := dict(islice(rows, BUCKETS_IN_BATCH)):
        before_batch(done)
        table.write(batch, at)
        if table.read(list(batch)) != list(batch.values()):
            raise VersionError(
                "the online store did not keep what was written, so the live version stays. "
                "Check its free memory and the clocks of the machines that write, then retry."
            )
        done += len(batch)


def holds(table: OnlineTable, rows: Iterator[tuple[str, bytes]]) -> bool:
    while batch := dict(islice(rows, BUCKETS_IN_BATCH)):
        if table.read(list(batch)) != list(batch.values()):
            return False
    return True
