"""The rows being encoded, as the kernel sees them: a category's code, and a tick."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feast_encodings.common.arrays import Floats, Ints, blocks, to_numpy
from feast_encodings.keys.matching import ABSENT

Selection = slice | Ints


@dataclass(frozen=True)
class Asks:
    """A row's position, which is its cutoff, fold or rank, is `step` times its tick."""

    codes: Ints
    ticks: Ints
    step: int

    @classmethod
    def at(cls, codes: Ints, cutoff: int) -> "Asks":
        return cls(codes, np.full(len(codes), cutoff), 1)

    @property
    def positions(self) -> Ints:
        return self.ticks * np.int64(self.step)

    @property
    def together(self) -> "Asks":
        """As if all had one category, for state that is not a category's own."""
        return Asks(np.zeros(len(self.codes), np.int8), self.ticks, self.step)

    def shard(self, rows: Selection, bits: int) -> "Asks":
        """Some rows, without the last bits of their codes. ABSENT stays ABSENT."""
        if not bits:
            return self
        return Asks(picked(self.codes, rows) >> bits, picked(self.ticks, rows), self.step)


@dataclass(frozen=True)
class Grid:
    """Every pair of a code and a tick. If there are few, each is encoded once for all its rows."""

    asks: Asks
    first: int
    width: int

    @classmethod
    def over(cls, asks: Asks, categories: int) -> "Grid | None":
        if not len(asks.codes):
            return None
        first = int(asks.ticks.min())
        width = int(asks.ticks.max()) - first + 1
        if (categories + 1) * width > len(asks.codes) // 2:
            return None
        codes = np.repeat(np.arange(ABSENT, categories), width)
        ticks = np.tile(np.arange(first, first + width), categories + 1)
        return cls(Asks(codes, ticks, asks.step), first, width)

    def places(self, asks: Asks, rows: Selection = slice(None)) -> Ints:
        places: Ints = (asks.codes[rows] + np.int64(1)) * self.width
        places += asks.ticks[rows] - np.int64(self.first)
        return places

    def spread(self, values: Floats, asks: Asks, into: Floats) -> None:
        for rows in blocks(len(into)):
            values.take(self.places(asks, rows), out=into[rows], mode="clip")


def picked(values: NDArray[Any], rows: Selection) -> NDArray[Any]:
    """NumPy would first copy the rows' numbers to 64 bits."""
    if isinstance(rows, slice):
        return values[rows]
    return to_numpy(pc.take(pa.array(values), pa.array(rows), boundscheck=False))


def shards(codes: Ints, bits: int) -> list[Selection]:
    """Rows split by the last bits of their code, each part in order."""
    if not bits or not len(codes):
        return [slice(None)] * 2**bits
    pieces = []
    for rows in blocks(len(codes)):
        shard = codes[rows].astype(np.uint8) & np.uint8(2**bits - 1)
        order = np.argsort(shard, kind="stable").astype(np.int32) + rows.start
        pieces.append(np.split(order, np.cumsum(np.bincount(shard, minlength=2**bits))[:-1]))
    return [np.concatenate(shard) for shard in zip(*pieces, strict=True)]
