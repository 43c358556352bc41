"""Sums that run through sorted rows, and start again at marked ones.

A window with partitions costs DuckDB five times what one without does, so these have none.
"""

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, Mask, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.sql import select_list
from feast_encodings.errors import DataError

Sums = dict[str, Floats]

#: Adding this and taking it away again brings a running sum back to exactly 0.
_RESET = 2.0**1023
#: Halvings are added up as integers, which do not round, with this many bits after the point.
_POINT = 52
#: A fading sum changes its scale after 2^8 halvings.
_SPAN = 8


def changes(values: Ints) -> Mask:
    """The rows that differ from the one before, and the first."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def running_sums(sums: Sums, starts: Mask, database: Database) -> Sums:
    """Each column's sum so far, from the last row that `starts` marks."""
    running = {name: column.astype(float) for name, column in sums.items()}
    for name in (name for name, column in sums.items() if (column == 1).all()):
        positions = np.arange(1.0, len(starts) + 1)
        running[name] = positions - np.maximum.accumulate(np.where(starts, positions - 1, 0))
        sums = {other: column for other, column in sums.items() if other != name}
    # A row that is alone in its run is its own sum.
    rows = np.flatnonzero(~(starts & np.roll(starts, -1))) if sums else np.arange(0)
    if not len(rows):
        return running
    places = np.arange(len(rows)) + 2 * np.cumsum(starts := starts[rows])
    zeros, spaced = places[starts] - 1, {}
    for name in sums:
        spaced[name] = column = np.empty(places[-1] + 1)
        column[places], column[zeros - 1], column[zeros] = running[name][rows], _RESET, -_RESET
    windows = {name: f"sum({name}) OVER (ROWS UNBOUNDED PRECEDING)" for name in sums}
    found = database.query(f"SELECT {select_list(windows)} FROM t", t=pa.table(spaced))
    for name in sums:
        if (column := to_numpy(found[name]))[zeros].any():
            raise DataError("labels or weights past 1e170 cannot be added up. Scale them down.")
        running[name][rows] = column[places]
    return running


def fading_sums(sums: Sums, halvings: Floats, starts: Mask, database: Database) -> Sums:
    """As `running_sums`, where each row first halves the sum so far that many times.

    Later rows grow in place of earlier ones shrinking, as in decay.py. Before that can overflow
    the sum restarts at a new scale, and what it had is carried over.
    """
    if not halvings.any():
        return running_sums(sums, starts, database)
    # Only differences of these integers are used, so it does no harm that they wrap around.
    steps = np.rint(np.minimum(halvings, 2048) * 2.0**_POINT).astype(np.uint64)
    so_far, firsts = np.cumsum(steps), np.flatnonzero(starts)
    so_far -= np.repeat(so_far[firsts], np.diff(firsts, append=len(starts)))
    scales = (so_far >> np.uint64(_POINT + _SPAN)).astype(np.int8)
    so_far &= np.uint64(2 ** (_POINT + _SPAN) - 1)
    growth, restarts = np.exp2(so_far.view(np.int64) * 2.0**-_POINT), starts | changes(scales)
    grown = running_sums({n: column * growth for n, column in sums.items()}, restarts, database)
    firsts = np.flatnonzero(restarts)
    skipped = (scales[firsts] - scales[firsts - 1]) % 2 ** (64 - _POINT - _SPAN)
    kept = np.where(starts[firsts], 0, np.exp2(skipped * -(2.0**_SPAN)))
    for column in grown.values():
        if kept.any():
            column += np.repeat(column[firsts - 1] * kept, np.diff(firsts, append=len(starts)))
        column /= growth
    return grown
