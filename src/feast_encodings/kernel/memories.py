"""State under a `memory`: each step's labels halve the weights of their category's earlier ones.

A cell holds `n`, what its labels weigh before any decay, and their measures. With a half-life
too, those are as of the time of its `latest` label.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, Mask, in_order, mostly_repeats, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.sql import chain, select_list
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import ALL_HISTORY, Level, Scope, number
from feast_encodings.definitions.measures import CATEGORIES, SCATTER, TOTAL, WEIGHT, Measure
from feast_encodings.definitions.target import Target
from feast_encodings.errors import DefinitionError
from feast_encodings.kernel.decay import FIRST_GROWTH
from feast_encodings.kernel.finder import Finder, Ruler
from feast_encodings.kernel.formulas import Needs, column_of
from feast_encodings.kernel.queries import label_columns
from feast_encodings.kernel.running import Sums, changes, fading_sums
from feast_encodings.kernel.spans import covering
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

    splits_by_slot = True

    @property
    def scope(self) -> Scope:
        return next(iter(self.needs))

    @property
    def inputs(self) -> list[str]:
        return ["position", "label", *["weight"] * self.target.is_weighted]

    @property
    def signature(self) -> str:
        meaning = self._names, self.visibility.step, self.target.summary
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]

    def cells(self, rows: pa.Table) -> pa.Table:
        # Within one step no label is later than another, so all memories share these columns.
        shared = {m: column_of(Scope(), m) for names in self._names.values() for m in names}
        slot, visibility = Timeline(self.visibility.step).slot(ALL_HISTORY), self.visibility
        places = {"code": "CAST(code AS BIGINT)", "slot": slot, "n": "weight"}
        places |= {"latest": "position"} if self._half_life else {}
        values = {name: f"CAST({m.summand or 0} AS DOUBLE)" for m, name in shared.items()}
        seen = visibility.condition(ALL_HISTORY) if isinstance(visibility, AtCutoff) else "true"
        steps = {
            "known": f"SELECT code, position, {select_list(label_columns(self.target))} FROM t",
            "cells": f"SELECT {select_list(places | values)} FROM known "
            f"WHERE weight IS NOT NULL AND {seen}",
        }
        cells = self.database.query(chain(steps), t=rows)
        if self._half_life or mostly_repeats(_placed(cells)[1]):
            cells = self._pooled(cells, "code, slot", [shared])
        own = {n: cells[shared[m]] for names in self._names.values() for m, n in names.items()}
        return pa.table({name: cells[name] for name in places} | own)

    def merged(self, cells: pa.Table) -> pa.Table:
        if self._half_life:  # otherwise cells may repeat
            cells = self._pooled(cells, "code, slot", self._names.values())
        return self._last(cells) if isinstance(self.visibility, AtCutoff) else cells

    def collapsed(self, cells: pa.Table) -> pa.Table:
        return self._last(self.merged(cells))

    def finder(self, rows: pa.Table) -> Finder:
        cells = rows if "slot" in rows.column_names else self.cells(rows)
        if at_cutoff := isinstance(self.visibility, AtCutoff):
            state = self._last(cells)
            state = state.drop_columns("slot").append_column("slot", [np.zeros(len(state), int)])
        else:
            state = self._remembered(cells)
        if self.scope.level is Level.ACROSS:
            state = self._across(state)
        columns, eras = {}, {}
        for scope, measures in self.needs.items():
            for name, measure in ((column_of(scope, m), m) for m in measures):
                scale = FIRST_GROWTH if self._half_life and measure.of_cells else 1
                columns[name] = pa.array(np.append(0, to_numpy(state[name]) * scale))
            if self._half_life:
                eras[column_of(scope, None)] = np.append(FIRST_INSTANT, to_numpy(state["latest"]))
        return Finder(*_placed(state), columns, int(not at_cutoff), eras)

    def _remembered(self, cells: pa.Table) -> pa.Table:
        """In order, each with the measures of its category's labels up to it."""
        places, order = in_order(_placed(cells)[1])
        columns = {name: to_numpy(cells[name]).take(order) for name in cells.column_names}
        starts, firsts = changes(columns["code"]), np.flatnonzero(changes(places))
        arrivals, ageing = np.zeros((2, len(order)))
        arrivals[firsts] = np.add.reduceat(columns["n"], firsts)
        if self._half_life:
            waits = np.diff(columns["latest"], prepend=FIRST_INSTANT)
            ageing = np.maximum(waits, 0) / nanoseconds(self._half_life)
        for scope, names in self._names.items():
            assert scope.horizon.memory
            halvings = arrivals / scope.horizon.memory + ageing
            sums = {name: columns[name] for measure, name in names.items() if measure.summand}
            found = fading_sums(sums, halvings, starts, self.database)
            scatters = {
                name: columns[name]
                + _spread(sums, found, [names[each] for each in measure.inputs], halvings, starts)
                for measure, name in names.items()
                if not measure.summand
            }
            columns |= found
            columns |= fading_sums(scatters, halvings, starts, self.database) if scatters else {}
        return pa.table(columns)

    def _last(self, cells: pa.Table) -> pa.Table:
        """One cell for each category, which stands for them all."""
        state = self._remembered(cells)
        starts = changes(to_numpy(state["code"]))
        n = np.add.reduceat(to_numpy(state["n"]), np.flatnonzero(starts))
        last = state.filter(np.roll(starts, -1))
        return last.set_column(last.column_names.index("n"), "n", [n])

    def _across(self, state: pa.Table) -> pa.Table:
        """For each slot, the states that the categories then have, as one."""
        state = state.filter(np.roll(changes(_placed(state)[1]), -1))
        slots, since = np.unique(to_numpy(state["slot"]), return_inverse=True)
        is_last = np.roll(changes(to_numpy(state["code"])), -1)
        members, means = state.drop_columns(["code", "slot"]), {}
        for scope, measures in self.needs.items():
            # The means are pooled as if each were a label that weighs 1.
            for measure in (measure for measure in measures if not measure.of_cells):
                weight, total = (to_numpy(state[self._names[scope][m]]) for m in measure.inputs)
                name = column_of(scope, measure)
                means[name] = measure, {WEIGHT: f"{name}_k", TOTAL: f"{name}_s", SCATTER: name}
                values = np.ones(len(state)), total / weight, np.zeros(len(state))
                for column, each in zip(means[name][1].values(), values, strict=True):
                    members = members.append_column(column, [each])
        undecayed = [names for _, names in means.values()]
        found = covering(
            members,
            since,
            np.where(is_last, len(slots), np.roll(since, -1)),
            lambda rows: self._pooled(rows, "node", self._names.values(), undecayed),
        )
        columns = {name: to_numpy(found[name]) for name in found.column_names}
        for name, (measure, names) in means.items():
            count = columns[names[WEIGHT]]
            is_count = measure.of_labels == CATEGORIES.of_labels
            columns[name] = count if is_count else np.maximum(columns[name], 0) / count
        return pa.table(columns | {"code": np.zeros(len(slots), int), "slot": slots})

    def _pooled(
        self, cells: pa.Table, by: str, decayed: Iterable[Names], undecayed: Iterable[Names] = ()
    ) -> pa.Table:
        """The cells of each group as one. None of them counts as later than another."""
        columns, steps, fade = {"n": "sum(n)"}, {"faded": "SELECT * FROM t"}, ""
        if self._half_life:
            age = f"max(latest) OVER (PARTITION BY {by}) - latest"
            halvings = f"CAST({age} AS DOUBLE) / {number(nanoseconds(self._half_life))}"
            # Null in place of next to nothing, because a scatter divides by each cell's weight.
            steps["faded"] = (
                f"SELECT *, pow(0.5, nullif(least({halvings}, 512), 512)) AS fade FROM t"
            )
            columns["latest"], fade = "max(latest)", " * fade"
        for names, factor in [*((n, fade) for n in decayed), *((n, "") for n in undecayed)]:
            cell = {measure: f"({name}{factor})" for measure, name in names.items()}
            for measure, name in names.items():
                inputs = map(cell.get, measure.inputs)
                columns[name] = (measure.of_cells or "").format(
                    *inputs, cell=cell[measure], over=""
                )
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
            if not all(m.summand or m.inputs for m in measures):
                raise DefinitionError("a memory needs measures that name their summand. Add it.")
            held = (each for measure in measures for each in (*measure.inputs, measure))
            found[scope] = {each: column_of(scope, each) for each in held if each.of_cells}
        return found


def without_memory(scope: Scope) -> Scope:
    return replace(scope, horizon=replace(scope.horizon, memory=None))


def _placed(cells: pa.Table) -> tuple[Ruler, Ints]:
    codes, slots = to_numpy(cells["code"]), to_numpy(cells["slot"])
    return (ruler := Ruler.over(codes, slots)), ruler.cells(codes, slots)


def _spread(own: Sums, so_far: Sums, names: list[str], halvings: Floats, starts: Mask) -> Floats:
    """What each cell adds to the scatter by having another mean than the labels before it."""
    weight, total = names
    before = np.where(starts, 0, np.roll(so_far[weight], 1) * np.exp2(-halvings))
    gap = own[total] / own[weight] - np.roll(so_far[total] / so_far[weight], 1)
    added: Floats = before * own[weight] / so_far[weight] * gap * gap
    return added
