"""The SQL that finishes state into terms, and the state that it needs."""

import re
from collections.abc import Sequence

from feast_encodings.definitions.evidence import Evidence, Scope
from feast_encodings.definitions.features import Part, Term
from feast_encodings.definitions.measures import ROWS, WEIGHT, Measure
from feast_encodings.definitions.statistics.base import Blend
from feast_encodings.engine.decay import Decay
from feast_encodings.engine.sql import select_list


class Formulas:
    """`values` has SQL for the terms of one key, `f0`, `f1`..., over the rows of `prepared`."""

    def __init__(self, terms: Sequence[Term], weighted: bool) -> None:
        self.terms, self.names = terms, [term.name for term in terms]
        self.needs: dict[Scope, list[Measure]] = {}
        self._weighted = weighted
        #: Each shared expression's name, and the first step that can compute it.
        self._shared: dict[str, tuple[str, int]] = {}
        self.values = {
            f"f{i}": f"CAST({self._sql(term)} AS DOUBLE)" for i, term in enumerate(terms)
        }
        self.query = f"SELECT {select_list(self.values)} FROM ({self.prepared('seen')})"

    def prepared(self, seen: str) -> str:
        """From the table or subquery `seen`, which has the state of each reader."""
        steps: dict[int, dict[str, str]] = {}
        for sql, (name, step) in self._shared.items():
            steps.setdefault(step, {})[name] = sql
        for columns in steps.values():
            seen = f"(SELECT *, {select_list(columns)}\nFROM {seen})"
        return f"SELECT * FROM {seen}"

    def column(self, scope: Scope, measure: Measure | None) -> str:
        """The name in `seen` of a measure, or with None, of the scope's era."""
        part = "era" if measure is None else f"m{self.needs[scope].index(measure)}"
        return f"s{list(self.needs).index(scope)}_{part}"

    def _sql(self, term: Term) -> str:
        seen = Evidence(self, Scope(horizon=term.statistic.horizon), term.label_class)
        blend = term.statistic.formula(seen)
        if not isinstance(blend, Blend):
            return blend
        offset = blend.offset if term.is_leaf else "0"
        inherited = f" + ({blend.share}) * coalesce({blend.fallback}, 0)"
        known, unknown = {
            Part.VALUE: (
                blend.own if blend.share == "0" else blend.own + inherited,
                f"{blend.fallback} + {offset}",
            ),
            Part.OWN: (blend.own, offset),
            Part.SHARE: (blend.share, "1"),
        }[term.part]
        return f"CASE WHEN {blend.when} THEN {known} ELSE {unknown} END"

    def state(self, scope: Scope, measure: Measure, decayed: bool) -> str:
        if measure == WEIGHT and not (scope.horizon.half_life or self._weighted):
            measure = ROWS  # equal when every label weighs 1, and faster
        if measure not in self.needs.setdefault(scope, []):
            self.needs[scope].append(measure)
        state = self.column(scope, measure)
        if decayed and scope.horizon.half_life:
            decay = Decay(scope.horizon.half_life)
            return self.once(decay.at_cutoff(state, self.column(scope, None), self.once))
        return state

    def once(self, sql: str) -> str:
        """DuckDB would plan and compute every copy of an expression that stands in a CASE."""
        if re.fullmatch(r"\(?[\w.+-]+\)?", sql):
            return sql
        if sql not in self._shared:
            steps = dict(self._shared.values())
            step = max((steps[name] + 1 for name in re.findall(r"shared_\d+", sql)), default=0)
            self._shared[sql] = f"shared_{len(self._shared)}", step
        return self._shared[sql][0]
