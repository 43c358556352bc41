"""Rows with one `event_id` are revisions of one event. Each counts until the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Ints, Mask, coded, decoded, in_order, to_numpy
from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT, instant
from feast_encodings.errors import DataError
from feast_encodings.keys.categories import Categories
from feast_encodings.labels.labels import ARRIVED, LABEL, STATED, UNTIL, WEIGHT, Labels

_MOST_SHRINKAGE = 1_000


def resolved(labels: Labels) -> Labels:
    """With UNTIL, and without repeats or withdrawals. It needs every revision of their events."""
    if not (name := labels.target.event_id) or labels.is_resolved:
        return labels
    ids = decoded(labels.table[name])
    events = to_numpy(ids) if ids.type == pa.int64() else coded(ids)[1]
    ordered, rows = in_order(events)
    is_same = ordered[1:] == ordered[:-1]
    rows = rows[np.append(is_same, False)[: len(rows)] | np.append(False, is_same)[: len(rows)]]
    times, until = labels.times, np.full(len(labels), LAST_INSTANT)
    stated, arrived = (
        to_numpy(labels.table[name]) if name in labels.table.column_names else times
        for name in (STATED, ARRIVED)
    )
    if ARRIVED in labels.table.column_names:
        copies = _copies(labels, rows, stated, arrived)
        until[copies], rows = times[copies], rows[~np.isin(rows, copies)]
    rows = rows[np.lexsort((arrived[rows], stated[rows], events[rows]))]
    is_same = events[rows[1:]] == events[rows[:-1]]
    earlier, later = rows[:-1][is_same], rows[1:][is_same]
    repeats = (stated[earlier] == stated[later]) & (arrived[earlier] == arrived[later])
    _check_alike(labels, earlier[repeats], later[repeats])
    # A revision ends when any later one is seen, and they can be pushed out of order.
    backwards = pd.Series(times[later[::-1]]).groupby(events[later[::-1]])
    until[earlier[::-1]] = backwards.cummin().to_numpy()
    found = replace(labels, table=labels.table.append_column(UNTIL, [until]))
    return found.where((until > times) & stands(labels))


@dataclass(frozen=True)
class Change:
    """Of some events: the labels that counted at one cutoff, and those that count at a later."""

    removed: Labels
    added: Labels

    def is_safe_to_subtract(self, key: Sequence[str], is_decayed: bool) -> bool:
        """Whether the rounding error of what is removed stays far below what remains.

        Small whole numbers have none. Other labels need a successor in their category that is not
        much smaller, and which under decay weighs more for being later.
        """
        old, target = self.removed.table, self.removed.target
        if not len(old) or (self.removed.are_whole and not is_decayed):
            return True
        rows = pc.index_in(old[target.event_id], self.added.table[target.event_id])
        if rows.null_count:
            return False
        new = self.added.table.take(rows)

        def is_small(name: str, least: float) -> bool:
            before, after = (np.abs(to_numpy(each[name]).astype(float)) for each in (old, new))
            return bool((before <= _MOST_SHRINKAGE * np.maximum(after, least)).all())

        stays = all(decoded(old[name]).equals(decoded(new[name])) for name in key)
        return stays and is_small(LABEL, 1) and (not target.is_weighted or is_small(WEIGHT, 0))


def are_of_events(labels: Labels, ids: pa.Array) -> Mask:
    return to_numpy(pc.is_in(labels.table[labels.target.event_id], ids))


def stands(labels: Labels) -> Mask:
    """Which are not withdrawals."""
    return to_numpy(labels.table[LABEL].is_valid())


def _copies(labels: Labels, rows: Ints, stated: Ints, arrived: Ints) -> Ints:
    """Of one revision that came several times, all but the first push."""
    names = [LABEL, *[WEIGHT] * labels.target.is_weighted, *labels.kinds]
    content = Categories.of(pa.table({n: decoded(labels.table[n].take(rows)) for n in names}))[1]
    turn = np.where(arrived[rows] == FIRST_INSTANT, LAST_INSTANT, arrived[rows])
    order = np.lexsort((turn, stated[rows], content))
    rows, content = rows[order], content[order]
    is_copy = (content[1:] == content[:-1]) & (stated[rows[1:]] == stated[rows[:-1]])
    copies: Ints = rows[1:][is_copy]
    return copies


def _check_alike(labels: Labels, these: Ints, those: Ints) -> None:
    target = labels.target
    names = {LABEL: target.column, **({WEIGHT: "weight"} if target.is_weighted else {})}
    for column, name in (names | {name: name for name in labels.kinds}).items():
        one, other = (decoded(labels.table[column].take(rows)) for rows in (these, those))
        same = pc.coalesce(pc.equal(one, other), pc.and_(one.is_null(), other.is_null()))
        if (differs := ~to_numpy(same)).any():
            row = int(these[at := int(differs.argmax())])
            raise DataError(
                f"event {labels.table[target.event_id][row].as_py()!r} has two revisions at "
                f"{instant(int(labels.times[row]))} that differ in '{name}': {one[at].as_py()!r} "
                f"and {other[at].as_py()!r}. Give each revision its own time, through known_at or "
                "created='hide', or drop one."
            )
