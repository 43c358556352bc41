"""Bringing an earlier version's summaries up to date, at the cost of the categories that changed.

New labels are added to their category's cell, and replaced ones are subtracted where that is
exact. Any other category that they touch is *spoiled*, and is computed again from its own labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import to_numpy
from feast_encodings.definitions.keys import Columns
from feast_encodings.kernel.windows import Windows
from feast_encodings.keys.tokens import TOKEN, token_array
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import Change
from feast_encodings.plan.final import held
from feast_encodings.plan.large_fit import LargeFit, Read
from feast_encodings.plan.parts import replaced, tokens_for
from feast_encodings.plan.summaries import by_category

#: For each key, the tokens of some categories.
Tokens = Mapping[Columns, pa.Array]


@dataclass(frozen=True)
class Update:
    fit: LargeFit
    #: By name, the summaries as they were at the time `since`.
    earlier: Mapping[str, Sequence[Read]]
    since: int
    change: Change
    #: The labels that count in some categories, or None if they are too many for memory.
    labels_in: Callable[[Tokens], Labels | None]

    def cells(self, name: str) -> list[Read] | None:
        """Those that merge into the summary. None if it takes all the labels."""
        if name not in self.earlier:
            return None
        (key, state), change, cells_of = self.fit.subjects[name], self.change, self.fit.steps.cells
        if not len(spoiled := self._spoiled[name]):
            cells = [cells_of(change.added, name)]
            if isinstance(state, Windows) and len(change.removed):
                cells.append(state.negated(cells_of(change.removed, name)))
            return [*self.earlier[name], *map(held, cells)]
        if not key:
            return self._pooled(name)
        if self._anew is None:
            return None
        anew = self._anew.where(are_in(self._anew, {key: spoiled}))
        added = change.added.where(~are_in(change.added, {key: spoiled}))
        kept = [partial(_without, read, spoiled) for read in self.earlier[name]]
        return [*kept, *(held(cells_of(labels, name)) for labels in (anew, added))]

    @cached_property
    def touched(self) -> Tokens:
        """Every category whose state may have changed."""
        both = self.change.added, self.change.removed
        return {key: _categories(both, key) for key in self.fit.steps.formulas}

    @cached_property
    def _spoiled(self) -> dict[str, pa.Array]:
        found, added = {}, self.change.added
        for name in self.earlier:
            key, state = self.fit.subjects[name]
            horizon, spoiling = state.scope.horizon, []
            is_sums = isinstance(state, Windows) and state.is_sums
            if not (is_sums and self.change.is_safe_to_subtract(key, bool(horizon.half_life))):
                spoiling.append(self.change.removed)
            # A memory's summary has lost the order of its labels, so a late one has no place in it.
            if horizon.memory:
                spoiling.append(added.where(added.times < self.since))
            found[name] = _categories(spoiling, key)
        return found

    @cached_property
    def _anew(self) -> Labels | None:
        wanted: dict[Columns, pa.Array] = {}
        for name, tokens in self._spoiled.items():
            if (key := self.fit.subjects[name].key) and len(tokens):
                wanted[key] = pa.concat_arrays([tokens, wanted.get(key, tokens)]).unique()
        return self.labels_in(wanted)

    def _pooled(self, name: str) -> list[Read] | None:
        subjects, overall = self.fit.subjects, self.fit.subjects[name].state
        wanted = by_category(overall.scope, list(self.fit.steps.formulas))
        own = next(n for n, (key, state) in subjects.items() if (key, state.scope) == wanted)
        state, reads = subjects[own].state, self.cells(own)
        assert isinstance(overall, Windows)
        assert isinstance(state, Windows)
        token = tokens_for(self.change.added, ())
        return reads and [partial(_pooled, overall, state, read, token) for read in reads]


def are_in(labels: Labels, wanted: Tokens) -> np.ndarray:
    """Which labels are in one of these categories."""
    found = np.zeros(len(labels), bool)
    for key, tokens in wanted.items():
        found |= to_numpy(pc.is_in(tokens_for(labels, key), tokens))[labels.coded(key)[1]]
    return found


def _categories(parts: Sequence[Labels], key: Columns) -> pa.Array:
    def tokens(labels: Labels) -> pa.Array:
        return token_array(labels.table.select(key)) if key else tokens_for(labels, key)

    return pa.chunked_array([tokens(labels) for labels in parts if len(labels)], TOKEN).unique()


def _without(read: Read, tokens: pa.Array) -> pa.Table:
    cells = read()
    return cells.filter(pc.invert(pc.is_in(cells["code"], tokens)))


def _pooled(overall: Windows, of_categories: Windows, read: Read, token: pa.Array) -> pa.Table:
    cells = overall.pooled(of_categories, read())
    return replaced(cells, "code", token.take(cells["code"]))
