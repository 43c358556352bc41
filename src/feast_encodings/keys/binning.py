"""A number's category is its bin, which goes by its lower edge. The lowest bin's is -inf.

Numbers and edges are compared in the source's own precision, so that 0.7 falls in the same bin as
a float32 in training and as a double online.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feast_encodings.common.arrays import Column, to_numpy
from feast_encodings.definitions.keys import Bins
from feast_encodings.errors import DefinitionError
from feast_encodings.keys.kinds import NUMBERS, Kind
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import NO_CATEGORY, token, tokens_of


def kind_by(bins: Mapping[str, Bins], name: str, datatype: pa.DataType) -> Kind:
    """Of a key's column, given the type of the one that it is taken from."""
    if name not in bins:
        return Kind.of(name, datatype)
    column = bins[name].column
    if (kind := Kind.of(column, datatype)) not in NUMBERS and not pa.types.is_null(datatype):
        raise DefinitionError(
            f"column '{column}' holds {kind}, and bins need numbers. Convert it, or drop bins."
        )
    return kind if kind is Kind.FLOAT32 else Kind.FLOAT


def values_by(
    bins: Mapping[str, Bins], name: str, column: pa.ChunkedArray, kind: Kind
) -> pa.ChunkedArray:
    """A key's column, given the one that it is taken from."""
    if name not in bins:
        return column
    found = wanted_by(bins, name, column, kind)
    return pa.chunked_array([found.values.take(pa.array(found.rows, mask=found.rows == ABSENT))])


def wanted_by(bins: Mapping[str, Bins], name: str, column: Column, kind: Kind) -> Wanted:
    """The same for a column of any type, to be looked up."""
    if name not in bins:
        return Wanted.of(name, column, kind)
    if isinstance(column, pd.Series) and column.dtype.kind in "iuf":
        column = pa.array(column, from_pandas=True)
    is_arrow = not isinstance(column, pd.Series)
    if is_arrow and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = column.cast(kind.datatype, safe=False)  # sizes, unlike ids, may be rounded
    numbers, lows = Wanted.of(bins[name].column, column, kind), _lows(bins[name], kind)
    values = to_numpy(numbers.values)
    rows = np.where(np.isnan(values), len(lows), np.searchsorted(lows, values, "right") - 1)
    rows = rows if numbers.rows is None else np.append(rows, ABSENT)[numbers.rows]
    return Wanted(pa.array([*lows, None], kind.datatype), rows)


def tokens_by(
    bins: Mapping[str, Bins], name: str, values: Sequence[Any], kind: Kind
) -> list[bytes]:
    """The same for a few Python values, as tokens."""
    if name not in bins:
        return tokens_of(name, values, kind)
    lows, apart = _lows(bins[name], kind), (token(None), NO_CATEGORY)
    values = [float(value) if isinstance(value, np.floating) else value for value in values]
    return [
        each if each in apart else token(lows[bisect_right(lows, float(each)) - 1])
        for each in tokens_of(bins[name].column, values, kind)
    ]


def _lows(bins: Bins, kind: Kind) -> list[float]:
    return sorted({-inf, *map(kind.canonical, bins.edges)})
