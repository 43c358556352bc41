"""A category as bytes, for the online store and for hashing. Part of the stored format."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Ints, blocks, coded, contiguous, is_text, to_numpy
from feast_encodings.errors import RequestError
from feast_encodings.keys.kinds import NO_MATCH, Kind
from feast_encodings.keys.matching import ABSENT, Wanted

# UTF-8 never uses these bytes, so no text can pass for a null or for two values.
NO_CATEGORY, _NULL, _CROSS, BOUNDARY = b"\xfc", b"\xfd", b"\xfe", b"\xff"
TOKEN = pa.large_binary()

#: Decides a category's file in a version, and its bucket online.
category_hash = zlib.crc32


def category_hashes(tokens: pa.Array | pa.ChunkedArray) -> Ints:
    hashes = np.empty(len(tokens), np.int64)
    for block in blocks(len(tokens), 1 << 13):
        hashes[block] = np.fromiter(map(category_hash, to_numpy(tokens[block]).tolist()), np.int64)
    return hashes


def token(canonical: Any) -> bytes:
    if canonical is None:
        return _NULL
    if canonical is NO_MATCH:
        return NO_CATEGORY
    if isinstance(canonical, bytes):
        canonical = canonical.hex()
    text = canonical.isoformat() if isinstance(canonical, date) else str(canonical)
    return text.encode("utf-8", "surrogatepass")


def tokens_of(name: str, values: Sequence[Any], kind: Kind) -> list[bytes]:
    """For values of any type."""
    try:
        return [
            value.encode("utf-8", "surrogatepass")
            if kind is Kind.TEXT and type(value) is str
            else token(kind.canonical(value))
            for value in values
        ]
    except RequestError as error:
        raise RequestError(f"in column '{name}', {error}") from None


def stored_tokens(column: pa.Array | pa.ChunkedArray) -> list[bytes]:
    """For a column in canonical form."""
    tokens: list[bytes] = to_numpy(_column_tokens(column)).tolist()
    return tokens


def token_array(columns: pa.Table) -> pa.Array:
    """The token of each row of a key's columns, which are in canonical form."""
    return _joined([_column_tokens(column) for column in columns.columns])


def wanted_tokens(columns: Sequence[Wanted]) -> pa.Array:
    def tokens(wanted: Wanted) -> pa.Array:
        found = _column_tokens(wanted.values)
        if wanted.rows is None:
            return found
        return found.take(pa.array(wanted.rows, mask=wanted.rows == ABSENT)).fill_null(NO_CATEGORY)

    return _joined(list(map(tokens, columns)))


def values_of(tokens: pa.ChunkedArray, kinds: Mapping[str, Kind]) -> pa.Table:
    """The inverse of `token_array`."""
    whole, columns = contiguous(tokens.cast(TOKEN)), {}
    split = pc.split_pattern(whole, _CROSS) if len(kinds) > 1 else None
    for index, (name, kind) in enumerate(kinds.items()):
        own = whole if split is None else pc.list_element(split, index)
        text = pc.if_else(pc.equal(own, pa.scalar(_NULL, TOKEN)), None, own).cast(pa.large_string())
        if _is_plain(kind.datatype):
            columns[name] = text.cast(kind.datatype)
        else:
            parse = bytes.fromhex if kind is Kind.BYTES else kind.canonical
            columns[name] = pa.array(
                [v if v is None else parse(v) for v in text.to_pylist()], kind.datatype
            )
    return pa.table(columns)


def _column_tokens(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if _is_plain(column.type):
        return contiguous(column.cast(pa.large_string()).cast(TOKEN)).fill_null(_NULL)
    values, rows = coded(column)
    if _is_plain(values.type):
        return _column_tokens(values).take(rows)
    return pa.array(map(token, values.to_pylist()), TOKEN).take(rows)


def _is_plain(datatype: pa.DataType) -> bool:
    """Whether Arrow's own text for a value is its token."""
    return is_text(datatype) or pa.types.is_integer(datatype) or pa.types.is_decimal(datatype)


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    return (
        columns[0]
        if len(columns) == 1
        else pc.binary_join_element_wise(*columns, pa.scalar(_CROSS, TOKEN))
    )


def cross(tokens: Iterable[bytes]) -> bytes:
    return _CROSS.join(tokens)


def crossed(columns: Sequence[list[bytes]]) -> list[bytes]:
    """The token of each row of a key's columns."""
    return columns[0] if len(columns) == 1 else list(map(_CROSS.join, zip(*columns, strict=True)))
