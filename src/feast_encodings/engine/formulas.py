"""The SQL that finishes state into terms, and the state that it needs."""

from collections.abc import Sequence

from feast_encodings.definitions.evidence import Evidence, Scope
from feast_encodings.definitions.features import Part, Term
from feast_encodings.definitions.measures import ROWS, WEIGHT, Measure
from feast_encodings.definitions.statistics.base import Blend
from feast_encodings.engine.decay import Decay
from feast_encodings.engine.sql import select_list


class Formulas:
    """Reads `seen`, a row for each reader; gives `f0`, `f1`... for the terms of one key."""

    def __init__(self, terms: Sequence[Term], weighted: bool) -> None:
        self.terms, self.names = terms, [term.name for term in terms]
        self.needs: dict[Scope, list[Measure]] = {}
        self._weighted = weighted
        self.values = {
            f"f{i}": f"CAST({self._sql(term)} AS DOUBLE)" for i, term in enumerate(terms)
        }
        self.query = f"SELECT {select_list(self.values)} FROM seen"

    def column(self, scope: Scope, measure: Measure | None) -> str:
        """The name in `seen` of a measure, or with None, of the scope's era."""
        part = "era" if measure is None else f"m{self.needs[scope].index(measure)}"
        return f"s{list(self.needs).index(scope)}_{part}"

    def _sql(self, term: Term) -> str:
        seen = Evidence(self._resolve, Scope(horizon=term.statistic.horizon), term.label_class)
        blend = term.statistic.formula(seen)
        if not isinstance(blend, Blend):
            return blend
        offset = blend.offset if term.is_leaf else "0"
        known, unknown = {
            Part.VALUE: (
                f"{blend.own} + ({blend.share}) * coalesce({blend.fallback}, 0)",
                f"{blend.fallback} + {offset}",
            ),
            Part.OWN: (blend.own, offset),
            Part.SHARE: (blend.share, "1"),
        }[term.part]
        return f"CASE WHEN {blend.when} THEN {known} ELSE {unknown} END"

    def _resolve(self, scope: Scope, measure: Measure, decayed: bool) -> str:
        if measure == WEIGHT and not (scope.horizon.half_life or self._weighted):
            measure = ROWS  # equal when every label weighs 1, and faster
        if measure not in self.needs.setdefault(scope, []):
            self.needs[scope].append(measure)
        state = self.column(scope, measure)
        if decayed and scope.horizon.half_life:
            return Decay(scope.horizon.half_life).at_cutoff(state, self.column(scope, None))
        return state
