"""A database's values as Arrow columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.errors import DataError

# The first and last days that both Arrow and Python can hold. All are outside 1900 to 2150.
_DAYS, _NANOSECOND_DAYS = ("0001-01-01", "9999-12-31"), ("1678-01-01", "2262-01-01")


@contextmanager
def reading(column: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise DataError(
            f"column '{column}' cannot be read as it is ({error}). Select it as another type, "
            "such as text."
        ) from None


def by_column(rows: Sequence[Sequence[Any]], width: int) -> list[Sequence[Any]]:
    return list(zip(*rows, strict=True)) or [()] * width


def unpadded(values: Sequence[str | None]) -> pa.Array:
    """SQL compares char(n) without its trailing spaces."""
    return pc.utf8_rtrim(pa.array(values, pa.string()), " ")


def parsed_times(text: pa.Array, datatype: pa.DataType) -> pa.Array:
    """ISO dates, or times with no offset. Infinities and far years become the nearest that fit."""
    first, last = _NANOSECOND_DAYS if getattr(datatype, "unit", "") == "ns" else _DAYS
    has_year = pc.match_substring_regex(text, r"^\d{4}-")
    early = pc.or_(
        pc.match_substring_regex(text, "^-| BC$"), pc.and_(has_year, pc.less(text, first))
    )
    late = pc.or_(pc.invert(has_year), pc.greater(pc.utf8_slice_codeunits(text, 0, 10), last))
    text = pc.if_else(early, first, pc.if_else(late, last, text))
    if pa.types.is_timestamp(datatype):
        text = text.cast(pa.timestamp(datatype.unit))
    return text.cast(datatype)
