"""When two values are the same category. The source column's kind decides, on every path."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any, Final
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from feast_encodings.common.arrays import is_text
from feast_encodings.definitions.clock import as_utc
from feast_encodings.errors import DefinitionError, RequestError

NO_MATCH: Final = object()
#: From here on, several integers share one float.
EXACT_FLOATS: Final = 2**53
#: No integer key reaches this.
WIDEST: Final = 10**38
_SCALARS = (str, int, float, bytes, Decimal, date, UUID, time, timedelta, pd.Interval, pd.Period)


class Kind(StrEnum):
    TEXT = "text"
    INTEGER = "integer"
    UNSIGNED = "unsigned"
    WIDE_INTEGER = "wide integer"
    FLOAT = "float"
    FLOAT32 = "float32"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    UUID = "uuid"
    BYTES = "bytes"

    @classmethod
    def of(cls, column: str, datatype: pa.DataType) -> "Kind":
        if pa.types.is_dictionary(datatype):
            datatype = datatype.value_type
        for applies, kind in _KIND_OF_TYPE:
            if applies(datatype):
                return kind
        raise DefinitionError(
            f"column '{column}' has type {datatype}, which cannot be a category. "
            "Store it as text or a number."
        )

    @property
    def datatype(self) -> pa.DataType:
        return _RULES[self][0]

    def canonical(self, value: Any) -> Any:
        """The one form of a value in this kind: None if it is missing, NO_MATCH if it has none."""
        if type(value) is str and self is Kind.TEXT:
            return value
        if isinstance(value, np.datetime64):
            value = pd.Timestamp(value)
        elif isinstance(value, np.timedelta64):
            value = pd.Timedelta(value)
        elif isinstance(value, np.generic):
            if isinstance(value, np.float32) and self is not Kind.FLOAT32:
                refuse_rounded_ids(np.array([value]))
            value = value.item()
        if value is None or value is pd.NA or value is pd.NaT:
            return None
        if not isinstance(value, _SCALARS):
            raise RequestError(
                f"{value!r:.60} is a {type(value).__name__}, which can never match a key of kind "
                f"{self}. Pass one plain value for each row."
            )
        if value != value:
            return None
        try:
            return _RULES[self][1](value)
        except RequestError:
            raise
        except (ValueError, TypeError, ArithmeticError):
            return NO_MATCH


NUMBERS = (Kind.INTEGER, Kind.UNSIGNED, Kind.WIDE_INTEGER, Kind.FLOAT, Kind.FLOAT32, Kind.BOOLEAN)


def refuse_rounded_ids(floats: NDArray[Any]) -> None:
    """From 2^53 on, or 2^24 in a float32, several integers share one float."""
    size = np.abs(floats)
    if (rounded := (size >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)) & (size < WIDEST)).any():
        raise RequestError(
            f"{float(floats[rounded][0])!r} is a {floats.dtype} too large to hold an integer "
            "exactly, so it may stand for another key. Keep the column as integers (pandas' Int64 "
            "allows nulls) or as text."
        )


def _whole(value: Any) -> int:
    if isinstance(value, str):
        value = Decimal(value)
        if value.adjusted() > 40:
            raise OverflowError
    if isinstance(value, float) and abs(value) >= EXACT_FLOATS:
        refuse_rounded_ids(np.array([value]))
    if isinstance(value, UUID) or int(value) != value:
        raise ValueError
    return int(value)


def _within(low: int, high: int) -> Callable[[Any], object]:
    def convert(value: Any) -> object:
        whole = _whole(value)
        return whole if low <= whole < high else NO_MATCH

    return convert


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(_whole(value))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, timedelta):
        return str(pd.Timedelta(value))
    if isinstance(value, pd.Interval):  # beside a null, pandas turns the ends of a bin into floats
        opening, closing = "[("[value.open_left], "])"[value.open_right]
        ends = (re.sub(r"\.0$", "", str(end)) for end in (value.left, value.right))
        return f"{opening}{', '.join(ends)}{closing}"
    return value.isoformat() if isinstance(value, date) else str(value)


def _float(value: Any) -> float:
    if math.isnan(number := float(value)):
        raise ValueError
    return number + 0.0  # -0.0 is 0.0


def _boolean(value: Any) -> object:
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return {0: False, 1: True}.get(_whole(value), NO_MATCH)


def _date(value: Any) -> object:
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return as_utc(value).date() if as_utc(value).time() == time() else NO_MATCH
    return value if isinstance(value, date) else NO_MATCH


def _timestamp(value: Any) -> object:
    if isinstance(value, str):
        datetime.fromisoformat(value)  # pandas would guess at other spellings
    elif not isinstance(value, date):
        return NO_MATCH
    return as_utc(pd.Timestamp(value)).as_unit("ns")  # type: ignore[attr-defined]


def _uuid(value: Any) -> str:
    return str(UUID(bytes=value) if isinstance(value, bytes) else UUID(str(value)))


def _bytes(value: Any) -> bytes:
    if isinstance(value, UUID):
        return value.bytes
    return value if isinstance(value, bytes) else _text(value).encode()


_RULES: dict[Kind, tuple[pa.DataType, Callable[[Any], object]]] = {
    Kind.TEXT: (pa.large_string(), _text),
    Kind.INTEGER: (pa.int64(), _within(-(2**63), 2**63)),
    Kind.UNSIGNED: (pa.uint64(), _within(0, 2**64)),
    Kind.WIDE_INTEGER: (pa.decimal128(38, 0), _within(1 - WIDEST, WIDEST)),
    Kind.FLOAT: (pa.float64(), _float),
    Kind.FLOAT32: (pa.float32(), lambda value: float(np.float32(_float(value)))),
    Kind.BOOLEAN: (pa.bool_(), _boolean),
    Kind.DATE: (pa.date32(), _date),
    Kind.TIMESTAMP: (pa.timestamp("ns", "UTC"), _timestamp),
    Kind.UUID: (pa.large_string(), _uuid),
    Kind.BYTES: (pa.large_binary(), _bytes),
}

_KIND_OF_TYPE: list[tuple[Callable[[pa.DataType], bool], Kind]] = [
    (lambda t: is_text(t) or pa.types.is_null(t), Kind.TEXT),
    (pa.types.is_uint64, Kind.UNSIGNED),
    (lambda t: pa.types.is_decimal(t) and t.scale == 0 and t.precision > 18, Kind.WIDE_INTEGER),
    (lambda t: pa.types.is_integer(t) or (pa.types.is_decimal(t) and t.scale == 0), Kind.INTEGER),
    (pa.types.is_float32, Kind.FLOAT32),
    (lambda t: pa.types.is_floating(t) or pa.types.is_decimal(t), Kind.FLOAT),
    (pa.types.is_boolean, Kind.BOOLEAN),
    (pa.types.is_date, Kind.DATE),
    (pa.types.is_timestamp, Kind.TIMESTAMP),
    (lambda t: t == pa.uuid(), Kind.UUID),
    (
        lambda t: t in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(t),
        Kind.BYTES,
    ),
]
