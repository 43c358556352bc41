"""Any column of times as nanoseconds since the epoch. Naive times are UTC, as in Feast."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Column, Ints, Mask, decoded, is_text, to_numpy
from feast_encodings.definitions.clock import EPOCH, FIRST_INSTANT, LAST_INSTANT
from feast_encodings.errors import DataError

# The parts of a time as text: ISO 8601, or with the zone set apart as warehouses export it.
DAY = r"\d{4}-\d\d-\d\d"
CLOCK = r"[T ]([01]\d|2[0-3])(:[0-5]\d(:[0-5]\d(\.\d+)?)?)?"
ZONE = r" ?(Z|UTC|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
INFINITY = "(?i:[+-]?infinity)"

#: Spellings that Arrow's parser does not take, each with the one that it does.
_RESPELLINGS = {
    r"^\s+|\s+$": "",
    " ?UTC$": "Z",
    " (Z|[+-][0-9:]+)$": r"\1",
    r"(\.\d{9})\d+": r"\1",
    "^(?i:-infinity)$": "0001-01-01",
    f"^{INFINITY}$": "9999-12-31",
}
_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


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


def parse_times(text: pa.Array | pa.ChunkedArray, unit: str) -> pa.Array:
    """Text as naive UTC timestamps. Blank text is null."""
    text = decoded(text)
    if _any_match(text, "|".join(_RESPELLINGS)):
        for pattern, spelling in _RESPELLINGS.items():
            if _any_match(text, pattern):
                text = pc.replace_substring_regex(text, pattern, spelling)
    text = pc.if_else(pc.equal(text, ""), None, text)
    if unit == "ns":
        text = _within_nanoseconds(text)
    zoned = pc.match_substring_regex(text, f"{CLOCK}{ZONE}$")
    aware = pc.if_else(zoned, text, None).cast(pa.timestamp(unit, "UTC"))
    naive = pc.if_else(zoned, None, text).cast(pa.timestamp(unit))
    return pc.coalesce(aware.cast(naive.type), naive)


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _within_nanoseconds(text: pa.Array) -> pa.Array:
    """Nanoseconds reach from 1677 to 2262. A year beyond becomes a leap year at that end."""
    for beyond, year in ((pc.less(text, "1678"), "1680"), (pc.greater(text, "2262"), "2260")):
        if pc.any(beyond).as_py():
            text = pc.if_else(
                beyond, pc.replace_substring_regex(text, r"^\d{4}-", f"{year}-"), text
            )
    return text


def _timestamps(column: Column) -> pa.Array:
    if isinstance(column, pd.Series):
        if isinstance(column.dtype, pd.CategoricalDtype) and column.notna().any():
            used = column.cat.remove_unused_categories().cat
            codes = used.codes.to_numpy()
            return _timestamps(pd.Series(used.categories)).take(pa.array(codes, mask=codes < 0))
        if column.dtype == object:
            return _of_objects(column)
        column = pa.array(column, from_pandas=True)
    values = decoded(column)
    if pa.types.is_timestamp(values.type):
        return values
    if pa.types.is_date(values.type):
        return values.cast(pa.timestamp("ms"))
    if is_text(values.type):
        return parse_times(values, "ns")
    if pa.types.is_null(values.type) or values.null_count == len(values) > 0:
        return pa.nulls(len(values), pa.timestamp("ns"))
    raise pa.ArrowTypeError(f"its type is {values.type}")


def _of_objects(column: pd.Series) -> pa.Array:
    """Value by value, since Arrow would give them all the type of the first."""
    objects = np.where(column.isna(), None, column.to_numpy())
    if pd.api.types.infer_dtype(objects) == "string":
        return parse_times(pa.array(objects, pa.large_string()), "ns")
    texts = [value if isinstance(value, str) else None for value in objects]
    others = [None if v is None or isinstance(v, str) else _nanoseconds(v) for v in objects]
    return pc.coalesce(
        parse_times(pa.array(texts, pa.large_string()), "ns"), pa.array(others, pa.timestamp("ns"))
    )


def _nanoseconds(value: object) -> int:
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, pd.Timestamp):
        exact = int(value.asm8.view(np.int64)) * _PER_UNIT[value.unit]
    elif isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        # Subtracting, unlike converting to UTC, cannot overflow in the years 1 and 9999.
        since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH
        exact = since // timedelta(microseconds=1) * 1000
    else:
        raise pa.ArrowTypeError(f"it has the {type(value).__name__} {value!r:.60}")
    return min(max(exact, FIRST_INSTANT), LAST_INSTANT)
