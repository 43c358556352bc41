"""The rows being encoded, as integers: a category's code, and a position in time or folds."""

from dataclasses import dataclass

import numpy as np

from feast_encodings.engine.arrays import Floats, Ints, blocks
from feast_encodings.engine.matching import ABSENT

Selection = slice | Ints


@dataclass(frozen=True)
class Readers:
    """A reader's position, its cutoff or fold, is `step` times its `tick`."""

    codes: Ints
    ticks: Ints
    step: int

    @property
    def positions(self) -> Ints:
        return self.ticks * np.int64(self.step)

    def shard(self, rows: Selection, bits: int) -> "Readers":
        """Some rows, without the last bits of their codes. ABSENT stays ABSENT."""
        return Readers(self.codes[rows] >> bits, self.ticks[rows], self.step) if bits else self


@dataclass(frozen=True)
class Grid:
    """Every pair of a code and a tick. If there are few, each is encoded once for all its rows."""

    readers: Readers
    first: int
    width: int

    @classmethod
    def over(cls, readers: Readers, categories: int) -> "Grid | None":
        if not len(readers.codes):
            return None
        first = int(readers.ticks.min())
        width = int(readers.ticks.max()) - first + 1
        if (categories + 1) * width > len(readers.codes) // 2:
            return None
        codes = np.repeat(np.arange(ABSENT, categories), width)
        ticks = np.tile(np.arange(first, first + width), categories + 1)
        return cls(Readers(codes, ticks, readers.step), first, width)

    def places(self, readers: Readers, rows: Selection = slice(None)) -> Ints:
        places: Ints = (readers.codes[rows] + np.int64(1)) * self.width
        places += readers.ticks[rows] - np.int64(self.first)
        return places

    def spread(self, values: Floats, readers: Readers, into: Floats) -> None:
        for rows in blocks(len(into)):
            values.take(self.places(readers, rows), out=into[rows], mode="clip")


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
