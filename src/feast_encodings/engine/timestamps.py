"""Any column of times as nanoseconds since the epoch. Naive times are UTC, as in Feast."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT
from feast_encodings.engine.arrays import Column, Ints, Mask, decoded, is_text, to_numpy
from feast_encodings.errors import DataError

_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_ENDS_IN_OFFSET = r"[T ]\d\d.*(Z|[+-]\d\d(:?\d\d)?)$"


def read_times(name: str, column: Column) -> tuple[Ints, Mask]:
    """The times, held between FIRST_INSTANT and LAST_INSTANT, and which of them are present."""
    try:
        values = _timestamps(column)
    except pa.ArrowException as error:
        raise DataError(
            f"column '{name}' must hold timestamps, dates or ISO 8601 text ({error}). "
            "Convert it first, as with pandas.to_datetime."
        ) from None
    scale = _PER_UNIT[values.type.unit]
    ticks = to_numpy(values.cast(pa.int64()).fill_null(0))
    times = np.clip(ticks, FIRST_INSTANT // scale, LAST_INSTANT // scale)
    times *= scale
    return times, to_numpy(values.is_valid())


def _timestamps(column: Column) -> pa.Array:
    if isinstance(column, pd.Series):
        # Left to infer a type, Arrow would drop the nanoseconds of Timestamp objects.
        objects = column.dtype == object and pd.api.types.infer_dtype(column) == "datetime"
        column = pa.array(column, pa.timestamp("ns", "UTC") if objects else None, from_pandas=True)
    values = decoded(column)
    if pa.types.is_timestamp(values.type):
        return values
    if pa.types.is_date(values.type):
        return values.cast(pa.timestamp("ms"))
    if is_text(values.type):
        zoned = pc.match_substring_regex(values, _ENDS_IN_OFFSET)
        aware = pc.if_else(zoned, values, None).cast(pa.timestamp("ns", "UTC"))
        naive = pc.if_else(zoned, None, values).cast(pa.timestamp("ns"))
        return pc.coalesce(aware.cast(naive.type), naive)
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), pa.timestamp("ns"))
    raise pa.ArrowTypeError(f"its type is {values.type}")
