"""Finding the state that each ask sees, by arithmetic on integer codes and slots."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Ints, blocks, in_order, mostly_repeats
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.formulas import Seen


@dataclass(frozen=True)
class Ruler:
    """Turns a code and a slot into one integer, which sorts by code and then by slot."""

    categories: int
    low: int
    width: int
    #: The slots that occur, if they lie so far apart that their ranks must stand for them.
    distinct: Ints | None = None

    @classmethod
    def over(cls, codes: Ints, slots: Ints) -> "Ruler":
        if not len(codes):
            return cls(0, 0, 1)
        categories, low = int(codes.max()) + 1, int(slots.min()) - 1
        if (width := int(slots.max()) - low + 2) * (categories + 1) < 2**62:
            return cls(categories, low, width)
        return cls(categories, 0, len(distinct := np.unique(slots)) + 2, distinct)

    @property
    def span(self) -> int:
        """No cell of a label reaches this."""
        return self.categories * self.width

    def cells(self, codes: Ints, slots: Ints, dtype: type = np.int64) -> Ints:
        """A slot outside those that occur counts as the one just before or after them all."""
        if self.distinct is not None:
            slots = _count_up_to(self.distinct, slots)
        cells: Ints = np.empty(len(codes), dtype)
        for rows in blocks(len(codes), 1 << 16):
            some = np.clip(slots[rows], np.int64(self.low), np.int64(self.low + self.width - 1))
            some -= self.low
            np.add(some, self.starts(codes[rows]), out=cells[rows], casting="unsafe")
        return cells

    def starts(self, codes: Ints) -> Ints:
        starts: Ints = np.minimum(codes, np.int64(self.categories)) * self.width
        return starts

    def slots(self, cells: Ints) -> Ints:
        offsets = cells % self.width
        return offsets + self.low if self.distinct is None else self.distinct[offsets - 1]


@dataclass(frozen=True)
class Finder:
    """State by cell, ready to be asked. Row 0 of each column stands for no labels at all, and row
    n for the nth of the ascending `cells`."""

    ruler: Ruler
    cells: Ints
    columns: Mapping[str, pa.Array]
    #: How many slots there are to a tick.
    slots_in_tick: int = 1
    #: By the name of an age: for each row, when its era began.
    eras: Mapping[str, Ints] = field(default_factory=dict)
    #: Among folds: by code, the row for a fold in which that category has no label.
    whole: Ints | None = None

    @property
    def nbytes(self) -> int:
        return int(2 * self.cells.nbytes + sum(each.nbytes for each in self.columns.values()))

    def seen(self, asks: Asks) -> Seen:
        slots = asks.ticks if self.slots_in_tick == 1 else asks.ticks * np.int64(self.slots_in_tick)
        rows = self._rows(asks.codes, slots)
        taken = pa.array(rows)
        seen = {n: pc.take(each, taken, boundscheck=False) for n, each in self.columns.items()}
        return seen | {name: pa.array(asks.positions - at[rows]) for name, at in self.eras.items()}

    def _rows(self, codes: Ints, slots: Ints) -> Ints:
        wanted = self.ruler.cells(codes, slots)
        span = self.ruler.span + self.ruler.width
        if span < 3 * max(len(wanted), len(self.cells)):
            return self._by_cell.take(wanted + self.ruler.width)
        rows = _count_up_to(self.cells, wanted)
        found = self._padded.take(rows)
        if self.whole is None:
            rows[found < self.ruler.starts(codes)] = 0
            return rows
        return np.where(found == wanted, rows, self._whole.take(codes + 1, mode="clip"))

    @cached_property
    def _padded(self) -> Ints:
        return np.append(np.iinfo(np.int64).min, self.cells)

    @cached_property
    def _whole(self) -> Ints:
        """With a 0 at each end, for categories that have no labels."""
        assert self.whole is not None
        return np.pad(self.whole.astype(np.int32), 1)

    @cached_property
    def _by_cell(self) -> Ints:
        """The row for every code and slot, where that is a small table."""
        shape = self.ruler.categories + 2, self.ruler.width
        rows = np.zeros(shape, np.int32)
        if self.whole is not None:
            rows[:] = self._whole[:, None]
        rows.ravel()[self.cells + self.ruler.width] = np.arange(1, len(self.cells) + 1)
        return (np.maximum.accumulate(rows, axis=1) if self.whole is None else rows).ravel()


def is_worth_grouping(ruler: Ruler, cells: Ints) -> bool:
    """Whether many labels share a cell."""
    return ruler.span < len(cells) // 2 or mostly_repeats(cells)


def _count_up_to(ascending: Ints, wanted: Ints) -> Ints:
    """`searchsorted` from the right, without its cache misses on large random input."""
    if len(ascending) < 1_000:
        return np.searchsorted(ascending, wanted, side="right")
    wanted, order = in_order(wanted)
    found = np.empty(len(wanted), np.int64)
    found[order] = np.searchsorted(ascending, wanted, side="right")
    return found
