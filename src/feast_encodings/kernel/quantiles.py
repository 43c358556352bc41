"""Quantiles of labels that come and go, which no window frame can describe.

Each label enters with a count of 1, and leaves with -1. The label at a place in the order is then
found one bit of its rank at a time, for all slots at once, from running counts: a wavelet matrix.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, in_order, to_numpy
from feast_encodings.definitions.evidence import ALL_HISTORY, Scope
from feast_encodings.definitions.measures import Measure
from feast_encodings.errors import DefinitionError
from feast_encodings.kernel.finder import Finder, Ruler
from feast_encodings.kernel.formulas import column_of
from feast_encodings.kernel.running import changes
from feast_encodings.kernel.visibility import NEVER, Timeline


@dataclass(frozen=True)
class RevisedQuantile:
    """Its cells are single labels."""

    scope: Scope
    measure: Measure
    visibility: Timeline

    splits_by_slot = False

    @property
    def inputs(self) -> list[str]:
        return list(self.derived)

    @property
    def derived(self) -> dict[str, str]:
        return {
            "slot": self.visibility.slot(ALL_HISTORY),
            f"{self._name}_ends": self.visibility.end(self.scope.horizon),
            self._name: self._quantile[0],
        }

    def cells(self, rows: pa.Table) -> pa.Table:
        return rows

    merged = collapsed = cells

    def finder(self, rows: pa.Table) -> Finder:
        codes, (slots, ends, labels) = (
            to_numpy(rows["code"]),
            map(to_numpy, rows.select(self.inputs)),
        )
        values, ranks = np.unique(labels, return_inverse=True)
        leaving = np.flatnonzero(ends != NEVER)
        codes, slots = np.append(codes, codes[leaving]), np.append(slots, ends[leaving])
        cells, order = in_order((ruler := Ruler.over(codes, slots)).cells(codes, slots))
        ranks, signs = np.append(ranks, ranks[leaving])[order], np.where(order < len(labels), 1, -1)
        # Each cell sees the entries from its category's first up to its own last.
        stops = np.flatnonzero(np.roll(changes(cells), -1)) + 1
        starts = np.maximum.accumulate(changes(codes[order]) * np.arange(len(order)))[stops - 1]
        counts = (so_far := _so_far(signs))[stops] - so_far[starts]
        has, found = counts > 0, np.full(len(stops) + 1, np.nan)
        below, part = np.divmod(self._quantile[1] * (counts[has] - 1), 1)
        places = np.append(below, below + (part > 0)).astype(np.int64)
        spans = np.tile(starts[has], 2), np.tile(stops[has], 2)
        low, high = values[_rank_at(ranks, signs, *spans, places)].reshape(2, len(part))
        found[1:][has] = low + part * (high - low)
        return Finder(ruler, cells[stops - 1], {self._name: pa.array(found, from_pandas=True)})

    @property
    def _name(self) -> str:
        return column_of(self.scope, self.measure)

    @property
    def _quantile(self) -> tuple[str, float]:
        if self.measure.quantile is None:
            raise DefinitionError("with an event_id, a measure needs `of_cells`. Give it one.")
        return self.measure.quantile


def _rank_at(ranks: Ints, signs: Ints, starts: Ints, stops: Ints, places: Ints) -> Ints:
    """For each span of entries, the rank at a place among those in it that have not left."""
    found = np.zeros(len(places), np.int64)
    for bit in reversed(range(int(ranks.max(initial=0)).bit_length())):
        is_low = ranks >> bit & 1 == 0
        counted, lows = _so_far(signs * is_low), _so_far(is_low.astype(np.int64))
        lower = counted[stops] - counted[starts]
        is_high = places >= lower
        places, found = places - lower * is_high, found * 2 + is_high
        # The low entries move to the front, and each span goes with those of its own side.
        starts, stops = (
            np.where(is_high, lows[-1] + at - lows[at], lows[at]) for at in (starts, stops)
        )
        ranks, signs = (np.append(each[is_low], each[~is_low]) for each in (ranks, signs))
    return found


def _so_far(counts: Ints) -> Ints:
    return np.pad(np.cumsum(counts), (1, 0))
