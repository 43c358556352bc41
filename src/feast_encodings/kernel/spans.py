"""Merging, at each place on a line, the rows whose spans cover it.

Adding a row where its span starts and subtracting it at the end would leave rounding errors that
can outweigh what remains. So each span is cut into a few nodes of a binary tree over the places,
and a place merges the nodes above it.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, to_numpy


def covering(
    table: pa.Table, starts: Ints, ends: Ints, merge: Callable[[pa.Table], pa.Table]
) -> pa.Table:
    """A row for each covered place, in order. `merge` makes one row of those with one `node`."""
    rows, levels = np.arange(len(table)), []
    while len(rows):
        left, right = starts & 1 == 1, ends & 1 == 1
        levels.append(
            (np.append(rows[left], rows[right]), np.append(starts[left], ends[right] - 1))
        )
        starts, ends = (starts + 1) >> 1, ends >> 1
        rows, starts, ends = (each[starts < ends] for each in (rows, starts, ends))
    above, parents = table.slice(0, 0), np.arange(0)
    for rows, nodes in reversed(levels):
        nodes = np.concatenate([2 * parents, 2 * parents + 1, nodes])
        found = merge(
            pa.concat_tables([above, above, table.take(rows)]).append_column("node", [nodes])
        )
        above, parents = found.select(table.column_names), to_numpy(found["node"])
    return above.take(np.argsort(parents))
