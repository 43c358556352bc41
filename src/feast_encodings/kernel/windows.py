"""State of any measure, from the queries in queries.py and means.py."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import contiguous, in_order, to_numpy
from feast_encodings.common.database import Database, grouping_type
from feast_encodings.common.sql import chain, select_list
from feast_encodings.definitions.clock import FIRST_INSTANT
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.measures import ROWS, WEIGHT, Measure
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.decay import Decay
from feast_encodings.kernel.finder import Finder, Ruler
from feast_encodings.kernel.formulas import column_of
from feast_encodings.kernel.means import MeansQuery
from feast_encodings.kernel.queries import StateQuery
from feast_encodings.kernel.visibility import NO_FOLD, AtCutoff, OtherFolds, Timeline, Visibility

#: The share of a measure that can be subtracted without its rounding error showing in the rest.
_MOST_LOST = 1 / 16


@dataclass(frozen=True)
class Windows:
    scope: Scope
    measures: Sequence[Measure]
    visibility: Visibility
    target: Target
    database: Database

    @property
    def inputs(self) -> list[str]:
        position = ["position"] * self._of_cells.reads_positions
        return [*position, "label", *["weight"] * self.target.is_weighted]

    @property
    def derived(self) -> dict[str, str]:
        return {}

    @property
    def is_mergeable(self) -> bool:
        return self._of_cells.mergeable

    @property
    def splits_by_slot(self) -> bool:
        """Labels leave a window, so those from earlier slots cannot stand as one cell."""
        return self.is_mergeable and not self.scope.horizon.window

    @property
    def is_sums(self) -> bool:
        return all(measure.summand for measure in self._of_cells.in_cells)

    def negated(self, cells: pa.Table) -> pa.Table:
        """Cells that take those labels out again when they are `merged`, but for any extreme."""
        held = enumerate(self._of_cells.in_cells)
        values = {f"c{n}": "CAST(NULL AS DOUBLE)" if m.is_extreme else f"-c{n}" for n, m in held}
        query = f"SELECT * REPLACE ({select_list(values)}) FROM cells"
        return self.database.query(query, cells=cells)

    def cannot_lose(self, cells: pa.Table, lost: pa.Table) -> pa.ChunkedArray:
        """The codes from whose cells `lost` cannot be taken out: it has their extreme, or so much
        of a measure that its rounding error would show in what is left."""
        tests, names = [], {m: f"c{n}" for n, m in enumerate(self._of_cells.in_cells)}
        # A total near 0 may lose more than itself: its error is divided by the weight.
        weight = f"cells.{names[w]}" if (w := WEIGHT if WEIGHT in names else ROWS) in names else 0
        for measure, name in names.items():
            if measure.is_extreme:
                tests.append(f"lost.{name} IS DISTINCT FROM cells.{name}")
            elif measure.summand or measure.inputs:
                size = f"greatest(abs(cells.{name}), {weight if measure.summand else 0})"
                tests.append(f"abs(rest.{name} - cells.{name}) <= {size} * {_MOST_LOST}")
            else:
                return lost["code"]
        place, rest = (
            self._of_cells.place,
            self.merged(pa.concat_tables([cells, self.negated(lost)])),
        )
        query = (
            f"SELECT DISTINCT code FROM cells JOIN lost USING ({place}) "
            f"LEFT JOIN rest USING ({place}) WHERE ({' AND '.join(tests)}) IS NOT TRUE"
        )
        return self.database.query(query, cells=cells, lost=lost, rest=rest)["code"]

    def pooled(self, other: "Windows", cells: pa.Table) -> pa.Table:
        """The cells of another state, which has these measures too, as one category's."""
        theirs, ours = other._of_cells.in_cells, self._of_cells.in_cells
        columns = {name: cells[name] for name in [*self._of_cells.place.split(", "), "native"]}
        columns |= {f"c{n}": cells[f"c{theirs.index(measure)}"] for n, measure in enumerate(ours)}
        return self.merged(pa.table(columns | {"code": np.zeros(len(cells), np.int8)}))

    @property
    def signature(self) -> str:
        """Equal for cells that can be merged, whichever release or executor wrote them."""
        meaning = self.scope, self._of_cells.in_cells, self.target.summary
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]

    def cells(self, rows: pa.Table) -> pa.Table:
        if not self.is_mergeable:
            return rows
        steps = self._of_cells.weighed() | {"found": self._of_cells.cells()}
        return self.database.query(chain(steps | {"typed": self._typed}), labels=rows)

    def merged(self, cells: pa.Table) -> pa.Table:
        if not self.is_mergeable:
            return cells
        steps = {"found": self._of_cells.cells("cells"), "typed": self._typed}
        if self.target.event_id and ROWS in (held := self._of_cells.in_cells):
            is_counted = not (self.target.is_weighted or self.scope.horizon.window)
            steps["typed"] += f" WHERE c{held.index(ROWS)} > 0" * is_counted  # all were taken out
        if isinstance(self.visibility, AtCutoff) and self.scope.horizon.half_life:
            latest = "max(CASE WHEN native THEN era END) OVER (PARTITION BY code)"
            steps["typed"] += f" QUALIFY era >= {latest}"  # no later cutoff needs the others
        return self.database.query(chain(steps), cells=cells)

    def collapsed(self, cells: pa.Table) -> pa.Table:
        last = f"max(slot) OVER (PARTITION BY {self._of_cells.partition})"
        moved = f"SELECT * REPLACE ({last} AS slot) FROM cells"
        return self.merged(self.database.query(moved, cells=cells))

    def finder(self, rows: pa.Table) -> Finder:
        if "native" in rows.column_names:
            query = replace(self._query, given=self._of_cells.in_cells)
            state = self.database.query(query.sql, cells=rows)
        elif isinstance(self.visibility, AtCutoff):
            codes = to_numpy(rows["code"])
            narrow = codes.astype(grouping_type(int(codes.max(initial=0)) + 1, len(codes)))
            rows = rows.drop_columns("code").append_column("code", [narrow])
            state = self.database.query(self._query.sql, labels=rows)
        else:
            query = replace(self._query, sparse=self._is_sparse(rows))
            state = self.database.query(query.sql, labels=rows)
        return self._sorted(state)

    def _is_sparse(self, labels: pa.Table) -> bool:
        if not len(labels):
            return False
        codes, positions = to_numpy(labels["code"]), to_numpy(labels["position"])
        slots = (int(positions.max()) - int(positions.min())) // self.visibility.step + 1
        return (int(codes.max()) + 1) * slots > len(labels) // 2

    def _sorted(self, state: pa.Table) -> Finder:
        half_life = self.scope.horizon.half_life if "era" in state.column_names else None
        if half_life:  # where one slot spans several eras, the last has it all
            state = state.take(in_order(to_numpy(state["era"]))[1])
        codes, slots = to_numpy(state["code"]), to_numpy(state["slot"])
        cells, order = in_order((ruler := Ruler.over(codes, slots)).cells(codes, slots))
        is_last = np.append(cells[1:] != cells[:-1], True)[: len(cells)]
        cells, order = cells[is_last], order[is_last]
        rows = pa.concat_arrays([pa.nulls(1, pa.int64()), pa.array(order)])
        columns = {}
        for n, measure in enumerate(self.measures):
            values = contiguous(state[f"m{n}"]).take(rows)
            columns[column_of(self.scope, measure)] = (
                values.fill_null(0) if measure.summand else values
            )
        finder = Finder(ruler, cells, columns, slots_in_tick=0)
        if half_life:
            starts = to_numpy(state["era"]).astype(np.int64)[order] * Decay(half_life).era
            eras = {column_of(self.scope, None): np.append(0, starts) + FIRST_INSTANT}
            finder = replace(finder, eras=eras)
        match self.visibility:
            case Timeline(step):
                width = self.visibility.slot_width(self.scope.horizon)
                return replace(finder, slots_in_tick=step // width)
            case OtherFolds():
                whole = np.zeros(ruler.categories, np.int32)
                of_no_fold = np.flatnonzero(slots[order] == NO_FOLD)
                whole[codes[order[of_no_fold]]] = of_no_fold + 1
                return replace(finder, slots_in_tick=1, whole=whole)
        return finder

    @property
    def _query(self) -> StateQuery:
        make = MeansQuery if self.scope.level is Level.ACROSS else StateQuery
        return make(self.scope, self.measures, self.visibility, self.target)

    @property
    def _of_cells(self) -> StateQuery:
        query = self._query
        return query.of_categories if isinstance(query, MeansQuery) else query

    @property
    def _typed(self) -> str:
        """One type for each column, whichever batch or query a cell comes from."""
        query = self._of_cells
        places = {name: f"CAST({name} AS BIGINT)" for name in query.place.split(", ")}
        values = {f"c{n}": f"CAST(c{n} AS DOUBLE)" for n in range(len(query.in_cells))}
        return f"SELECT {select_list(places)}, native, {select_list(values)} FROM found"
