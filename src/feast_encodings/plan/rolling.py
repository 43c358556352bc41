"""State that is moved on from cutoff to cutoff, at the cost of the categories that change.

New labels are merged into their pile's cell, or under a memory into their category's. Nothing is
subtracted, as rounding errors would add up over the steps: a *spoiled* cell, which has lost a label
or whose memory got one late, is computed again from its own labels.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Ints, Mask, decoded, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.clock import FIRST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Scope
from feast_encodings.definitions.features import terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.kernel.formulas import formulas_of
from feast_encodings.kernel.windows import Windows
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import TOKEN
from feast_encodings.labels.labels import LABEL, Labels
from feast_encodings.plan.arrivals import Arrivals
from feast_encodings.plan.label_file import ROW
from feast_encodings.plan.piles import CODE, Piles, among, by_code, in_piles
from feast_encodings.plan.sought import HALVINGS
from feast_encodings.plan.standing import Standing
from feast_encodings.plan.summaries import Subject, by_category, measures_by_subject

_MOST_CHUNKS = 64


class _Spoiled(NamedTuple):
    """Of one key."""

    #: Those that have lost a label.
    piles: Ints
    #: Those that have lost a label, or got one late, within the reach of their memory.
    categories: Ints

    def has(self, scope: Scope, piles: Ints) -> Mask:
        """Whether the cell that each pile goes into is spoiled."""
        if scope.horizon.memory:
            return among(piles & CODE, self.categories)
        return in_piles(piles, self.piles)


class Rolling:
    def __init__(self, encoding: Encoding, kinds: Mapping[str, Kind], database: Database) -> None:
        formulas = formulas_of(terms_of(encoding.features), encoding.target)
        measures = measures_by_subject(formulas, encoding.target)
        tokens = {key: pa.chunked_array([], TOKEN) for key in formulas}
        self.now = Standing(encoding, database, FIRST_INSTANT, formulas, measures, tokens, {})
        #: Here each key is one column of integers.
        self._names = {key: f"__key{number}" for number, key in enumerate(formulas)}
        self._kinds = dict.fromkeys(self._names.values(), Kind.INTEGER)
        if event_id := encoding.target.event_id:
            self._kinds[event_id] = kinds[event_id]
        self._arrivals: Arrivals | None = None
        self._piles = Piles(list(self._names.values()), encoding.target, encoding.scheme.step)

    def add(self, labels: Labels) -> None:
        """They count from the next `advance` that passes them."""
        if self._arrivals and not len(labels):
            return
        tokens, table = dict(self.now.tokens), labels.table
        columns = {n: table[n] for n in table.column_names if n not in labels.kinds}
        columns[LABEL] = table[LABEL].cast(pa.float64())
        if event_id := labels.target.event_id:
            columns[event_id] = decoded(table[event_id])
        for key, known in tokens.items():
            categories, codes = labels.coded(key)
            places = to_numpy(pc.index_in(known, categories.tokens).fill_null(-1))
            numbers = np.full(len(categories), -1, np.int32)
            numbers[places[places >= 0]] = np.flatnonzero(places >= 0)
            new = np.flatnonzero(numbers < 0)
            numbers[new] = len(known) + np.arange(len(new))
            tokens[key] = pa.chunked_array(
                _few([*known.chunks, categories.tokens.take(new)]), TOKEN
            )
            columns[self._names[key]] = numbers[codes]
        table = pa.table(columns)
        self._arrivals = self._arrivals or Arrivals(table.schema, self._kinds, labels.target)
        self._arrivals.add(table)
        self.now = replace(self.now, tokens=tokens)

    def advance(self, cutoff: int) -> dict[Columns, Ints]:
        """Gives each key's categories that have changed."""
        assert self._arrivals
        since, first, self.now = self.now.cutoff, self._piles.rows, replace(self.now, cutoff=cutoff)
        if not self._arrivals.are_due(cutoff):
            return {}
        spoiled, subjects = self._spoiled(self._arrivals, since), list(self.now.measures)
        cells = {s: _without(each, s[1], spoiled[s[0]]) for s, each in self.now.cells.items()}
        again = {name: self._piles_for(key, spoiled[key]) for key, name in self._names.items()}
        changed = {key: np.zeros(len(tokens), bool) for key, tokens in self.now.tokens.items()}
        for labels in self._piles.labels(first, again):
            is_new = to_numpy(labels.table[ROW]) >= first
            merged = in_parallel(partial(self._merged, cells, spoiled, labels, is_new), subjects)
            cells = dict(zip(subjects, merged, strict=True))
            for key, name in self._names.items():
                changed[key][to_numpy(labels.table[name])[is_new] & CODE] = True
        if any(len(each.piles) for each in spoiled.values()):
            cells |= {s: self._pooled(s, cells) for s in subjects if not s[0]}
        self.now = replace(self.now, cells=cells)
        for key, has_changed in changed.items():
            has_changed[spoiled[key].piles & CODE] = True
        return {key: np.flatnonzero(each) for key, each in changed.items() if each.any()}

    def _spoiled(self, arrivals: Arrivals, since: int) -> dict[Columns, _Spoiled]:
        """It also brings the piles up to the cutoff."""
        first, none = self._piles.rows, np.zeros(0, np.int64)
        found = dict.fromkeys([(), *self._names], _Spoiled(none, none))
        for change in arrivals.changes(self.now.cutoff):
            self._piles.add(change.added)
            gone = self._piles.remove(change.removed).filter(pc.field(ROW) < first)
            late = change.added.table.filter(change.added.times < since)
            for key, name in self._names.items():
                upset = (self._piles.remembering(name, each) for each in (gone, late))
                found[key] = _Spoiled(
                    _union(found[key].piles, to_numpy(gone[name])),
                    _union(found[key].categories, *upset),
                )
        return found

    def _piles_for(self, key: Columns, spoiled: _Spoiled) -> Ints:
        """Those that the spoiled cells are made of."""
        memory = max(scope.horizon.memory or 0 for own, scope in self.now.measures if own == key)
        if not (memory and len(spoiled.categories)):
            return spoiled.piles
        latest = self._piles.latest(self._names[key], spoiled.categories, HALVINGS * memory)
        return _union(spoiled.piles, latest)

    def _merged(
        self,
        cells: Mapping[Subject, pa.Table],
        spoiled: Mapping[Columns, _Spoiled],
        labels: Labels,
        is_new: Mask,
        subject: Subject,
    ) -> pa.Table:
        """The subject's cells, with those of these labels that they lack."""
        (key, scope), state = subject, self.now.state(subject)
        piles = to_numpy(labels.table[self._names[key]]) if key else np.zeros(len(labels), np.int64)
        rows = labels.at(labels.times).append_column("code", [piles])
        rows = rows.filter(is_new | spoiled[key].has(scope, piles))
        new = state.cells(by_code(rows) if scope.horizon.memory else rows)
        old = cells.get(subject, new.slice(0, 0))
        is_met = in_piles(to_numpy(old["code"]), to_numpy(new["code"]))
        both = pa.concat_tables([old.filter(is_met), new], promote_options="permissive")
        parts = [old.filter(~is_met), state.merged(both)]
        whole = pa.concat_tables(parts, promote_options="permissive")
        return whole.combine_chunks() if whole["code"].num_chunks > _MOST_CHUNKS else whole

    def _pooled(self, subject: Subject, cells: Mapping[Subject, pa.Table]) -> pa.Table:
        """Overall state has no piles. When it loses a label, it is pooled from a key's."""
        parts = by_category(subject[1], list(self.now.tokens))
        overall, of_parts = self.now.state(subject), self.now.state(parts)
        assert isinstance(overall, Windows)
        assert isinstance(of_parts, Windows)
        return overall.pooled(of_parts, cells[parts])


def _without(cells: pa.Table, scope: Scope, spoiled: _Spoiled) -> pa.Table:
    is_spoiled = spoiled.has(scope, to_numpy(cells["code"]))
    return cells.filter(~is_spoiled) if is_spoiled.any() else cells


def _few(chunks: list[pa.Array]) -> list[pa.Array]:
    """With the last two joined while they are of a size, so that each row is copied seldom."""
    while len(chunks) > 1 and len(chunks[-2]) <= 2 * len(chunks[-1]):
        chunks = [*chunks[:-2], pa.concat_arrays(chunks[-2:])]
    return chunks


def _union(*parts: Ints) -> Ints:
    return np.unique(np.concatenate(parts))
