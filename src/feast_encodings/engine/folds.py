"""Where each training row stands under a fitted scheme.

Versions store row ids and not folds, so these hashes are part of the stored format.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feast_encodings.definitions.schemes import KFold
from feast_encodings.engine.arrays import Ints, blocks, coded, decoded, to_numpy
from feast_encodings.engine.database import Database
from feast_encodings.engine.labels import Labels

ALGORITHM = "splitmix64+md5"

Hashes = NDArray[np.uint64]


def folds(labels: Labels, scheme: KFold, database: Database) -> Ints:
    if scheme.fold_column:
        return coded(labels.table[scheme.fold_column])[1]
    ids = identities(labels.table[scheme.group or scheme.row_id], database)
    fold = np.empty(len(ids), np.min_scalar_type(-scheme.folds))
    for rows in blocks(len(ids)):
        fold[rows] = seeded(ids[rows], scheme.seed) % np.uint64(scheme.folds)
    return fold


def identities(column: pa.ChunkedArray, database: Database) -> Hashes:
    """64 bits for each value: a whole number is itself, text is its MD5, and null is 0."""
    values = decoded(column)
    if values.type in (pa.large_string(), pa.large_binary()):
        sql = "SELECT coalesce(md5_number_upper(value), 0) FROM ids"
        return to_numpy(database.query(sql, ids=pa.table({"value": values})).column(0))
    if pa.types.is_floating(values.type):
        floats = to_numpy(values.cast(pa.float64()).fill_null(0))
        whole = (floats == np.floor(floats)) & (np.abs(floats) < 2**63)
        integers = np.where(whole, floats, 0).astype(np.int64)
        return np.where(whole, integers, floats.view(np.int64)).view(np.uint64)
    if pa.types.is_date(values.type):
        values = values.cast(pa.int32())
    return to_numpy(values.cast(pa.int64(), safe=False).fill_null(0)).view(np.uint64)


def seeded(identity: Hashes, seed: int) -> Hashes:
    return _splitmix64(identity ^ _splitmix64(np.array([seed], np.uint64)))


def _splitmix64(values: NDArray[Any]) -> Hashes:
    mixed: Hashes = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed
