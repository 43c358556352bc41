"""Terms for asks, from labels in memory. A key's categories are cut into shards that fit a core's
cache, and the shards run side by side."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.parallel import threads
from feast_encodings.definitions.evidence import Level
from feast_encodings.definitions.features import Term
from feast_encodings.definitions.keys import Columns
from feast_encodings.kernel.asks import Asks, Grid, Selection, picked, shards
from feast_encodings.kernel.finder import Finder
from feast_encodings.kernel.formulas import Formulas, Seen, formulas_of, needs_of
from feast_encodings.kernel.state import State, prepared, states_for
from feast_encodings.kernel.visibility import AtCutoff, Visibility
from feast_encodings.labels.labels import Labels

#: About as many labels as can be sorted within a core's cache.
LABELS_IN_SHARD = 200_000

Task = Callable[[], None]


@dataclass(frozen=True)
class Shards:
    labels: Labels
    #: Each label's time, fold or rank.
    positions: Ints
    visibility: Visibility
    database: Database
    #: Where to keep state for the next call, if the labels and their positions will be the same.
    kept: dict[Hashable, Finder] | None = None

    def terms(
        self, terms: Mapping[Columns, Sequence[Term]], asks_of: Callable[[Columns], Asks]
    ) -> dict[str, Floats]:
        formulas = formulas_of(terms, self.labels.target)
        overall = self._states(list(formulas.values()), Level.OVERALL)
        own = {key: self._states([each], Level.CATEGORY) for key, each in formulas.items()}
        everything = [*overall, *(state for states in own.values() for state in states)]
        values: dict[str, Floats] = {}
        shared: list[Future[Finder]] = []

        def plan(key: Columns) -> list[Task]:
            return self._tasks(key, formulas[key], own[key], asks_of(key), rows, shared, values)

        # Each task waits only for those that were submitted before it.
        with threads() as pool:
            rows = pool.submit(
                prepared,
                self.labels.at(self.positions),
                everything,
                self.labels.target,
                self.database,
            )
            planned = [pool.submit(plan, key) for key in sorted(terms, key=self.labels.size)[::-1]]
            shared += [pool.submit(self._finder, state, (), rows) for state in overall]
            tasks = [
                task for group in sorted((p.result() for p in planned), key=len) for task in group
            ]
            list(pool.map(lambda task: task(), tasks))
        return values

    def _states(self, formulas: list[Formulas], level: Level) -> list[State]:
        needs = needs_of(formulas, level)
        return states_for(needs, self.visibility, self.labels.target, self.database)

    def _tasks(
        self,
        key: Columns,
        formulas: Formulas,
        own: list[State],
        asks: Asks,
        rows: Future[pa.Table],
        overall: list[Future[Finder]],
        values: dict[str, Floats],
    ) -> list[Task]:
        """One for each shard of the key's categories. Each fills in its asks' `values`."""
        categories, codes = self.labels.coded(key)
        values.update({name: np.empty(len(asks.codes)) for name in formulas.names})
        bits = self._shard_bits(len(categories))
        means = [
            self._finder(state, (key,), rows, lambda: (slice(None), codes))
            for state in self._states([formulas], Level.ACROSS)
        ]
        of_labels = cache(lambda: shards(codes, bits))

        def encode(number: int, asked: Selection) -> None:
            def labels() -> tuple[Selection, Ints]:
                some = of_labels()[number]
                return some, picked(codes, some) >> bits if bits else codes

            shard = asks.shard(asked, bits)
            grid = Grid.over(shard, (len(categories) >> bits) + 1)
            distinct = grid.asks if grid else shard
            seen: Seen = {}
            for state in own:
                seen |= self._finder(state, (key, number), rows, labels).seen(distinct)
            for finder in [*means, *(each.result() for each in overall)]:
                seen |= finder.seen(distinct.together)
            for name, column in formulas.finish(seen, self.database).items():
                if grid and not bits:
                    grid.spread(column, shard, values[name])
                else:
                    values[name][asked] = column[grid.places(shard)] if grid else column

        if not self.kept:
            of_labels()  # now, or several tasks would each do it
        are_labels = bits and np.array_equal(asks.codes, codes)
        parts = enumerate(of_labels() if are_labels else shards(asks.codes, bits))
        return [partial(encode, n, asked) for n, asked in parts if len(asks.codes[:1])]

    def _finder(
        self,
        state: State,
        where: Hashable,
        rows: Future[pa.Table],
        labels: Callable[[], tuple[Selection, Ints]] | None = None,
    ) -> Finder:
        """`labels` gives some of the rows, with their codes. By default all are one category."""
        name = where, repr(state)
        if self.kept is not None and name in self.kept:
            return self.kept[name]
        some, codes = labels() if labels else (slice(None), np.zeros(len(self.labels), np.int8))
        columns = {name: picked(to_numpy(rows.result()[name]), some) for name in state.inputs}
        finder = state.finder(pa.table({"code": codes, **columns}))
        if self.kept is not None:
            self.kept[name] = finder
        return finder

    def _shard_bits(self, categories: int) -> int:
        """The labels alone decide, so that values do not depend on the asks or the machine."""
        count, slots = len(self.labels), 1
        if count and not isinstance(self.visibility, AtCutoff):
            slots += (int(self.positions.max()) - int(self.positions.min())) // self.visibility.step
        if categories < LABELS_IN_SHARD and categories * slots < count // 4:
            return 0
        # Two shards for a medium source too, or its largest key would leave a core idle.
        least = int(count > LABELS_IN_SHARD // 4)
        return min(max((count // (2 * LABELS_IN_SHARD)).bit_length(), least), 8)
