"""State that is moved on from cutoff to cutoff, at the cost of the categories that change.

New labels are merged into their category's cell. Nothing is subtracted: a category that loses a
label, or gets one too late for its memory, is computed again from its own labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, Mask, decoded, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level
from feast_encodings.definitions.features import terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import Measure
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.formulas import Formulas, formulas_of
from feast_encodings.kernel.memories import Memories
from feast_encodings.kernel.state import state_of
from feast_encodings.kernel.visibility import AtCutoff
from feast_encodings.kernel.windows import Windows
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import TOKEN
from feast_encodings.labels.labels import LABEL, Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.plan.label_file import ROW, LabelFile
from feast_encodings.plan.summaries import Subject, by_category, measures_by_subject

_MOST_CHUNKS = 64


@dataclass(frozen=True)
class Standing:
    """The state at one cutoff. It never changes, so another thread can read it."""

    encoding: Encoding
    database: Database
    cutoff: int
    formulas: Mapping[Columns, Formulas]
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
        return {name: found[name] for name in self.formulas[key].columns(Level.CATEGORY)}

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
        measures = measures_by_subject(formulas, encoding.target)
        tokens = {key: pa.chunked_array([], TOKEN) for key in formulas}
        self.now = Standing(encoding, database, FIRST_INSTANT, formulas, measures, tokens, {})
        event_id = encoding.target.event_id
        #: Here each key is one column of codes.
        self._kinds = {str(key): Kind.INTEGER for key in formulas}
        self._kinds |= {event_id: kinds[event_id]} if event_id else {}
        self._file: LabelFile | None = None
        #: How many labels there were at the last cutoff, and the first time that it did not pass.
        self._rows, self._next_time = 0, FIRST_INSTANT

    def add(self, labels: Labels) -> None:
        """They count from the next `advance` that passes them."""
        if self._file and not len(labels):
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
            columns[str(key)] = numbers[codes]
        table = pa.table(columns)
        self._file = self._file or LabelFile(table.schema)
        self._file.add(table)
        self._next_time = min(self._next_time, int(labels.times.min(initial=LAST_INSTANT)))
        self.now = replace(self.now, tokens=tokens)

    def advance(self, cutoff: int) -> dict[Columns, Ints]:
        """Gives each key's categories that have changed."""
        before, self.now = self.now, replace(self.now, cutoff=cutoff)
        if self._next_time >= cutoff:
            return {}
        assert self._file
        added, removed = self._change(self._file, before.cutoff, cutoff)
        first = self._file.first_time(cutoff)
        self._rows, self._next_time = self._file.rows, LAST_INSTANT if first is None else first
        late = added.where(added.times < before.cutoff)
        changed = {key: _categories(key, added, removed) for key in [*before.tokens, ()]}
        spoiled = {
            (key, scope): _categories(key, removed, *[late] * bool(scope.horizon.memory))
            for key, scope in before.measures
        }
        anew = self._labels_in(self._file, spoiled, cutoff)

        def moved_on(subject: Subject) -> pa.Table:
            key, state, again = subject[0], self.now.state(subject), spoiled[subject]
            parts = [added.where(~_among(_codes(added, key), again))]
            parts += [anew.where(_among(_codes(anew, key), again))] if anew and len(again) else []
            new = [
                state.cells(p.at(p.times).append_column("code", [_codes(p, key)])) for p in parts
            ]
            old = before.cells.get(subject, new[0].slice(0, 0))
            is_changed = _among(known := to_numpy(old["code"]), changed[key])
            held = old.filter(is_changed & ~_among(known, again))
            merged = state.merged(pa.concat_tables([held, *new], promote_options="permissive"))
            whole = pa.concat_tables(
                [old.filter(~is_changed), merged], promote_options="permissive"
            )
            return whole.combine_chunks() if whole["code"].num_chunks > _MOST_CHUNKS else whole

        own = [subject for subject in before.measures if subject[0] or not len(removed)]
        cells = dict(zip(own, in_parallel(moved_on, own), strict=True))
        for subject in before.measures.keys() - own:
            parts = by_category(subject[1], list(before.tokens))
            overall, of_parts = self.now.state(subject), self.now.state(parts)
            assert isinstance(overall, Windows)
            assert isinstance(of_parts, Windows)
            cells[subject] = overall.pooled(of_parts, cells[parts])
        self.now = replace(self.now, cells=cells)
        return {key: each for key, each in changed.items() if key and len(each)}

    def _change(self, file: LabelFile, since: int, cutoff: int) -> tuple[Labels, Labels]:
        """The labels that have begun to count, and those that no longer do."""
        due = pa.concat_tables(
            [
                file.between(range(self._rows), since, cutoff),
                file.between(range(self._rows, file.rows), FIRST_INSTANT, cutoff),
            ]
        )
        event_id, met = self.now.encoding.target.event_id, due.slice(0, 0)
        if event_id and self._rows:
            met = file.having({event_id: due[event_id]}, since)
            met = met.filter(to_numpy(met[ROW]) < self._rows)
        old = self._counting(met, since)
        new = self._counting(pa.concat_tables([met, due]).combine_chunks(), cutoff)
        was, is_now = to_numpy(old.table[ROW]), to_numpy(new.table[ROW])
        return new.where(~np.isin(is_now, was)), old.where(~np.isin(was, is_now))

    def _labels_in(
        self, file: LabelFile, categories: Mapping[Subject, Ints], cutoff: int
    ) -> Labels | None:
        wanted: dict[str, Ints] = {}
        for (key, _), codes in categories.items():
            if key and len(codes):
                wanted[str(key)] = np.append(codes, wanted.get(str(key), codes[:0]))
        if not wanted:
            return None
        found = file.having(wanted, cutoff)
        if event_id := self.now.encoding.target.event_id:  # a later revision may have another key
            found = file.having({event_id: found[event_id]}, cutoff)
        return self._counting(found, cutoff)

    def _counting(self, table: pa.Table, cutoff: int) -> Labels:
        return resolved(Labels(table, self._kinds, self.now.encoding.target)).before(cutoff)


def _codes(labels: Labels, key: Columns) -> Ints:
    return to_numpy(labels.table[str(key)]) if key else np.zeros(len(labels), np.int8)


def _categories(key: Columns, *parts: Labels) -> Ints:
    return np.unique(np.concatenate([_codes(labels, key) for labels in parts]))


def _among(codes: Ints, some: Ints) -> Mask:
    is_one = np.zeros(int(max(codes.max(initial=0), some.max(initial=0))) + 2, bool)
    is_one[some] = True
    found: Mask = is_one[codes]
    return found


def _few(chunks: list[pa.Array]) -> list[pa.Array]:
    """With the last two joined while they are of a size, so that each row is copied seldom."""
    while len(chunks) > 1 and len(chunks[-2]) <= 2 * len(chunks[-1]):
        chunks = [*chunks[:-2], pa.concat_arrays(chunks[-2:])]
    return chunks
