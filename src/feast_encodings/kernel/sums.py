"""State made of plain sums, which is nearly all that users ask for.

The labels are sorted once, by category and slot, and each sum runs straight through them. A row
out of fold gets the sum before its fold plus the sum after it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, Mask, in_order, to_numpy
from feast_encodings.common.database import Database, grouping_type
from feast_encodings.common.sql import select_list
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import ALL_HISTORY, Scope
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.decay import Decay
from feast_encodings.kernel.finder import Finder, Ruler, is_worth_grouping
from feast_encodings.kernel.formulas import Needs, column_of
from feast_encodings.kernel.running import Sums, changes, running_sums
from feast_encodings.kernel.visibility import NEVER, OtherFolds, Timeline, Visibility


@dataclass(frozen=True)
class RunningSums:
    needs: Needs
    visibility: Timeline | OtherFolds
    target: Target
    database: Database

    is_mergeable = splits_by_slot = True

    @staticmethod
    def can_compute(scope: Scope, measures: list[Measure], visibility: Visibility) -> bool:
        half_life = scope.horizon.half_life
        # An era is made of whole slots, and its start must fit in 64 bits.
        slot_fits = not half_life or visibility.step <= min(Decay(half_life).era, 2**58)
        is_sum = all(measure.summand for measure in measures) and not scope.horizon.window
        if isinstance(visibility, Timeline) and visibility.is_revised:
            is_sum &= visibility.is_whole and not half_life  # so a label can be subtracted again
        return isinstance(visibility, Timeline | OtherFolds) and is_sum and slot_fits

    @property
    def inputs(self) -> list[str]:
        return list(self.derived)

    @cached_property
    def derived(self) -> dict[str, str]:
        """Each label's slot, and what it adds to each sum."""
        visibility = self.visibility
        columns = {"slot": (slot := visibility.slot(ALL_HISTORY))}
        if isinstance(visibility, Timeline) and visibility.is_revised:
            columns["ends"] = visibility.end(ALL_HISTORY)
        for name, (half_life, measure) in self._summands.items():
            columns[name] = f"coalesce({measure.summand}, 0)"
            if half_life:
                first, slots = self._era(half_life)
                start = f"(({slot} - {first + 1}) // {slots} * {slots} + {first}) * {self._step}"
                columns[name] += f" * {Decay(half_life).growth(f'position - {start}')}"
        return columns

    def cells(self, rows: pa.Table) -> pa.Table:
        ruler, cells, sums = self._grouped(rows)
        doubles = {name: column.astype(float, copy=False) for name, column in sums.items()}
        return pa.table({"code": cells // ruler.width, "slot": ruler.slots(cells), **doubles})

    def merged(self, cells: pa.Table) -> pa.Table:
        return cells  # `finder` takes cells that repeat

    def collapsed(self, cells: pa.Table) -> pa.Table:
        eras = (self._era(half_life) for half_life in self._half_lives if half_life)
        groups = ["code", *(f"(slot - {first + 1}) // {slots}" for first, slots in eras)]
        sums = select_list({name: f"sum({name})" for name in self._summands})
        return self.database.query(
            f"SELECT code, max(slot) AS slot, {sums} FROM cells GROUP BY {', '.join(groups)}",
            cells=cells,
        )

    def finder(self, rows: pa.Table) -> Finder:
        ruler, cells, sums = self._grouped(rows)
        cells, order = in_order(cells)
        sums = {name: column.take(order) for name, column in sums.items()}
        codes = cells // ruler.width
        if isinstance(self.visibility, OtherFolds):
            return self._out_of_fold(ruler, cells, codes, sums)
        starts, eras = changes(codes), {}
        running: Sums = {}
        for half_life, names in self._half_lives.items():
            own = {name: sums[name] for name in names}
            if half_life:
                first, slots = self._era(half_life)
                era = (ruler.slots(cells) - (first + 1)) // slots
                running |= self._across_eras(own, starts, era, half_life)
                eras[half_life] = np.append(FIRST_INSTANT, (era * slots + first) * self._step)
            else:
                running |= running_sums(own, starts, self.database)
        ages = {column_of(s, None): eras[h] for s in self.needs if (h := s.horizon.half_life)}
        return Finder(ruler, cells, self._named({n: [c] for n, c in running.items()}), eras=ages)

    def _grouped(self, rows: pa.Table) -> tuple[Ruler, Ints, Sums]:
        """Each row's cell and sums. Rows that share a cell become one, if there are many."""
        if "ends" in rows.column_names:
            ending = rows.filter(to_numpy(rows["ends"]) != NEVER)
            taken_out = {name: pc.negate(ending[name]) for name in self._summands}
            ending = pa.table({"code": ending["code"], "slot": ending["ends"], **taken_out})
            rows = pa.concat_tables([rows.select(ending.column_names), ending])
        codes, slots = to_numpy(rows["code"]), to_numpy(rows["slot"])
        ruler = Ruler.over(codes, slots)
        cells = ruler.cells(codes, slots, grouping_type(ruler.span, len(codes)))
        rows = rows.select(list(self._summands))
        if is_worth_grouping(ruler, cells):
            sums = select_list({name: f"CAST(sum({name}) AS DOUBLE)" for name in self._summands})
            rows = self.database.query(
                f"SELECT cell, {sums} FROM labels GROUP BY cell",
                labels=rows.append_column("cell", [cells]),
            )
            cells = to_numpy(rows["cell"])
        summands = {name: to_numpy(rows[name]) for name in self._summands}
        return ruler, cells.astype(np.int64, copy=False), summands

    def _across_eras(self, sums: Sums, starts: Mask, era: Ints, half_life: timedelta) -> Sums:
        restarts = starts | changes(era)
        running, firsts = running_sums(sums, restarts, self.database), np.flatnonzero(restarts)
        if len(carried := np.flatnonzero(~starts[firsts])):
            rows, lengths = firsts[carried], np.diff(firsts, append=len(era))
            half_lives = self._era(half_life)[1] * self._step / nanoseconds(half_life)
            half = np.exp2((era[rows - 1] - era[rows]) * (half_lives / 2))
            for column in running.values():
                carry = np.zeros(len(firsts))
                carry[carried] = column[rows - 1] * half * half
                column += np.repeat(carry, lengths)
        return running

    def _out_of_fold(self, ruler: Ruler, cells: Ints, codes: Ints, sums: Sums) -> Finder:
        starts, firsts = changes(codes), np.flatnonzero(changes(cells))
        ends, lasts = np.roll(starts, -1), np.roll(firsts - 1, -1) % max(len(cells), 1)
        forwards = running_sums(sums, starts, self.database)
        # Whole numbers do not round, so the sum after a fold is the total less the sum so far.
        rounding = {name: column[::-1] for name, column in sums.items() if not _is_whole(column)}
        backwards = running_sums(rounding, ends[::-1], self.database)
        is_first, is_last, parts = starts[firsts], ends[lasts], {}
        for name, so_far in forwards.items():
            totals = so_far[ends]
            if name in backwards:
                after = np.where(is_last, 0, backwards[name][::-1].take(lasts + 1, mode="clip"))
            else:
                after = totals[np.cumsum(is_first) - 1] - so_far[lasts]
            parts[name] = [np.where(is_first, 0, so_far[firsts - 1]) + after, totals]
        whole = np.zeros(ruler.categories, np.int32)
        whole[codes[ends]] = np.arange(ends.sum()) + len(firsts) + 1
        return Finder(ruler, cells[firsts], self._named(parts), whole=whole)

    def _named(self, parts: Mapping[str, list[Floats]]) -> dict[str, pa.Array]:
        """Under the names that formulas read, and with a first row for no labels."""
        columns = {name: pa.array(np.concatenate([[0], *each])) for name, each in parts.items()}
        return {
            column_of(scope, measure): columns[_summand_name(scope, measure)]
            for scope, measures in self.needs.items()
            for measure in measures
        }

    @cached_property
    def _summands(self) -> dict[str, tuple[timedelta | None, Measure]]:
        return {
            _summand_name(scope, measure): (scope.horizon.half_life, measure)
            for scope, measures in self.needs.items()
            for measure in measures
        }

    @cached_property
    def _half_lives(self) -> dict[timedelta | None, list[str]]:
        names: dict[timedelta | None, list[str]] = {}
        for name, (half_life, _) in self._summands.items():
            names.setdefault(half_life, []).append(name)
        return names

    @property
    def _step(self) -> int:
        return self.visibility.step

    def _era(self, half_life: timedelta) -> tuple[int, int]:
        """The tick at which the first era starts, and the slots in each."""
        return FIRST_INSTANT // self._step, Decay(half_life).era // self._step


def _summand_name(scope: Scope, measure: Measure) -> str:
    return column_of(Scope(horizon=scope.horizon), measure)


def _is_whole(column: Floats) -> bool:
    return bool((column == np.floor(column)).all() and np.abs(column).sum(dtype=float) < 2**53)
