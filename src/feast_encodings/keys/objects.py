"""A pandas column as a source's column, with the one Arrow type that loses nothing of it."""

from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from feast_encodings.common.arrays import contiguous, decoded
from feast_encodings.errors import RequestError
from feast_encodings.keys.kinds import EXACT_FLOATS, Kind
from feast_encodings.keys.matching import ABSENT, Wanted, arrow_or_objects, used_categories

_BOOLEANS, _INTEGERS = (bool, np.bool_), (int, np.integer, np.bool_)

#: A column whose values all have these types gets the first of these kinds that holds them.
_KINDS: list[tuple[tuple[type, ...], list[Kind]]] = [
    ((str,), []),
    (_BOOLEANS, [Kind.BOOLEAN]),
    (_INTEGERS, [Kind.INTEGER, Kind.UNSIGNED, Kind.WIDE_INTEGER]),
    ((np.float32,), [Kind.FLOAT32]),
    ((*_INTEGERS, float, np.floating, Decimal), [Kind.FLOAT, Kind.WIDE_INTEGER]),
    ((datetime, np.datetime64), [Kind.TIMESTAMP]),
    ((date, np.datetime64), [Kind.DATE, Kind.TIMESTAMP]),
    ((bytes,), [Kind.BYTES]),
    ((UUID,), [Kind.UUID]),
]


def as_arrow(column: pd.Series) -> pa.Array:
    """Values that share no other type become text.

    >>> as_arrow(pd.Series([10**19, None, 7.0], dtype=object)).to_pylist()
    [Decimal('10000000000000000000'), None, Decimal('7')]
    >>> as_arrow(pd.Series([7.0, "other"])).to_pylist()
    ['7', 'other']
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories, codes = used_categories(column)
        values = decoded(as_arrow(categories.rename(column.name))).dictionary_encode()
        return values.take(pa.array(codes, mask=codes < 0))
    if not isinstance(objects := arrow_or_objects(column), np.ndarray):
        return contiguous(objects)
    for kind in _candidates(objects):
        with suppress(RequestError):
            if (typed := _typed(objects, kind)) is not None:
                return typed
    text = Wanted.of(str(column.name), pd.Series(objects, dtype=object), Kind.TEXT)
    encoded = text.values.dictionary_encode()
    if text.rows is not None and len(encoded.dictionary) == len(encoded):  # each is its own code
        return pa.DictionaryArray.from_arrays(text.rows, encoded.dictionary)
    return encoded if text.rows is None else encoded.take(text.rows)


def _candidates(objects: NDArray[Any]) -> list[Kind]:
    if isinstance(next((v for v in objects if pd.isna(v) is not True), ""), str):
        return []  # the usual case, which saves looking at every value
    types = set(map(type, objects[~pd.isna(objects)]))
    return next((ks for family, ks in _KINDS if all(issubclass(t, family) for t in types)), [])


def _typed(objects: NDArray[Any], kind: Kind) -> pa.Array | None:
    """None if the kind cannot hold every value."""
    found = Wanted.of_objects(objects, kind)
    if found.rows is not None and (found.rows == ABSENT).any():
        return None
    values = found.values if found.rows is None else found.values.take(found.rows)
    if kind is Kind.FLOAT:
        large = np.abs(values.to_numpy(zero_copy_only=False)) >= EXACT_FLOATS
        if any(not isinstance(value, float) for value in objects[large]):
            return None
    if kind is Kind.UUID:
        return pa.array([v and UUID(v).bytes for v in values.to_pylist()], pa.uuid())
    return values
