"""Combining states that change over time, without ever subtracting one.

A *series* has a row for each slot from which its state is another. Subtracting an old state from a
total would leave a rounding error that can outweigh all that remains. So series are combined in
pairs, level by level, and each change is worked out anew from the two states that then hold.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feast_encodings.common.arrays import Ints, Mask, in_order
from feast_encodings.kernel.finder import Ruler
from feast_encodings.kernel.running import changes

#: Each has `code` and `slot`, beside the state.
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Series:
    #: Each column of the state, with its value for no labels.
    empty: Mapping[str, float]
    #: Row by row, two states as one.
    combine: Callable[[Columns, Columns], Columns]

    def nothing(self, codes: Ints, slots: Ints) -> Columns:
        state = {name: np.full(len(codes), value) for name, value in self.empty.items()}
        return {"code": codes, "slot": slots, **state}

    def merged(self, rows: Columns, members: Ints) -> Columns:
        """One series for each code, from its members: series that are numbered from 0."""
        done = []
        while True:
            last = np.zeros(int(rows["code"].max(initial=0)) + 1, np.int64)
            np.maximum.at(last, rows["code"], members)
            is_alone = last[rows["code"]] == 0
            done.append(taken(rows, np.flatnonzero(is_alone)))
            if is_alone.all():
                return stacked(done)
            if is_alone.any():
                rows, members = taken(rows, others := np.flatnonzero(~is_alone)), members[others]
            pairs = (
                np.cumsum(last // 2 + 1)[rows["code"]] + (members >> 1) - last[rows["code"]] // 2
            )
            rows, kept = self.paired(rows, pairs, members & 1 == 1)
            members = members[kept] >> 1

    def paired(self, rows: Columns, pairs: Ints, is_second: Mask) -> tuple[Columns, Ints]:
        """One series for each pair, in order, and the row that each of its rows stands at."""
        places, order = in_order(Ruler.over(pairs, rows["slot"]).cells(pairs, rows["slot"]))
        kept, positions = np.flatnonzero(np.roll(changes(places), -1)), np.arange(len(order))
        pairs, is_second = pairs[order], is_second[order]
        padded = {name: np.append(rows[name], value) for name, value in self.empty.items()}

        def holding(is_own: Mask) -> Columns:
            latest = np.maximum.accumulate(np.where(is_own, positions, -1))[kept]
            has_begun = (latest >= 0) & (pairs[latest] == pairs[kept])
            return taken(padded, np.where(has_begun, order[latest], -1))

        state, kept_rows = self.combine(holding(~is_second), holding(is_second)), order[kept]
        return {name: rows[name][kept_rows] for name in ("code", "slot")} | state, kept_rows


def taken(columns: Columns, rows: Ints) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


def stacked(parts: Sequence[Columns]) -> Columns:
    """With the columns of the last."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[-1]}


def ranks_within(groups: Ints) -> Ints:
    """Of sorted groups: how many rows of its own come before each row."""
    positions = np.arange(len(groups))
    ranks: Ints = positions - np.maximum.accumulate(np.where(changes(groups), positions, 0))
    return ranks
