"""Bringing an earlier version's summaries up to date, at the cost of the categories that changed.

New labels are added to their category's cell, and replaced ones are subtracted where that is
exact. Any other category that they touch is *spoiled*, and is computed again from its own labels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Mask, contiguous, to_numpy
from feast_encodings.definitions.keys import Columns
from feast_encodings.kernel.windows import Windows
from feast_encodings.keys.tokens import TOKEN, token_array
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import Change
from feast_encodings.plan.final import held
from feast_encodings.plan.large_fit import LargeFit, Read
from feast_encodings.plan.parts import recoded, replaced, tokens_for
from feast_encodings.plan.sought import HALVINGS, Sought
from feast_encodings.plan.summaries import by_category

#: The cells to merge, and those to take out of them.
_Cells = tuple[list[Read], pa.Table]


@dataclass(frozen=True)
class Update:
    fit: LargeFit
    #: By name, the summaries as they were at the time `since`.
    earlier: Mapping[str, Sequence[Read]]
    since: int
    change: Change
    #: The labels that count in some categories, or None if they are too many for memory.
    labels_in: Callable[[list[Sought]], Labels | None]

    def cells(self, name: str) -> list[Read] | None:
        """Those that merge into the summary. None if it takes all the labels."""
        if name not in self.earlier:
            return None
        key, state = self.fit.subjects[name]
        found = (
            self._of_categories(name) if key or not len(self._spoiled[name]) else self._pooled(name)
        )
        if found is None:
            return None
        reads, lost = found
        return [*reads, held(state.negated(lost))] if isinstance(state, Windows) else reads

    def _of_categories(self, name: str) -> _Cells | None:
        key, cells_of = self.fit.subjects[name].key, self.fit.steps.cells
        kept, new, removed = self.earlier[name], [self.change.added], self.change.removed
        if len(spoiled := self._spoiled[name]):
            if self._anew is None:
                return None
            kept = [partial(_filtered, read, spoiled, is_kept=False) for read in kept]
            added, removed = (each.where(~_are_in(each, key, spoiled)) for each in (*new, removed))
            new = [self._anew.where(_are_in(self._anew, key, spoiled)), added]
        return [*kept, *(held(cells_of(each, name)) for each in new)], cells_of(removed, name)

    @cached_property
    def _spoiled(self) -> dict[str, pa.Array]:
        return {name: self._spoiled_in(name) for name in self.earlier}

    def _spoiled_in(self, name: str) -> pa.Array:
        (key, state), added, removed = (
            self.fit.subjects[name],
            self.change.added,
            self.change.removed,
        )
        if not isinstance(state, Windows):
            # A memory's summary has lost the order of its labels, so a late one has no place in it.
            return _categories([removed, added.where(added.times < self.since)], key)
        is_decayed = bool(state.scope.horizon.half_life)
        if not len(removed) or (state.is_sums and self.change.is_safe_to_subtract(key, is_decayed)):
            return _categories([], key)
        losing = _categories([removed], key)
        cells = pa.concat_tables(
            _filtered(read, losing, is_kept=True) for read in self.earlier[name]
        )
        tokens, tables = recoded([cells, self.fit.steps.cells(removed, name)])
        return tokens.take(contiguous(state.cannot_lose(*tables)))

    @cached_property
    def _anew(self) -> Labels | None:
        sought, step = [], self.fit.encoding.scheme.step
        for name, tokens in self._spoiled.items():
            key, state = self.fit.subjects[name]
            enough = HALVINGS * (state.scope.horizon.memory or math.inf)
            sought += [Sought.of(key, tokens, enough, step)] if key and len(tokens) else []
        return self.labels_in(sought)

    def _pooled(self, name: str) -> _Cells | None:
        subjects, overall = self.fit.subjects, self.fit.subjects[name].state
        wanted = by_category(overall.scope, list(self.fit.steps.formulas))
        own = next(n for n, (key, state) in subjects.items() if (key, state.scope) == wanted)
        state, found = (
            subjects[own].state,
            self._of_categories(own) if own in self.earlier else None,
        )
        assert isinstance(overall, Windows)
        assert isinstance(state, Windows)
        pool = partial(_pooled, overall, state, tokens_for(self.change.added, ()))
        return found and ([partial(pool, read) for read in found[0]], pool(held(found[1])))


def _are_in(labels: Labels, key: Columns, tokens: pa.Array) -> Mask:
    found: Mask = to_numpy(pc.is_in(tokens_for(labels, key), tokens))[labels.coded(key)[1]]
    return found


def _categories(parts: Sequence[Labels], key: Columns) -> pa.Array:
    def tokens(labels: Labels) -> pa.Array:
        return token_array(labels.table.select(key)) if key else tokens_for(labels, key)

    return pa.chunked_array([tokens(labels) for labels in parts if len(labels)], TOKEN).unique()


def _filtered(read: Read, tokens: pa.Array, *, is_kept: bool) -> pa.Table:
    cells = read()
    return cells.filter(to_numpy(pc.is_in(cells["code"], tokens)) == is_kept)


def _pooled(overall: Windows, of_categories: Windows, token: pa.Array, read: Read) -> pa.Table:
    cells = overall.pooled(of_categories, read())
    return replaced(cells, "code", token.take(cells["code"]))
