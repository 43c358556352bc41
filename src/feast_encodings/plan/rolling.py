"""State that is moved on from cutoff to cutoff, at the cost of the categories that change.

New labels are merged into their category's cell. Nothing is subtracted: a category that loses a
label, or gets one too late for its memory, is computed again from the labels, which stay in memory.
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, Mask, contiguous, decoded, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.features import terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.errors import DefinitionError
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.formulas import column_of, formulas_of, needs_by_key
from feast_encodings.kernel.memories import Memories
from feast_encodings.kernel.state import state_of
from feast_encodings.kernel.visibility import AtCutoff
from feast_encodings.kernel.windows import Windows
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import TOKEN
from feast_encodings.labels.labels import LABEL, TIME, Labels
from feast_encodings.labels.revisions import resolved

_ROW, _MOST_CHUNKS = "__row", 64

#: A key, or () for all labels together, and a scope.
Subject = tuple[Columns, Scope]
Part = TypeVar("Part", bound=Sized)


def check_rolls(encoding: Encoding) -> Expanding:
    """Gives the scheme, or raises unless a category's state holds until it gets another label."""
    scheme = encoding.scheme
    if not (isinstance(scheme, Expanding) and scheme.every):
        raise DefinitionError("only a view with Expanding(every=...) can be followed. Give it one.")
    for name, each in (
        pair for key in encoding.keys for pair in encoding.statistics_of(key).items()
    ):
        is_numbered = isinstance(each, Code) and each.uses_vocabulary
        if is_numbered or each.horizon.window or not each.is_mergeable:
            raise DefinitionError(
                f"'{name}', which is {each.summary}, cannot be followed: quantiles, windows and "
                "codes numbered by appearance cannot be merged. Move it to a view of its own."
            )
    return scheme


@dataclass(frozen=True)
class Standing:
    """The state at one cutoff. It never changes, so another thread can read it."""

    encoding: Encoding
    database: Database
    cutoff: int
    measures: Mapping[Subject, Sequence[Measure]]
    #: For each key, the categories by code.
    tokens: Mapping[Columns, pa.ChunkedArray]
    cells: Mapping[Subject, pa.Table]

    def state(self, subject: Subject) -> Windows | Memories:
        at = AtCutoff(self.cutoff, self.encoding.scheme.step)
        return state_of(subject[1], self.measures[subject], at, self.encoding.target, self.database)

    def of_categories(self, key: Columns, codes: Ints, origin: int) -> dict[str, Floats]:
        """For formulas, with ages as of the time `origin`."""
        found: dict[str, Floats] = {}
        for subject in (s for s in self.cells if s[0] == key and s[1].level is Level.CATEGORY):
            cells = self.cells[subject]
            finder = self.state(subject).finder(
                cells.filter(_among(to_numpy(cells["code"]), codes))
            )
            seen = finder.seen(Asks.at(codes, origin))
            found |= {name: to_numpy(each).astype(float) for name, each in seen.items()}
        return found

    def shared(self) -> dict[Columns, dict[str, float]]:
        """For each key, the state that is not a category's own."""
        found: dict[Columns, dict[str, float]] = {key: {} for key in self.tokens}
        for (key, scope), cells in self.cells.items():
            if scope.level is not Level.CATEGORY:
                seen = (
                    self.state((key, scope))
                    .finder(cells)
                    .seen(Asks.at(np.zeros(1, int), self.cutoff))
                )
                for each in [key] if key else self.tokens:
                    found[each] |= {name: float(to_numpy(one)[0]) for name, one in seen.items()}
        return found


class Rolling:
    def __init__(self, encoding: Encoding, kinds: Mapping[str, Kind], database: Database) -> None:
        formulas = formulas_of(terms_of(encoding.features), encoding.target)
        measures = {(key, s): m for key, needs in needs_by_key(formulas) for s, m in needs.items()}
        tokens = {key: pa.chunked_array([], TOKEN) for key in formulas}
        self.now = Standing(encoding, database, FIRST_INSTANT, measures, tokens, {})
        event_id = encoding.target.event_id
        #: Here each key is one column of codes.
        self._kinds = {str(key): Kind.INTEGER for key in formulas}
        self._kinds |= {event_id: kinds[event_id]} if event_id else {}
        self._tables: list[pa.Table] = []
        #: For each label: whether a cutoff has passed it, and whether it counts now.
        self._is_met, self._counts = np.zeros((2, 0), bool)
        self._next_time = FIRST_INSTANT

    def add(self, labels: Labels) -> None:
        """They count from the next `advance` that passes them."""
        if self._tables and not len(labels):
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
                _few([*known.chunks, categories.tokens.take(new)], pa.concat_arrays), TOKEN
            )
            columns[str(key)] = numbers[codes]
        self._tables = _few(
            [*self._tables, pa.table(columns)], lambda t: pa.concat_tables(t).combine_chunks()
        )
        self._is_met, self._counts = (
            np.pad(m, (0, len(labels))) for m in (self._is_met, self._counts)
        )
        self._next_time = min(self._next_time, int(labels.times.min(initial=LAST_INSTANT)))
        self.now = replace(self.now, tokens=tokens)

    def advance(self, cutoff: int) -> dict[Columns, Ints]:
        """Gives each key's categories that have changed."""
        before, self.now = self.now, replace(self.now, cutoff=cutoff)
        if self._next_time >= cutoff:
            return {}
        table = pa.concat_tables(self._tables)
        times, counted = to_numpy(table[TIME]), self._counts
        is_due = (times < cutoff) & ~self._is_met
        self._is_met |= is_due
        self._next_time = int(times.min(initial=LAST_INSTANT, where=~self._is_met))
        self._counts = counts = self._counting(table, is_due, cutoff)
        added, removed = counts & ~counted, counted & ~counts
        codes = {key: to_numpy(table[str(key)]) for key in before.tokens}
        codes[()] = np.zeros(len(table), np.int8)
        changed = {key: np.unique(each[added | removed]) for key, each in codes.items()}
        is_late = added & (times < before.cutoff)

        def moved_on(subject: Subject) -> pa.Table:
            key, state, wanted = subject[0], self.now.state(subject), added
            spoiled = codes[key][removed | is_late if subject[1].horizon.memory else removed]
            if len(spoiled):
                wanted = added | (counts & _among(codes[key], spoiled))
            labels = self._labels(table.filter(wanted))
            new = state.cells(labels.at(labels.times).append_column("code", [codes[key][wanted]]))
            old = before.cells.get(subject, new.slice(0, 0))
            is_changed = _among(known := to_numpy(old["code"]), changed[key])
            held = old.filter(is_changed & ~_among(known, spoiled))
            merged = state.merged(pa.concat_tables([held, new], promote_options="permissive"))
            whole = pa.concat_tables(
                [old.filter(~is_changed), merged], promote_options="permissive"
            )
            return whole.combine_chunks() if whole["code"].num_chunks > _MOST_CHUNKS else whole

        cells = in_parallel(moved_on, before.measures)
        self.now = replace(self.now, cells=dict(zip(before.measures, cells, strict=True)))
        return {key: each for key, each in changed.items() if key and len(each)}

    def _counting(self, table: pa.Table, is_due: Mask, cutoff: int) -> Mask:
        if not (event_id := self.now.encoding.target.event_id):
            return self._counts | is_due
        ids = table[event_id]
        is_touched = to_numpy(pc.is_in(ids, contiguous(ids.filter(is_due)))) & self._is_met
        rows = table.filter(is_touched).append_column(_ROW, [np.flatnonzero(is_touched)])
        counts: Mask = self._counts & ~is_touched
        counts[to_numpy(resolved(self._labels(rows)).before(cutoff).table[_ROW])] = True
        return counts

    def _labels(self, table: pa.Table) -> Labels:
        return Labels(table, self._kinds, self.now.encoding.target)


def ages_of(scopes: Sequence[Scope]) -> list[str]:
    """The columns of a category's own state that grow with the cutoff."""
    own = (scope for scope in scopes if scope.level is Level.CATEGORY)
    return [column_of(scope, None) for scope in own if scope.horizon.half_life]


def _among(codes: Ints, some: Ints) -> Mask:
    is_one = np.zeros(int(max(codes.max(initial=0), some.max(initial=0))) + 2, bool)
    is_one[some] = True
    found: Mask = is_one[codes]
    return found


def _few(parts: list[Part], joined: Callable[[list[Part]], Part]) -> list[Part]:
    """With the last two joined while they are of a size, so that each row is copied seldom."""
    while len(parts) > 1 and len(parts[-2]) <= 2 * len(parts[-1]):
        parts = [*parts[:-2], joined(parts[-2:])]
    return parts
