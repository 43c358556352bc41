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

#: Past this many rows, `_in_fours` saves more than its extra query costs.
MOST_IN_WINDOW = 30_000
#: Adding the first and taking it away again turns any sum below the second into exactly 0.
_RESET, _LARGEST = 2.0**1023, 2.0**969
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
    running = {name: _counts(starts) for name, column in sums.items() if (column == 1).all()}
    others = {name: column for name, column in sums.items() if name not in running}
    # A row that is alone in its run is its own sum.
    is_alone = starts & np.roll(starts, -1)
    if others and np.count_nonzero(is_alone) * 8 < len(starts):
        return running | _added(others, starts, database)
    running |= {name: column.astype(float) for name, column in others.items()}
    if others and len(rows := np.flatnonzero(~is_alone)):
        some = {name: column.take(rows) for name, column in others.items()}
        for name, column in _added(some, starts[rows], database).items():
            running[name][rows] = column
    return running


def _counts(starts: Mask) -> Floats:
    firsts = np.flatnonzero(starts)
    counts = np.arange(1.0, len(starts) + 1)
    counts -= np.repeat(firsts, np.diff(firsts, append=len(starts)))
    return counts


def _added(sums: Sums, starts: Mask, database: Database) -> Sums:
    running = (_in_fours if len(starts) > MOST_IN_WINDOW else _by_window)(sums, starts, database)
    if not all(each.min() > -_LARGEST and each.max() < _LARGEST for each in running.values()):
        raise DataError("labels or weights past 1e170 cannot be added up. Scale them down.")
    return running


def _by_window(sums: Sums, starts: Mask, database: Database) -> Sums:
    """Two extra rows before each run bring the sum back to 0."""
    places = np.arange(len(starts)) + 2 * np.cumsum(starts)
    zeros, spaced = places[starts] - 1, {}
    for name in sums:
        spaced[name] = column = np.empty(places[-1] + 1)
        column[places], column[zeros - 1], column[zeros] = sums[name], _RESET, -_RESET
    windows = {name: f"sum({name}) OVER (ROWS UNBOUNDED PRECEDING)" for name in sums}
    found = database.query(f"SELECT {select_list(windows)} FROM t", t=pa.table(spaced))
    return {name: to_numpy(found[name]).take(places) for name in sums}


def _in_fours(sums: Sums, starts: Mask, database: Database) -> Sums:
    """Each run is cut into fours, whose values are added up side by side, in four columns. Then
    only the total of each four has to run on, to be carried into the next."""
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=len(starts))
    ends = np.cumsum(counts := (lengths + 3) // 4)
    padded = np.arange(len(starts)) + np.repeat((ends - counts) * 4 - firsts, lengths)
    fours = np.zeros((4, len(sums), ends[-1]))
    places = (padded & 3) * fours[0].size + (padded >> 2)
    each_sum = {name: fours.ravel()[n * ends[-1] :] for n, name in enumerate(sums)}
    for name, column in sums.items():
        each_sum[name][places] = column
    table = pa.table(list(fours.reshape(4, -1)), list("abcd"))
    found = database.query("SELECT a + b, a + b + c, a + b + c + d FROM t", t=table)
    for row, column in zip(fours[1:], found.columns, strict=True):
        np.concatenate(list(map(to_numpy, column.chunks)), out=row.ravel())
    goes_on = np.ones(ends[-1], bool)
    goes_on[ends - 1] = False
    rows, carried = np.flatnonzero(goes_on), np.zeros(fours.shape[1:])
    totals = dict(zip(sums, fours[3].take(rows, axis=1), strict=True))
    so_far = running_sums(totals, ~goes_on[rows - 1], database)
    for carry, name in zip(carried, sums, strict=True):
        carry[rows + 1] = so_far[name]
    fours += carried
    return {name: values.take(places) for name, values in each_sum.items()}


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
