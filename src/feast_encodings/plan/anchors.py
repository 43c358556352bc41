"""Storing many categories so that the next version writes only those that changed.

Decay and the prior move every value at every cutoff, but a category's state holds until its labels
change. So a large version stores state, which is finished when it is read. An *anchor* has that of
every category. Later versions share its files, and each lists its *changes* from them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, to_numpy
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level
from feast_encodings.definitions.keys import Columns
from feast_encodings.errors import DefinitionError
from feast_encodings.kernel.finisher import Finisher
from feast_encodings.kernel.formulas import Formulas, Seen
from feast_encodings.keys.matching import ABSENT
from feast_encodings.keys.tokens import token_array
from feast_encodings.plan.final import ValueTable
from feast_encodings.plan.summaries import check_rolls

#: Below this, values fit a server's cache where state would not, so reads are faster with them.
LEAST_CATEGORIES = 5_000_000
#: Nanoseconds, or 104 days: as far as a double counts them exactly.
MOST_ELAPSED = 2**53
#: Merging a cell again may change its last digits, which is no change.
_ROUNDING = 1e-14
#: In changes, whether a category has lost all of its labels.
_GONE = ":gone"


@dataclass(frozen=True)
class Anchor:
    cutoff: int
    files: Mapping[Columns, Sequence[Callable[[], pa.Table]]]


@dataclass(frozen=True)
class Unfinished:
    """What a key's state is finished with."""

    #: That of a category with no labels, and that which is not a category's own.
    nothing: Mapping[str, float]
    shared: Mapping[str, float]
    categories: int

    def fallbacks(self, formulas: Formulas, elapsed: int) -> dict[str, float]:
        """As a read would finish them, to the last bit."""
        state = np.array([list(self.nothing.values())])
        terms = Finisher(formulas, self.shared, elapsed).terms(state)
        return {name: float(values[0]) for name, values in terms.items()}


def keeps_state(encoding: Encoding, categories: int) -> bool:
    try:
        return categories >= LEAST_CATEGORIES and bool(check_rolls(encoding))
    except DefinitionError:
        return False


def state_table(
    categories: pa.Table, seen: Seen, formulas: Formulas, elapsed: int
) -> tuple[ValueTable, Unfinished]:
    """`seen` has a row for each category, and one for any other. Ages go back by `elapsed`."""
    own = {
        name: (to_numpy(seen[name]) - elapsed * is_age).astype(float)
        for name, is_age in formulas.columns(Level.CATEGORY).items()
    }
    others = formulas.columns(Level.OVERALL, Level.ACROSS)
    shared = {name: float(to_numpy(seen[name].slice(0, 1))[0]) for name in others}
    table = ValueTable.of(categories, own)
    return table, Unfinished(table.fallbacks, shared, len(categories))


def changes_from(anchored: pa.Table, now: ValueTable) -> pa.Table:
    rows = _rows_in(anchored, now.table, now.columns)
    is_same = rows != ABSENT
    for name in now.fallbacks:
        before = np.append(to_numpy(anchored[name]), np.nan)[rows]
        is_same &= np.isclose(to_numpy(now.table[name]), before, _ROUNDING, 0, equal_nan=True)
    gone = _without(anchored, rows).select(now.columns)
    for name, value in now.fallbacks.items():
        gone = gone.append_column(name, pa.array(np.full(len(gone), value), from_pandas=True))
    changed = now.table.filter(~is_same)
    is_gone = np.repeat([False, True], [len(changed), len(gone)])
    return pa.concat_tables([changed, gone.cast(changed.schema)]).append_column(_GONE, [is_gone])


def with_changes(anchored: pa.Table, changes: pa.Table, key: Columns) -> pa.Table:
    changed = changes.filter(pc.invert(changes[_GONE])).drop_columns(_GONE)
    return pa.concat_tables([_without(anchored, _rows_in(anchored, changes, key)), changed])


def finished(state: pa.Table, key: Columns, finisher: Finisher, names: Sequence[str]) -> pa.Table:
    matrix: Floats = np.column_stack([to_numpy(state[name]) for name in finisher.columns])
    table, terms = state.select(key), finisher.terms(matrix)
    for name in names:
        table = table.append_column(name, pa.array(terms[name], from_pandas=True))
    return table


def _rows_in(table: pa.Table, of: pa.Table, key: Columns) -> Ints:
    found = pc.index_in(token_array(of.select(key)), token_array(table.select(key)))
    return to_numpy(found.fill_null(ABSENT))


def _without(table: pa.Table, rows: Ints) -> pa.Table:
    is_kept = np.ones(len(table), bool)
    is_kept[rows[rows != ABSENT]] = False
    return table.filter(is_kept)
