"""A category as bytes, for the online store and for hashing. Part of the stored format."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

import pyarrow as pa

from feast_encodings.engine.arrays import is_text, to_numpy
from feast_encodings.engine.kinds import NO_MATCH, Kind
from feast_encodings.errors import RequestError

# UTF-8 never uses these bytes, so no text can pass for a null or for two values.
NO_CATEGORY, _NULL, _CROSS, BOUNDARY = b"\xfc", b"\xfd", b"\xfe", b"\xff"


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
    if not (pa.types.is_integer(column.type) or is_text(column.type)):
        return list(map(token, column.to_pylist()))
    text = column.cast(pa.large_string()).cast(pa.large_binary())
    tokens: list[bytes] = to_numpy(text.fill_null(_NULL)).tolist()
    return tokens


def cross(tokens: Iterable[bytes]) -> bytes:
    return _CROSS.join(tokens)


def crossed(columns: Sequence[list[bytes]]) -> list[bytes]:
    """The token of each row of a key's columns."""
    return columns[0] if len(columns) == 1 else list(map(_CROSS.join, zip(*columns, strict=True)))
