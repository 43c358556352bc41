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

from feast_encodings.engine.arrays import (
    Column,
    Ints,
    blocks,
    coded,
    contiguous,
    decoded,
    representatives,
    to_numpy,
)
from feast_encodings.engine.database import shared_database
from feast_encodings.engine.kinds import EXACT_FLOATS, NO_MATCH, Kind, rounded_id
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.errors import RequestError

ABSENT = -1
_MANY = 1_000_000


def stored_form(column: pa.Array | pa.ChunkedArray, kind: Kind) -> pa.Array:
    """A source column in the canonical form of its own kind."""
    values = decoded(column)
    if kind is Kind.UUID or (kind is Kind.FLOAT and pa.types.is_decimal(values.type)):
        return pa.array(map(kind.canonical, values.to_pylist()), kind.datatype)
    values = values.cast(kind.datatype)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, values.type)))
    return values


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
                categories = pd.Series(np.append(column.cat.categories.astype(object), [None]))
                codes = column.cat.codes.to_numpy() % np.int64(len(categories))  # -1 is the null
                return cls._convert(categories, kind)._repeated(codes)
            if column.dtype == object:
                return cls.of_objects(column.to_numpy(), kind)
            column = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(column.type):
            distinct, indices = coded(column)
            if len(distinct) <= len(indices):
                return cls._convert(distinct, kind)._repeated(indices)
        values = decoded(column)
        if pa.types.is_nested(values.type):
            return cls._by_value(values.to_pylist(), kind)
        own = Kind.of("", values.type)
        if own is kind:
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
        size = np.abs(floats)
        if (rounded := (size >= EXACT_FLOATS) & (size <= 2.0**64)).any():
            raise rounded_id(float(floats[rounded][0]))
        missing = np.isnan(floats)
        whole = (floats == np.floor(floats)) & (size < EXACT_FLOATS)
        values = pa.array(np.where(whole, floats, 0).astype(np.int64), mask=missing)
        return cls(values, np.where(whole | missing, np.arange(len(floats)), ABSENT))

    def _repeated(self, indices: Ints) -> "Wanted":
        return Wanted(self.values, indices if self.rows is None else self.rows[indices])

    def take(self, rows: Ints) -> "Wanted":
        return Wanted(self.values.take(rows)) if self.rows is None else self._repeated(rows)

    def among(self, known: pa.Array) -> Ints:
        """Each row's position in `known`, or ABSENT. A null finds a null."""
        if self.values.equals(known):
            return np.arange(len(known), dtype=np.int32) if self.rows is None else self.rows
        found = to_numpy(pc.index_in(self.values, known).fill_null(ABSENT))
        return found if self.rows is None else np.append(found, np.int32(ABSENT))[self.rows]


def as_arrow(column: pd.Series) -> pa.Array:
    """A pandas column as a source's. Objects of mixed types become text."""
    if column.dtype == object:
        first = next((value for value in column if pd.isna(value) is not True), "")
        with suppress(pa.ArrowException):
            if not isinstance(first, str):
                return pa.array(column, from_pandas=True)
        text = Wanted.of(str(column.name), column, Kind.TEXT)
        encoded = text.values.dictionary_encode()
        return encoded if text.rows is None else encoded.take(text.rows)
    return pa.array(column, from_pandas=True)
