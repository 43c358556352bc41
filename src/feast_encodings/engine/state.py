"""The SQL that turns labels into state: what a reader of each category sees in each slot."""

from collections.abc import Sequence

from feast_encodings.definitions.clock import LAST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import Measure, Scope
from feast_encodings.engine.decay import Decay
from feast_encodings.engine.sql import Dialect, chain, select_list
from feast_encodings.engine.visibility import NO_FOLD, AtCutoff, OtherFolds, Timeline, Visibility


def state_query(
    scope: Scope, measures: Sequence[Measure], visibility: Visibility, dialect: Dialect
) -> str:
    """Reads `labels`; gives `code`, `slot`, `era` under decay, and `m0`, `m1`... for the measures.

    There is a row wherever a category's state changes.
    """
    place = ["code", "era", "slot"] if scope.horizon.half_life else ["code", "slot"]
    steps = _weighed(scope, visibility, dialect)
    if isinstance(visibility, AtCutoff):
        steps["cells"] = _cells(place, measures)
        merged = {f"m{i}": f"m{i}" for i in range(len(measures))}
        steps["state"] = f"SELECT {select_list(merged)}, {', '.join(place)}, native FROM cells"
    else:
        steps |= _framed(place, measures, visibility.frame(scope.horizon, dialect), visibility)
    values = {f"m{i}": f"CAST(m{i} AS DOUBLE)" for i in range(len(measures))}
    steps["result"] = f"SELECT {', '.join(place)}, {select_list(values)} FROM state WHERE native"
    return chain(steps)


def _weighed(scope: Scope, visibility: Visibility, dialect: Dialect) -> dict[str, str]:
    """Steps up to `weighed`: each label with its slot, weight and total."""
    horizon = scope.horizon
    code = "0" if scope.overall else "code"
    position = "fold" if isinstance(visibility, OtherFolds) else "time"
    known = f"SELECT {code} AS code, {position}, label, 1e0 AS weight, label AS total FROM labels"
    if isinstance(visibility, AtCutoff):
        known += f" WHERE {visibility.condition(horizon)}"
    elif horizon.window:
        # An empty label marks where each real one leaves the window.
        window = nanoseconds(horizon.window)
        known += f"""
            UNION ALL
            SELECT {code}, time + {window}, NULL, NULL, NULL FROM labels
            WHERE time < {LAST_INSTANT - window}"""
    slot = f"CAST({visibility.slot(horizon, dialect)} AS BIGINT) AS slot"
    if not horizon.half_life:
        weighed = f"SELECT code, {slot}, label, weight, total, true AS native FROM known"
        return {"known": known, "weighed": weighed}
    return {
        "known": known,
        "eras": Decay(horizon.half_life).eras("known", dialect),
        "weighed": f"""
            SELECT code, era, {slot}, label,
                   weight * growth AS weight, total * growth AS total, native
            FROM eras""",
    }


def _cells(place: list[str], measures: Sequence[Measure]) -> str:
    """The labels of each category and slot as one row."""
    values = {f"m{i}": measure.of_labels.format(over="") for i, measure in enumerate(measures)}
    native = "bool_or(native)" if "era" in place else "true"
    return f"""
        SELECT {", ".join(place)}, {select_list(values)}, {native} AS native
        FROM weighed GROUP BY {", ".join(place)}"""


def _framed(
    place: list[str], measures: Sequence[Measure], frame: str, visibility: Timeline | OtherFolds
) -> dict[str, str]:
    """Steps up to `state`: the measures over each slot's frame."""
    steps, rows = {}, "weighed"
    templates = [measure.of_labels for measure in measures]
    if all(merges := [measure.of_cells or "" for measure in measures]):
        steps["cells"], rows, templates = _cells(place, measures), "cells", merges
    if isinstance(visibility, OtherFolds):
        # An empty fold stands for every fold in which the category has no label.
        steps["with_empty_fold"] = f"""
            SELECT * FROM {rows}
            UNION ALL BY NAME
            SELECT DISTINCT code, {NO_FOLD} AS slot, true AS native FROM {rows}"""
        rows = "with_empty_fold"
    values = {
        f"m{i}": sql.format(cell=f"{rows}.m{i}", over=" OVER seen")
        for i, sql in enumerate(templates)
    }
    steps["state"] = f"""
        SELECT {", ".join(place)}, {select_list(values)}, native
        FROM {rows}
        WINDOW seen AS (PARTITION BY {", ".join(place[:-1])} ORDER BY slot {frame})"""
    return steps
