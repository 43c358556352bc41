"""Finding each reader's row of state, by arithmetic on integer codes and slots."""

import numpy as np
import pyarrow as pa

from feast_encodings.engine.arrays import Ints, in_order, to_numpy
from feast_encodings.engine.matching import ABSENT
from feast_encodings.engine.visibility import NO_FOLD


def latest(state: pa.Table, codes: Ints, slots: Ints) -> Ints:
    """The category's last row at or before the reader's slot, or ABSENT."""
    if not state.num_rows or not len(codes):
        return np.full(len(codes), ABSENT)
    known_codes, known_slots = to_numpy(state["code"]), to_numpy(state["slot"])
    known_slots, slots, width = _from_zero(known_slots, slots, int(known_codes.max()) + 1)
    keys = known_codes.astype(np.int64) * width + known_slots
    if "era" in state.column_names:  # where one slot spans several, the last has it all
        by_era = in_order(to_numpy(state["era"]))[1]
        keys, order = in_order(keys[by_era])
        order = by_era[order]
    else:
        keys, order = in_order(keys)
    codes = np.where(codes > known_codes.max(), ABSENT, codes)
    rows: Ints = np.append(ABSENT, order)[_count_up_to(keys, codes * np.int64(width) + slots)]
    rows[known_codes[rows] != codes] = ABSENT
    return rows


def outside_fold(state: pa.Table, codes: Ints, folds: Ints) -> Ints:
    """The category's row for the reader's fold, else its row for no fold, else ABSENT."""
    rows = latest(state, codes, folds)
    if state.num_rows:
        elsewhere = np.flatnonzero(to_numpy(state["slot"])[rows] != folds)
        rows[elsewhere] = latest(state, codes[elsewhere], np.full(len(elsewhere), NO_FOLD))
    return rows


def _from_zero(known: Ints, wanted: Ints, categories: int) -> tuple[Ints, Ints, int]:
    """Renumber slots, keeping their order, so that a code and a slot fit in one integer."""
    low, high = int(known.min()) - 1, int(known.max())
    if (high - low + 1) * categories < 2**62:
        return known - low, np.clip(wanted, np.int64(low), np.int64(high)) - low, high - low + 1
    distinct, ranks = np.unique(known, return_inverse=True)
    return ranks + 1, _count_up_to(distinct, wanted), len(distinct) + 1


def _count_up_to(ascending: Ints, wanted: Ints) -> Ints:
    """`searchsorted` from the right, without its cache misses on large random input."""
    low, high = int(ascending[0]) - 1, int(ascending[-1])
    if high - low < 4 * len(wanted):
        counts = np.cumsum(np.bincount(ascending - low))
        return counts[np.clip(wanted, np.int64(low), np.int64(high)) - low]
    if len(ascending) < 1_000:
        return np.searchsorted(ascending, wanted, side="right")
    wanted, order = in_order(wanted)
    found = np.empty(len(wanted), np.int64)
    found[order] = np.searchsorted(ascending, wanted, side="right")
    return found
