"""The one path from labels to values, for every scheme and for the online table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.features import Term
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.engine import lookup
from feast_encodings.engine.arrays import Floats, Ints, to_numpy
from feast_encodings.engine.database import Database
from feast_encodings.engine.formulas import Formulas
from feast_encodings.engine.labels import LABEL, WEIGHT, Labels
from feast_encodings.engine.matching import ABSENT
from feast_encodings.engine.means import MeansQuery
from feast_encodings.engine.parallel import in_parallel, threads
from feast_encodings.engine.readers import Grid, Readers, Selection, shards
from feast_encodings.engine.state import StateQuery
from feast_encodings.engine.visibility import AtCutoff, OtherFolds, Timeline, Visibility
from feast_encodings.engine.vocabulary import Vocabulary

#: About as many labels as can be sorted within a core's cache.
LABELS_IN_SHARD = 200_000

State = tuple[pa.Table, Sequence[Measure]]
Task = Callable[[], None]


@dataclass(frozen=True)
class Encoder:
    """`positions` holds each label's time or fold."""

    labels: Labels
    positions: Ints
    visibility: Visibility
    database: Database
    vocabularies: Mapping[Columns, Vocabulary] = field(default_factory=dict)
    #: Where to keep state for the next call, if the labels and their positions will be the same.
    kept: dict[Hashable, pa.Table] | None = None

    def encode(
        self, terms: Mapping[Columns, Sequence[Term]], readers_of: Callable[[Columns], Readers]
    ) -> dict[str, Floats]:
        formulas = {key: Formulas(terms[key], self.labels.target.is_weighted) for key in terms}
        scopes = dict.fromkeys(scope for each in formulas.values() for scope in each.needs)
        values: dict[str, Floats] = {}

        def measure_overall(scope: Scope) -> State:
            needs = (m for each in formulas.values() for m in each.needs.get(scope, []))
            return self._state(scope, list(dict.fromkeys(needs)), slice(None), None, 1)

        def plan(key: Columns) -> list[Task]:
            readers[key] = readers_of(key)
            return self._tasks(key, formulas[key], readers[key], overall, values)

        readers: dict[Columns, Readers] = {}
        with threads() as pool:
            overall = {
                s: pool.submit(measure_overall, s) for s in scopes if s.level is Level.OVERALL
            }
            groups = in_parallel(plan, sorted(terms, key=lambda key: -self.labels.size(key)))
            tasks = [task for group in sorted(groups, key=len) for task in group]
            list(pool.map(lambda task: task(), tasks))
        for key, vocabulary in self.vocabularies.items():
            for term in (term for term in terms.get(key, ()) if isinstance(term.statistic, Code)):
                values[term.name] *= np.append(vocabulary.numbers, 0)[readers[key].codes]
        return values

    def _tasks(
        self,
        key: Columns,
        formulas: Formulas,
        readers: Readers,
        overall: Mapping[Scope, Future[State]],
        values: dict[str, Floats],
    ) -> list[Task]:
        """One for each shard of the key's categories. Each fills in its rows of `values`."""
        categories, codes = self.labels.coded(key)
        values.update({name: np.empty(len(readers.codes)) for name in formulas.names})
        bits = self._shard_bits(len(categories))
        count = (len(categories) >> bits) + 1
        means = {
            scope: self._state(scope, measures, slice(None), codes, len(categories))
            for scope, measures in formulas.needs.items()
            if scope.level is Level.MEANS
        }

        of_labels = cache(lambda: shards(codes, bits))

        def own_state(number: int, scope: Scope, measures: list[Measure]) -> State:
            def compute() -> pa.Table:
                rows = of_labels()[number]
                return self._state(
                    scope, measures, rows, codes[rows] >> bits if bits else codes, count
                )[0]

            if self.kept is None:
                return compute(), measures
            if (name := (self.visibility, key, number, scope, *measures)) not in self.kept:
                self.kept[name] = compute()
            return self.kept[name], measures

        def encode_shard(number: int, rows: Selection) -> None:
            states = {
                scope: means.get(scope) or own_state(number, scope, measures)
                for scope, measures in formulas.needs.items()
                if scope not in overall
            }
            states |= {s: overall[s].result() for s in formulas.needs if s in overall}
            shard = readers.shard(rows, bits)
            grid = Grid.over(shard, count)
            found = self._finish(formulas, states, grid.readers if grid else shard)
            for name, column in found.items():
                if grid and not bits:
                    grid.spread(column, shard, values[name])
                else:
                    values[name][rows] = column[grid.places(shard)] if grid else column

        if not self.kept:
            of_labels()  # now, or several tasks would each do it
        return [partial(encode_shard, *part) for part in enumerate(shards(readers.codes, bits))]

    @cached_property
    def _slots(self) -> int:
        if isinstance(self.visibility, AtCutoff) or not len(self.positions):
            return 1
        return (int(self.positions.max()) - int(self.positions.min())) // self.visibility.step + 1

    def _shard_bits(self, categories: int) -> int:
        """The labels alone decide, so that values do not depend on the readers or the machine."""
        if categories < LABELS_IN_SHARD and categories * self._slots < len(self.labels) // 4:
            return 0
        bits = (len(self.labels) // (2 * LABELS_IN_SHARD)).bit_length()
        # Two shards for a medium source too, or its largest key would leave a core idle.
        return min(max(bits, int(len(self.labels) > LABELS_IN_SHARD // 4)), 8)

    def _state(
        self,
        scope: Scope,
        measures: list[Measure],
        rows: Selection,
        codes: Ints | None,
        categories: int,
    ) -> State:
        position = "fold" if isinstance(self.visibility, OtherFolds) else "time"
        columns = {
            position: self.positions[rows],
            "label": to_numpy(self.labels.table[LABEL])[rows],
        }
        if self.labels.target.is_weighted:
            columns["weight"] = to_numpy(self.labels.table[WEIGHT])[rows]
        labels = pa.table(columns if codes is None else {**columns, "code": codes})
        sparse = categories * self._slots > labels.num_rows // 2
        query = (MeansQuery if scope.level is Level.MEANS else StateQuery)(
            scope, measures, self.visibility, self.database.dialect, self.labels.target, sparse
        )
        return self.database.query(query.sql, labels=labels).combine_chunks(), measures

    def _finish(
        self, formulas: Formulas, states: dict[Scope, State], readers: Readers
    ) -> dict[str, Floats]:
        seen = {}
        for scope, (state, measures) in states.items():
            rows = self._rows(state, scope, readers)
            taken = pa.array(rows, mask=absent if (absent := rows == ABSENT).any() else None)
            for measure in formulas.needs[scope]:
                column = state[f"m{measures.index(measure)}"]
                seen[formulas.column(scope, measure)] = column.take(taken)
            if "era" in state.column_names:
                seen[formulas.column(scope, None)] = state["era"].take(taken)
                seen["cutoff"] = pa.array(readers.positions)
        values = self.database.query(formulas.query, seen=pa.table(seen))
        return dict(zip(formulas.names, map(to_numpy, values.columns), strict=True))

    def _rows(self, state: pa.Table, scope: Scope, readers: Readers) -> Ints:
        codes = readers.codes if scope.level is Level.CATEGORY else np.zeros_like(readers.codes)
        match self.visibility:
            case Timeline(step):
                slots = readers.ticks * np.int64(step // self.visibility.slot_width(scope.horizon))
                return lookup.latest(state, codes, slots)
            case OtherFolds():
                return lookup.outside_fold(state, codes, readers.ticks)
            case AtCutoff():
                return lookup.latest(state, codes, np.zeros_like(readers.ticks))
