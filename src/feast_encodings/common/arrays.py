"""Array types and conversions that the engine shares."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Column: TypeAlias = pd.Series | pa.Array | pa.ChunkedArray


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if not column.num_chunks:  # which pyarrow 24 cannot combine, if dictionary-encoded
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Plain values in one piece, whether or not the column was dictionary-encoded."""
    datatype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_dictionary(column.type) and datatype == pa.string_view():
        column = column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return contiguous(column.cast(pa.large_string() if is_text(datatype) else datatype))


def coded(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    """The distinct values, null among them, and each row's position in them."""
    encoded = contiguous(column).dictionary_encode()
    values = decoded(encoded.dictionary)
    if encoded.null_count:
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        return values, to_numpy(encoded.indices.cast(pa.int32()).fill_null(len(values) - 1))
    return values, to_numpy(encoded.indices)


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Nulls become NaN."""
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return values


def is_text(datatype: pa.DataType) -> bool:
    return datatype in (pa.string(), pa.large_string(), pa.string_view())


def blocks(length: int, size: int = 1 << 17) -> list[slice]:
    """Working block by block keeps temporaries in the cache, and off fresh pages."""
    return [slice(start, start + size) for start in range(0, length, size)]


def in_order(keys: Ints) -> tuple[Ints, Ints]:
    """The keys sorted, and where each was. Stable, and several times faster than argsort where a
    key and its position fit in one word."""
    if _ascend(keys[:1_000]) and _ascend(keys):
        return keys.astype(np.int64, copy=False), np.arange(len(keys))
    bits = len(keys).bit_length()
    if max(int(keys.max()), -int(keys.min())).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    packed = keys.astype(np.int64) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & (2**bits - 1)
    packed >>= bits
    return packed, order


def _ascend(keys: Ints) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())


def representatives(codes: Ints, count: int) -> Ints:
    """For each code, a row that has it, or -1."""
    rows = np.full(count, -1, np.int32)
    for block in blocks(len(codes)):
        rows[codes[block]] = np.arange(*block.indices(len(codes)), dtype=np.int32)
        if count < block.stop // 8 and rows.min() >= 0:
            break
    return rows


def ranked(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    """The distinct values in ascending order, and each row's position in them. No nulls."""
    values = decoded(column)
    if not len(values):
        return values, np.zeros(0, np.int32)
    if pa.types.is_integer(values.type):
        numbers = to_numpy(values)
        if numbers.min() >= 0 and numbers.max() < max(len(numbers) // 8, 128):
            present = np.bincount(numbers.astype(np.intp, copy=False)) > 0
            ranks = numbers if present.all() else (np.cumsum(present) - 1)[numbers]
            distinct = pa.array(np.flatnonzero(present), values.type)
            return distinct, ranks.astype(np.min_scalar_type(-len(present)), copy=False)
        if (numbers[1:] > numbers[:-1]).all():
            return values, np.arange(len(values), dtype=np.int32)
        distinct, ranks = np.unique(numbers, return_inverse=True)
        return pa.array(distinct), ranks
    ranks = to_numpy(pc.rank(values, tiebreaker="dense").cast(pa.int32())) - 1
    return values.take(representatives(ranks, ranks.max() + 1)), ranks


def mostly_repeats(keys: Ints) -> bool:
    """Whether enough rows share a key to make it worth treating each key once. It is an estimate
    from one row in sixteen."""
    sample = np.sort(keys[::16])
    return bool((sample[1:] == sample[:-1]).sum() > len(sample) // 6)


def regrouped(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of `size`, but for the last. Tables with no rows give one."""
    held: list[pa.Table] = []
    is_first = True
    for table in tables:
        held.append(table)
        while sum(map(len, held)) >= size:
            whole, is_first = pa.concat_tables(held), False
            yield whole.slice(0, size)
            held = [whole.slice(size)]
    if held and (is_first or any(map(len, held))):
        yield pa.concat_tables(held)
