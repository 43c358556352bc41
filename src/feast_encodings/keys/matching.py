"""`Kind.canonical` for whole columns: vectorized where the types allow, by value elsewhere."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feast_encodings.common.arrays import (
    Column,
    Ints,
    blocks,
    coded,
    contiguous,
    decoded,
    representatives,
    to_numpy,
)
from feast_encodings.common.database import shared_database
from feast_encodings.common.parallel import in_parallel
from feast_encodings.errors import RequestError
from feast_encodings.keys.kinds import EXACT_FLOATS, NO_MATCH, Kind, refuse_rounded_ids

ABSENT = -1
_MANY = 1_000_000
_HOLD_INTEGERS = (Kind.WIDE_INTEGER, Kind.TEXT)


def stored_form(column: pa.Array | pa.ChunkedArray, kind: Kind) -> pa.Array:
    """A source column in the canonical form of its own kind."""
    values = decoded(column)
    if kind is Kind.FLOAT and pa.types.is_decimal(values.type):
        return _decimals_as_floats(values)
    if kind is Kind.UUID:
        return pa.array(map(kind.canonical, values.to_pylist()), kind.datatype)
    values = values.cast(kind.datatype)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, values.type)))
    return values


def _decimals_as_floats(decimals: pa.Array) -> pa.Array:
    distinct, rows = coded(decimals)
    floats = pa.array(map(Kind.FLOAT.canonical, distinct.to_pylist()), pa.float64())
    if len(floats.unique()) < len(floats) or (np.abs(to_numpy(floats)) >= EXACT_FLOATS).any():
        raise pa.ArrowInvalid("Its values have more digits than a float can tell apart.")
    return floats.take(rows)


def stored_key(column: pa.ChunkedArray, kind: Kind) -> pa.DictionaryArray:
    """The same, dictionary-encoded. Text is canonical as it is, and slow to copy."""
    if kind is not Kind.TEXT or pa.types.is_null(column.type) or not len(column):
        return stored_form(column, kind).dictionary_encode()
    if (
        column.type == pa.string_view()
        or getattr(column.type, "value_type", None) == pa.string_view()
    ):
        return decoded(column).dictionary_encode()
    if pa.types.is_dictionary(column.type):
        chunks = column.unify_dictionaries().chunks
    elif len(column) > _MANY and (hashed := _by_hash(column)) is not None:
        return hashed
    else:
        chunks = column.dictionary_encode().chunks
    indices = pa.concat_arrays([chunk.indices for chunk in chunks]).cast(pa.int32())
    return pa.DictionaryArray.from_arrays(
        indices, chunks[-1].dictionary.cast(kind.datatype), safe=False
    )


def _by_hash(column: pa.ChunkedArray) -> pa.DictionaryArray | None:
    """Encoding hashes, and then checking on every core, beats encoding many distinct strings."""
    if column.null_count or len(column[:20_000].unique()) < 19_000:
        return None
    text = contiguous(column) if column.nbytes < 2**31 else decoded(column)
    hashes = shared_database().query("SELECT hash(text) FROM t", t=pa.table({"text": text}))
    distinct, codes = coded(hashes.column(0))
    values = text.take(representatives(codes, len(distinct)))
    checks = in_parallel(
        lambda rows: values.take(codes[rows]).equals(text[rows]), blocks(len(text))
    )
    if not all(checks):
        return None
    return pa.DictionaryArray.from_arrays(codes, values.cast(pa.large_string()), safe=False)


@dataclass(frozen=True)
class Wanted:
    """A column of values to look up. Row i holds `values[rows[i]]`, or nothing that can match."""

    values: pa.Array
    rows: Ints | None = None

    @classmethod
    def of(cls, name: str, column: Column, kind: Kind) -> "Wanted":
        try:
            return cls._convert(column, kind)
        except RequestError as error:
            raise RequestError(f"in column '{name}', {error}") from None

    @classmethod
    def _convert(cls, column: Column, kind: Kind) -> "Wanted":
        if isinstance(column, pd.Series):
            if isinstance(column.dtype, pd.CategoricalDtype):
                categories, codes = used_categories(column)
                return cls._convert(categories, kind)._with_null(codes)
            if isinstance(column := arrow_or_objects(column), np.ndarray):
                return cls.of_objects(column, kind)
        if pa.types.is_dictionary(column.type):
            distinct, indices = coded(column)
            if len(distinct) <= len(indices) and not pa.types.is_floating(distinct.type):
                return cls._convert(distinct, kind)._repeated(indices)
        values = decoded(column)
        if pa.types.is_nested(values.type):
            return cls._by_value(values.to_pylist(), kind)
        if pa.types.is_float32(values.type) and kind is not Kind.FLOAT32:
            refuse_rounded_ids(to_numpy(values))
        own = Kind.of("", values.type)
        is_exact = own is Kind.FLOAT and pa.types.is_decimal(values.type)
        if is_exact or (own is Kind.TIMESTAMP and kind is Kind.DATE):  # no cast holds them all
            distinct, indices = coded(values)
            return cls._by_value(distinct.to_pylist(), kind)._repeated(indices)
        if own is kind or (own in (Kind.INTEGER, Kind.UNSIGNED) and kind in _HOLD_INTEGERS):
            return cls(stored_form(values, kind))
        if own is Kind.FLOAT and kind is Kind.INTEGER:
            return cls._whole_floats(to_numpy(stored_form(values, own)))
        distinct, indices = coded(stored_form(values, own))
        return cls._by_value(distinct.to_pylist(), kind)._repeated(indices)

    @classmethod
    def of_objects(cls, objects: NDArray[np.object_], kind: Kind) -> "Wanted":
        # Readers of Parquet and CSV make one string for each distinct value. Telling rows apart by
        # address is then much faster than reading every string.
        addresses = np.frombuffer(np.ascontiguousarray(objects).data, np.intp)
        if len(np.unique(sample := addresses[:20_000])) < len(sample):
            distinct, rows = coded(pa.array(addresses))
            some = objects[representatives(rows, len(distinct))]
            return cls._distinct_objects(some, kind)._repeated(rows)
        return cls._distinct_objects(objects, kind)

    @classmethod
    def _distinct_objects(cls, objects: NDArray[np.object_], kind: Kind) -> "Wanted":
        if kind is Kind.TEXT:
            with suppress(pa.ArrowException, UnicodeError):
                return cls(pa.array(objects, kind.datatype, from_pandas=True))
        return cls._by_value(objects, kind)

    @classmethod
    def _by_value(cls, values: Iterable[Any], kind: Kind) -> "Wanted":
        canonical = [kind.canonical(value) for value in values]
        matches = np.array([value is not NO_MATCH for value in canonical], bool)
        kept = pa.array([value for value in canonical if value is not NO_MATCH], kind.datatype)
        return cls(kept, np.where(matches, np.cumsum(matches) - 1, ABSENT))

    @classmethod
    def _whole_floats(cls, floats: np.ndarray[Any, Any]) -> "Wanted":
        refuse_rounded_ids(floats)
        missing = np.isnan(floats)
        whole = (floats == np.floor(floats)) & (np.abs(floats) < EXACT_FLOATS)
        values = pa.array(np.where(whole, floats, 0).astype(np.int64), mask=missing)
        return cls(values, np.where(whole | missing, np.arange(len(floats)), ABSENT))

    def _repeated(self, indices: Ints) -> "Wanted":
        return Wanted(self.values, indices if self.rows is None else self.rows[indices])

    def _with_null(self, indices: Ints) -> "Wanted":
        """As `_repeated`, where index -1 is a null."""
        count = len(self.values)
        values = pa.concat_arrays([self.values, pa.nulls(1, self.values.type)])
        rows = np.append(np.arange(count) if self.rows is None else self.rows, count)
        return Wanted(values, rows.astype(np.int32)[indices])

    def take(self, rows: Ints) -> "Wanted":
        return Wanted(self.values.take(rows)) if self.rows is None else self._repeated(rows)

    def only(self, rows: Ints) -> "Wanted":
        """As `take`, without the values of other rows."""
        some = self.take(rows)
        if some.rows is None:
            return some
        matches = some.rows != ABSENT
        return Wanted(
            some.values.take(some.rows[matches]), np.where(matches, np.cumsum(matches) - 1, ABSENT)
        )

    def among(self, known: pa.Array) -> Ints:
        """Each row's position in `known`, or ABSENT. A null finds a null."""
        if self.values.equals(known):
            return np.arange(len(known), dtype=np.int32) if self.rows is None else self.rows
        found = to_numpy(pc.index_in(self.values, known).fill_null(ABSENT))
        return found if self.rows is None else np.append(found, np.int32(ABSENT))[self.rows]


def used_categories(column: pd.Series) -> tuple[pd.Series, Ints]:
    """The categories that some row has, and each row's position in them, or -1 for a null."""
    codes, categories = column.cat.codes.to_numpy(), column.cat.categories
    used = np.zeros(len(categories) + 1, bool)
    used[codes] = True
    if not used[:-1].all():
        codes = np.append(np.cumsum(used[:-1]) - 1, -1)[codes]
    return pd.Series(categories[used[:-1]], dtype=categories.dtype), codes


def arrow_or_objects(column: pd.Series) -> pa.Array | pa.ChunkedArray | NDArray[np.object_]:
    """Arrow where the dtype says what the values are. Arrow would guess an object column's type
    from its first values, and narrow the others to fit."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(np.asarray(column))
    by_value = isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype)
    if by_value or column.dtype.kind == "m" or column.dtype == object:
        objects: NDArray[np.object_] = column.to_numpy(object)
        return objects
    return pa.array(column, from_pandas=True)
