"""Array types and conversions that the engine shares."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Column: TypeAlias = pd.Series | pa.Array | pa.ChunkedArray


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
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
    bits = len(keys).bit_length()
    if not len(keys) or max(int(keys.max()), -int(keys.min())).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    packed = keys.astype(np.int64) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> bits, packed & (2**bits - 1)


def representatives(codes: Ints, count: int) -> Ints:
    """For each code, a row that has it."""
    rows = np.empty(count, np.int32)
    for block in blocks(len(codes)):
        rows[codes[block]] = np.arange(*block.indices(len(codes)))
    return rows
