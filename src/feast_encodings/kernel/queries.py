"""The SQL for any measure: what a row of each category sees in each slot, by windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from feast_encodings.common.database import Database
from feast_encodings.common.sql import chain, select_list, stacked
from feast_encodings.definitions.clock import LAST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.measures import ROWS, Measure
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.decay import Decay
from feast_encodings.kernel.visibility import NO_FOLD, AtCutoff, OtherFolds, Timeline, Visibility

#: Up to here, one aggregate for each fold is faster than a window, which must sort.
FEW_FOLDS = 12


def label_columns(target: Target) -> dict[str, str]:
    """What measures read of a label, as SQL on the table of labels."""
    label = "CAST(label AS DOUBLE)"
    if not target.is_weighted:
        return {"label": label, "weight": "1e0", "total": label}
    # A row that weighs nothing keeps its place among the folds, as an empty label.
    label = f"CASE WHEN weight > 0 THEN {label} END"
    total = label if target.trials else f"{label} * weight"
    return {"label": label, "weight": "nullif(weight, 0)", "total": total}


def derived(
    labels: pa.Table, columns: Mapping[str, str], target: Target, database: Database
) -> pa.Table:
    """Columns that follow from each label alone."""
    others = [name for name in ("position", "until") if name in labels.column_names]
    known = f"SELECT {', '.join(others)}, {select_list(label_columns(target))} FROM labels"
    query = chain({"known": known, "derived": f"SELECT {select_list(columns)} FROM known"})
    return database.query(query, labels=labels).combine_chunks()


@dataclass(frozen=True)
class StateQuery:
    """Gives `code`, `slot`, `era` under decay, and `m0`, `m1`... for the measures, in a row
    wherever a category's state changes."""

    scope: Scope
    measures: Sequence[Measure]
    visibility: Visibility
    target: Target
    #: Few labels share a category and a slot, so grouping them first would not pay.
    sparse: bool = False
    #: To read the table `cells`, which has these measures, in place of the table `labels`.
    given: Sequence[Measure] = ()

    @property
    def sql(self) -> str:
        steps = {} if self.given else self.weighed()
        match self.visibility:
            case AtCutoff():
                steps["state"] = self.by_slot("cells" if self.given else "weighed", "m")
            case OtherFolds(count) if count <= FEW_FOLDS:
                steps |= self.grouped() | self._fold_by_fold(count)
            case OtherFolds(of_one_row=True) if not self.given:
                steps |= self._all_but_one()
            case OtherFolds():
                steps |= self.grouped() | self._many_folds()
            case Timeline():
                frame = self.visibility.frame(self.scope.horizon)
                steps |= self.grouped() | {"state": self._framed(frame)}
        values = {name: f"CAST({name} AS DOUBLE)" for name in self.names}
        steps["result"] = f"SELECT {self.place}, {select_list(values)} FROM state WHERE native"
        return chain(steps)

    @property
    def names(self) -> list[str]:
        return [f"m{i}" for i in range(len(self.measures))]

    @property
    def reads_positions(self) -> bool:
        at, horizon = self.visibility, self.scope.horizon
        return not isinstance(at, AtCutoff) or at.needs_positions(horizon)

    @property
    def partition(self) -> str:
        return "code, era" if self.scope.horizon.half_life else "code"

    @property
    def place(self) -> str:
        return f"{self.partition}, slot"

    @property
    def mergeable(self) -> bool:
        return all(measure.of_cells for measure in self.measures)

    @property
    def rows(self) -> str:
        """What the frames are taken over."""
        many_folds = isinstance(self.visibility, OtherFolds) and self.visibility.count > FEW_FOLDS
        if many_folds or self.given:
            return "cells" if self.mergeable else "weighed"
        return "cells" if self.mergeable and not self.sparse else "weighed"

    @property
    def in_cells(self) -> list[Measure]:
        inputs = (needed for measure in self.measures for needed in measure.inputs)
        return list(self.given or dict.fromkeys([*self.measures, *inputs]))

    def aggregates(self, rows: str, over: str = "", suffix: str = "", prefix: str = "m") -> str:
        """The measures of `weighed` labels, or of cells."""
        values = (self._aggregate(measure, rows, over) for measure in self.measures)
        return select_list({f"{prefix}{i}{suffix}": sql for i, sql in enumerate(values)})

    def _aggregate(self, measure: Measure, rows: str, over: str) -> str:
        has_empty_labels = self.target.is_weighted or self.scope.horizon.window
        if measure == ROWS and rows == "weighed" and not has_empty_labels:
            return f"count(*){over}"  # the size of a frame, which costs nothing
        cell = {measure: f"c{i}" for i, measure in enumerate(self.in_cells)}
        return (measure.of_labels if rows == "weighed" else measure.of_cells or "").format(
            *map(cell.get, measure.inputs),
            cell=cell[measure],
            over=over,
        )

    def weighed(self) -> dict[str, str]:
        """Each label with its slot, weight and total."""
        horizon, visibility = self.scope.horizon, self.visibility
        code = "0" if self.scope.level is Level.OVERALL else "code"
        place = {"code": code} | ({"position": "position"} if self.reads_positions else {})
        known = f"SELECT {select_list(place | label_columns(self.target))} FROM labels"
        if isinstance(visibility, AtCutoff):
            known += f" WHERE {visibility.condition(horizon)}" * self.reads_positions
        elif horizon.window:
            # An empty label marks where each real one leaves the window.
            window = nanoseconds(horizon.window)
            known = stacked(
                known,
                f"SELECT {code}, position + {window}, NULL, NULL, NULL "
                f"FROM labels WHERE position < {LAST_INSTANT - window}",
            )
        slot = f"{visibility.slot(horizon)} AS slot"
        if not horizon.half_life:
            weighed = f"SELECT code, {slot}, label, weight, total, true AS native FROM known"
            return {"known": known, "weighed": weighed}
        return {
            "known": known,
            "eras": Decay(horizon.half_life).eras("known"),
            "weighed": f"""
                SELECT code, era, {slot}, label,
                       weight * growth AS weight, total * growth AS total, native
                FROM eras""",
        }

    def by_slot(self, rows: str, prefix: str) -> str:
        """The measures of the `weighed` labels, or of the `cells`, in each category and slot."""
        values = self.aggregates(rows, prefix=prefix)
        native = "bool_or(native)" if self.scope.horizon.half_life else "true"
        # DuckDB would hash and compare even a constant.
        constants = ["slot"] * isinstance(self.visibility, AtCutoff)
        constants += ["code"] * (self.scope.level is Level.OVERALL)
        place = {name: "0" if name in constants else name for name in self.place.split(", ")}
        groups = ", ".join(name for name in place if name not in constants)
        return f"""
            SELECT {select_list(place)}, {values}, {native} AS native
            FROM {rows} {f"GROUP BY {groups}" if groups else "HAVING count(*) > 0"}"""

    def cells(self, rows: str = "weighed") -> str:
        """The labels, or cells, of each category and slot as one row."""
        return replace(self, measures=self.in_cells).by_slot(rows, "c")

    def grouped(self) -> dict[str, str]:
        return {"cells": self.cells()} if self.rows == "cells" and not self.given else {}

    def _framed(self, frame: str) -> str:
        return f"""
            SELECT {self.place}, {self.aggregates(self.rows, " OVER seen")}, native
            FROM {self.rows}
            WINDOW seen AS (PARTITION BY {self.partition} ORDER BY slot {frame})"""

    def _many_folds(self) -> dict[str, str]:
        frame = _all_but_own(self.mergeable)
        return {
            "whole": f"SELECT code, {self.aggregates(self.rows)} FROM {self.rows} GROUP BY code",
            "state": stacked(self._framed(frame), self._of_no_fold),
        }

    def _all_but_one(self) -> dict[str, str]:
        of_all, values = {}, {}
        for name, measure in zip(self.names, self.measures, strict=True):
            if measure.shortcut:
                of_all[f"all_{name}"] = measure.shortcut.of_all
                values[name] = measure.shortcut.of_rest.format(all=f"all_{name}")
            else:
                frame = f"PARTITION BY code ORDER BY slot {_all_but_own(bool(measure.of_cells))}"
                values[name] = self._aggregate(measure, "weighed", f" OVER ({frame})")
        return {
            "whole": f"""
                SELECT code, {self.aggregates("weighed")}, {select_list(of_all)}
                FROM weighed GROUP BY code""",
            "state": stacked(
                f"SELECT code, slot, {select_list(values)}, native "
                "FROM weighed JOIN whole USING (code)",
                self._of_no_fold,
            ),
        }

    @property
    def _of_no_fold(self) -> str:
        """It stands for every fold in which the category has no label."""
        return f"SELECT code, {NO_FOLD}, {', '.join(self.names)}, true FROM whole"

    def _fold_by_fold(self, count: int) -> dict[str, str]:
        outside = ",\n".join(
            self.aggregates(self.rows, f" FILTER (WHERE slot <> {fold})", f"_{fold}")
            for fold in range(count)
        )
        each = [
            f"SELECT code, {fold} AS slot, {select_list({n: f'{n}_{fold}' for n in self.names})},"
            " true AS native FROM outside"
            for fold in range(count)
        ]
        return {
            "outside": f"SELECT code,\n{outside}\nFROM {self.rows} GROUP BY code",
            "state": stacked(*each),
        }


def _all_but_own(mergeable: bool) -> str:
    """A frame without the row's slot, in which what can be merged has one row. DuckDB is slow in a
    sum that excludes a group, and quadratic in a quantile that excludes a row."""
    own = "CURRENT ROW" if mergeable else "GROUP"
    return f"ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE {own}"
