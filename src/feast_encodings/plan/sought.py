"""Which labels some categories need, to be computed again.

Under a memory, only a category's latest labels count. So a search goes from the newest labels to
the oldest, and wants fewer as it finds them.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, Mask, to_numpy
from feast_encodings.definitions.clock import FIRST_INSTANT
from feast_encodings.definitions.keys import Columns
from feast_encodings.keys.matching import ABSENT
from feast_encodings.labels.labels import WEIGHT, Labels
from feast_encodings.plan.parts import tokens_for

#: After this many halvings, a label leaves no trace.
HALVINGS = 128


@dataclass(frozen=True)
class Sought:
    key: Columns
    tokens: pa.Array
    #: What a category's latest labels must weigh to stand for all of them. It may be infinite.
    enough: float
    #: Labels of one step fade together, so none of them can be left out.
    step: int
    #: For each category, the time from which its labels are still wanted.
    since: Ints

    @classmethod
    def of(cls, key: Columns, tokens: pa.Array, enough: float, step: int) -> "Sought":
        return cls(key, tokens, enough, step, np.full(len(tokens), FIRST_INSTANT))

    def has(self, labels: Labels) -> Mask:
        found: Mask = self._places(labels) != ABSENT
        return found

    def narrowed(self, found: Labels, slack: float) -> "Sought":
        """Without the times before `slack` times enough of these, as some may not count."""
        places, needed = self._places(found), self.enough * slack
        is_many = np.append(self._weighed(found, places) >= needed, False)
        if not len(rows := np.flatnonzero(is_many[places])):
            return self
        rows, since = rows[np.lexsort((-found.times[rows], places[rows]))], self.since.copy()
        # Capped, or one huge weight would hide all later ones in the running sum.
        so_far = np.append(0, np.cumsum(np.minimum(_weights(found)[rows], needed)))
        many, starts = np.unique(places[rows], return_index=True)
        ends = np.searchsorted(so_far, so_far[starts] + needed)
        lasts = np.minimum(ends, np.append(starts[1:], len(rows))) - 1
        since[many] = found.times[rows[lasts]] // self.step * self.step
        return replace(self, since=since)

    def is_met_by(self, counting: Labels) -> bool:
        weights = self._weighed(counting, self._places(counting))
        return bool(((self.since <= FIRST_INSTANT) | (weights >= self.enough)).all())

    def _places(self, labels: Labels) -> Ints:
        """Each label's category among the tokens, or ABSENT if it is not wanted."""
        of_codes = pc.index_in(tokens_for(labels, self.key), self.tokens).fill_null(ABSENT)
        places = to_numpy(of_codes)[labels.coded(self.key)[1]]
        found: Ints = np.where(labels.times >= self.since[places], places, ABSENT)
        return found

    def _weighed(self, labels: Labels, places: Ints) -> Floats:
        return np.bincount(places + 1, _weights(labels), len(self.tokens) + 1)[1:].astype(float)


def wanted_by(sought: list[Sought], slack: float, cutoff: int, labels: Labels) -> Mask:
    """Of one file's labels."""
    wanted, visible = np.zeros(len(labels), bool), labels.where(labels.times < cutoff)
    for each in sought:
        wanted |= each.narrowed(visible, slack).has(labels)
    return wanted


def _weights(labels: Labels) -> Floats:
    if not labels.target.is_weighted:
        return np.ones(len(labels))
    weights: Floats = np.nan_to_num(to_numpy(labels.table[WEIGHT]).astype(float))
    return weights
