"""State under a `memory`: each step's labels halve the weights of their category's earlier ones.

A cell holds `n`, what its labels weigh before any decay, and their measures. With a half-life
too, those are as of the time of its `latest` label.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, Mask, in_order, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.sql import chain, select_list
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import ALL_HISTORY, Level, Scope, number
from feast_encodings.definitions.measures import CATEGORIES, ROWS, SCATTER, TOTAL, WEIGHT, Measure
from feast_encodings.definitions.target import Target
from feast_encodings.errors import DefinitionError
from feast_encodings.kernel.decay import FIRST_GROWTH
from feast_encodings.kernel.finder import Finder, Ruler, is_worth_grouping
from feast_encodings.kernel.formulas import Needs, column_of
from feast_encodings.kernel.queries import derived
from feast_encodings.kernel.running import Sums, changes, fading_sums
from feast_encodings.kernel.series import Columns, Series, taken
from feast_encodings.kernel.visibility import AtCutoff, Timeline, Visibility

#: The column of each of some measures that are of the same labels.
Names = Mapping[Measure, str]


@dataclass(frozen=True)
class Memories:
    """Of scopes that differ only in their memory."""

    needs: Needs
    visibility: Visibility
    target: Target
    database: Database

    splits_by_slot: ClassVar[bool] = True

    @property
    def scope(self) -> Scope:
        return next(iter(self.needs))

    @property
    def inputs(self) -> list[str]:
        return list(self.derived)

    @cached_property
    def derived(self) -> dict[str, str]:
        """Each label as a cell of its own. Within one step no label is later than another, so all
        memories share these columns."""
        columns = {**self._places, **({"latest": "position"} if self._half_life else {})}
        for measure, name in self._shared.items():
            alone = measure.of_labels.format(over=" OVER (ROWS CURRENT ROW)")
            columns[name] = f"coalesce({measure.summand}, 0)" if measure.summand else alone
        return columns

    @property
    def signature(self) -> str:
        meaning = self._names, self.visibility.step, self.target.summary
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]

    def cells(self, rows: pa.Table) -> pa.Table:
        if not set(self.inputs) <= set(rows.column_names):
            columns = derived(rows, self.derived, self.target, self.database)
            rows = columns.append_column("code", rows["code"])
        cells = rows.select(["code", *self.inputs]).append_column("n", rows[self._shared[self._n]])
        if isinstance(self.visibility, AtCutoff):
            cells = cells.filter(to_numpy(cells["slot"]) <= self.visibility.last_slot)
        is_dense = is_worth_grouping(*placed(_columns(cells.select(["code", "slot"]))))
        if self.target.is_weighted:
            cells = cells.filter(to_numpy(cells["n"]) > 0)
        if self._half_life or is_dense:
            cells = self._pooled(cells, [self._shared])
        places = {
            n: cells[n].cast(pa.int64()) for n in self.derived if n not in self._shared.values()
        }
        sums = {measure: cells[name].cast(pa.float64()) for measure, name in self._shared.items()}
        n = cells["n"].cast(pa.float64())
        own = {name: sums[m] for names in self._names.values() for m, name in names.items()}
        return pa.table({"code": cells["code"].cast(pa.int64()), **places, "n": n, **own})

    def merged(self, cells: pa.Table) -> pa.Table:
        if self._half_life:  # otherwise cells may repeat
            cells = self._pooled(cells, self._names.values())
        return pa.table(self._last(cells)) if isinstance(self.visibility, AtCutoff) else cells

    def collapsed(self, cells: pa.Table) -> pa.Table:
        return pa.table(self._last(self.merged(cells)))

    def finder(self, rows: pa.Table) -> Finder:
        cells = rows if "n" in rows.column_names else self.cells(rows)
        if at_cutoff := isinstance(self.visibility, AtCutoff):
            state = self._last(cells)
            state["slot"] = np.zeros_like(state["slot"])
        else:
            state = self._over_time(_columns(cells))
        if self.scope.level is Level.ACROSS:
            state = self._across(state)
        columns, eras = {}, {}
        for scope, measures in self.needs.items():
            for name, measure in ((column_of(scope, m), m) for m in measures):
                scale = FIRST_GROWTH if self._half_life and measure.of_cells else 1
                values = np.append(_of_nothing(measure), state[name] * scale)
                columns[name] = pa.array(values, from_pandas=not measure.summand)
            if self._half_life:
                eras[column_of(scope, None)] = np.append(FIRST_INSTANT, state["latest"])
        return Finder(*placed(state), columns, int(not at_cutoff), eras)

    @property
    def _places(self) -> dict[str, str]:
        """What labels must share to be one cell, beside their category."""
        return {"slot": Timeline(self.visibility.step).slot(ALL_HISTORY)}

    @property
    def _n(self) -> Measure:
        return WEIGHT if self.target.is_weighted else ROWS

    @cached_property
    def _shared(self) -> Names:
        held = (measure for names in self._names.values() for measure in names)
        return {measure: column_of(Scope(), measure) for measure in (self._n, *held)}

    def _over_time(self, cells: Columns) -> Columns:
        """In order, each cell with the measures of its category's labels up to it."""
        places, order = in_order(placed(cells)[1])
        columns = taken(cells, order)
        starts, firsts = changes(columns["code"]), np.flatnonzero(changes(places))
        arrivals, ageing = np.zeros((2, len(order)))
        arrivals[firsts] = np.add.reduceat(columns["n"], firsts)
        if self._half_life:
            waits = np.diff(columns["latest"], prepend=FIRST_INSTANT)
            ageing = np.maximum(waits, 0) / nanoseconds(self._half_life)
        for scope, names in self._names.items():
            halvings = arrivals / (scope.horizon.memory or math.inf) + ageing
            sums = {name: columns[name] for measure, name in names.items() if measure.summand}
            found = fading_sums(sums, halvings, starts, self.database)
            scatters = {
                name: columns[name]
                + _spread(sums, found, [names[each] for each in measure.inputs], halvings, starts)
                for measure, name in names.items()
                if measure.inputs
            }
            columns |= found
            columns |= fading_sums(scatters, halvings, starts, self.database) if scatters else {}
        return columns

    def _last(self, cells: pa.Table) -> Columns:
        """One cell for each category, which stands for them all."""
        state = self._over_time(_columns(cells))
        starts = changes(state["code"])
        n = np.add.reduceat(state["n"], np.flatnonzero(starts))
        return taken(state, np.flatnonzero(np.roll(starts, -1))) | {"n": n}

    def _across(self, state: Columns) -> Columns:
        """For each slot, the states that the categories then have, as one."""
        means: dict[str, tuple[Measure, Names]] = {}
        for scope, measures in self.needs.items():
            # The means are combined as if each were a label that weighs 1.
            for measure in (measure for measure in measures if not measure.of_cells):
                weight, total = (state[self._names[scope][each]] for each in measure.inputs)
                name, has = column_of(scope, measure), weight > 0
                means[name] = measure, {WEIGHT: f"{name}_k", TOTAL: f"{name}_s", SCATTER: name}
                values = has * 1.0, total / np.where(has, weight, 1), np.zeros(len(has))
                state = state | dict(zip(means[name][1].values(), values, strict=True))
        members = np.cumsum(changes(state["code"])) - 1
        series = self._series(in_turn=False, undecayed=[names for _, names in means.values()])
        found = series.merged(state | {"code": np.zeros(len(members), np.int64)}, members)
        for name, (measure, names) in means.items():
            count = found[names[WEIGHT]]
            variance = np.maximum(found[name], 0) / np.maximum(count, 1)
            found[name] = count if measure.of_labels == CATEGORIES.of_labels else variance
        return found

    def _series(self, *, in_turn: bool, undecayed: Sequence[Names] = ()) -> Series:
        """With `in_turn`, the second of two states is of later steps than the first."""
        empty = {"n": 0.0} | ({"latest": FIRST_INSTANT} if self._half_life else {})
        for names in (*self._names.values(), *undecayed):
            empty |= {name: _of_nothing(measure) for measure, name in names.items()}
        return Series(empty, partial(self._combined, in_turn, undecayed))

    def _combined(
        self, in_turn: bool, undecayed: Sequence[Names], first: Columns, second: Columns
    ) -> Columns:
        found, fades = {"n": first["n"] + second["n"]}, [np.ones(1), np.ones(1)]
        if self._half_life:
            found["latest"] = latest = np.maximum(first["latest"], second["latest"])
            ages = (latest - each["latest"] for each in (first, second))
            fades = [np.exp2(-age / nanoseconds(self._half_life)) for age in ages]
        families = [(names, [np.ones(1), np.ones(1)]) for names in undecayed]
        for scope, names in self._names.items():
            memory = in_turn and scope.horizon.memory
            earlier = fades[0] * np.exp2(second["n"] / -memory) if memory else fades[0]
            families.append((names, [earlier, fades[1]]))
        for names, (one, other) in families:
            both = {name: (first[name] * one, second[name] * other) for name in names.values()}
            if all(measure.summand for measure in names):
                found |= {name: a + b for name, (a, b) in both.items()}
            else:
                found |= self._merged_by_formula(names, both)
        return found

    def _merged_by_formula(self, names: Names, both: Mapping[str, Sequence[Floats]]) -> Columns:
        cells = {name: np.concatenate(each) for name, each in both.items()}
        # A cell that weighs nothing is null, because a scatter divides by each cell's weight.
        weights = [cells[names[measure.inputs[0]]] for measure in names if measure.inputs]
        nothing = weights[0] == 0 if weights else False
        table = {n: pa.array(each, mask=nothing | np.isnan(each)) for n, each in cells.items()}
        table["pair"] = np.tile(np.arange(len(next(iter(cells.values()))) // 2), 2)
        query = f"SELECT {select_list(_of_cells(names, ''))} FROM t GROUP BY pair ORDER BY pair"
        found = self.database.query(query, t=pa.table(table))
        return {n: to_numpy(found[n].fill_null(_of_nothing(m))) for m, n in names.items()}

    def _pooled(self, cells: pa.Table, families: Iterable[Names]) -> pa.Table:
        """The cells of each place as one."""
        by, columns = ", ".join(["code", *self._places]), {"n": "CAST(sum(n) AS DOUBLE)"}
        steps = {"faded": "SELECT * FROM t"}
        if self._half_life:
            age = f"max(latest) OVER (PARTITION BY {by}) - latest"
            halvings = f"CAST({age} AS DOUBLE) / {number(nanoseconds(self._half_life))}"
            fade = f"pow(0.5, nullif(least({halvings}, 512), 512))"  # null for next to nothing
            steps["faded"], columns["latest"] = f"SELECT *, {fade} AS fade FROM t", "max(latest)"
        for names in families:
            merges = _of_cells(names, " * fade" if self._half_life else "")
            columns |= {name: f"CAST({sql} AS DOUBLE)" for name, sql in merges.items()}
        steps["pooled"] = f"SELECT {by}, {select_list(columns)} FROM faded GROUP BY {by}"
        return self.database.query(chain(steps), t=cells)

    @property
    def _half_life(self) -> timedelta | None:
        return self.scope.horizon.half_life

    @cached_property
    def _names(self) -> dict[Scope, Names]:
        """What cells hold for each scope."""
        found: dict[Scope, Names] = {}
        for scope, measures in self.needs.items():
            if scope.horizon.memory and not all(m.summand or m.inputs for m in measures):
                raise DefinitionError("a memory needs measures that name their summand. Add it.")
            held = (each for measure in measures for each in (*measure.inputs, measure))
            found[scope] = {each: column_of(scope, each) for each in held if each.of_cells}
        return found


def without_memory(scope: Scope) -> Scope:
    return replace(scope, horizon=replace(scope.horizon, memory=None))


def placed(cells: Columns) -> tuple[Ruler, Ints]:
    ruler = Ruler.over(cells["code"], cells["slot"])
    return ruler, ruler.cells(cells["code"], cells["slot"])


def _columns(cells: pa.Table) -> Columns:
    return {name: to_numpy(cells[name]) for name in cells.column_names}


def _of_nothing(measure: Measure) -> float:
    return 0.0 if measure.summand or measure.inputs else math.nan


def _of_cells(names: Names, factor: str) -> dict[str, str]:
    cell = {measure: f"({name}{factor})" for measure, name in names.items()}
    return {
        name: (m.of_cells or "").format(*map(cell.get, m.inputs), cell=cell[m], over="")
        for m, name in names.items()
    }


def _spread(own: Sums, so_far: Sums, names: list[str], halvings: Floats, starts: Mask) -> Floats:
    """What each cell adds to the scatter by having another mean than the labels before it."""
    weight, total = names
    before = np.where(starts, 0, np.roll(so_far[weight], 1) * np.exp2(-halvings))
    gap = own[total] / own[weight] - np.roll(so_far[total] / so_far[weight], 1)
    added: Floats = before * own[weight] / so_far[weight] * gap * gap
    return added
