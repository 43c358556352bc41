"""Stable hashes of row ids. Versions store ids and not folds, so these are part of the format."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feast_encodings.common.arrays import Floats, decoded, to_numpy
from feast_encodings.common.database import Database

ALGORITHM = "splitmix64+md5"

Hashes = NDArray[np.uint64]


def identities(column: pa.ChunkedArray, database: Database) -> Hashes:
    """64 bits for each value: a whole number, even as text, is itself; other text is its MD5."""
    values = decoded(column)
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.large_string())
    if values.type in (pa.large_string(), pa.large_binary()):
        sql = "coalesce(md5_number_upper(value), 0)"
        if values.type == pa.large_string():
            sql = f"""
                CASE WHEN CAST(TRY_CAST(value AS BIGINT) AS VARCHAR) = value
                THEN CAST(value AS HUGEINT) & {2**64 - 1} ELSE {sql} END"""
        query = f"SELECT CAST({sql} AS UBIGINT) FROM ids"
        return to_numpy(database.query(query, ids=pa.table({"value": values})).column(0))
    if pa.types.is_floating(values.type):
        floats = to_numpy(values.cast(pa.float64()).fill_null(0))
        whole = (floats == np.floor(floats)) & (np.abs(floats) < 2**63)
        integers = np.where(whole, floats, 0).astype(np.int64)
        return np.where(whole, integers, floats.view(np.int64)).view(np.uint64)
    if pa.types.is_date(values.type):
        values = values.cast(pa.int32())
    return to_numpy(values.cast(pa.int64(), safe=False).fill_null(0)).view(np.uint64)


def seeded(identity: Hashes, *seeds: int) -> Hashes:
    for seed in seeds:
        identity = _splitmix64(identity ^ _splitmix64(np.array([seed], np.uint64)))
    return identity


def gaussian(identity: Hashes, *seeds: int) -> Floats:
    """A standard normal for each identity, by the Box-Muller transform."""
    first, second = ((seeded(identity, *seeds, n) >> np.uint64(11)) / 2**53 for n in (0, 1))
    normal: Floats = np.sqrt(-2 * np.log1p(-first)) * np.cos(2 * np.pi * second)
    return normal


def _splitmix64(values: Hashes) -> Hashes:
    mixed: Hashes = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed
