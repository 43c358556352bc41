"""What a historical table must offer."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

#: As many rows as are held in memory at once.
ROWS_IN_BATCH = 6_000_000


@dataclass(frozen=True)
class Piece:
    """A part of a source that can be read by itself, on any machine."""

    name: str
    #: Changes whenever its rows may have. None if only reading them again can tell.
    identity: str | None
    #: Given the columns, at least one table of them.
    batches: Callable[[Sequence[str]], Iterator[pa.Table]]
    rows: int | None = None


class Source(ABC):
    name: str
    event_time: str

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def pieces(self) -> list[Piece]: ...

    def pieces_of(self, columns: Sequence[str]) -> list[Piece]:
        """For a source that must know the columns before it can be split."""
        return self.pieces


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def in_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Tables of about ROWS_IN_BATCH rows; one even if there are no rows."""
    held: list[pa.RecordBatch] = []
    rows, is_first = 0, True
    for batch in batches:
        if rows + batch.num_rows > ROWS_IN_BATCH and held:
            yield pa.Table.from_batches(held)
            held, rows, is_first = [], 0, False
        held.append(batch)
        rows += batch.num_rows
    if held or is_first:
        yield pa.Table.from_batches(held) if held else schema.empty_table()
