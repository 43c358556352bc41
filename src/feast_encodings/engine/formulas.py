"""The SQL that finishes state into features, and the state that it needs."""

from collections.abc import Sequence

from feast_encodings.definitions.encoding import Feature
from feast_encodings.definitions.evidence import ROWS, WEIGHT, Evidence, Measure, Scope
from feast_encodings.engine.decay import Decay
from feast_encodings.engine.sql import select_list


class Formulas:
    """Reads `seen`, a row for each reader; gives `f0`, `f1`... for the features of one key."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.names = [feature.name for feature in features]
        self.needs: dict[Scope, list[Measure]] = {}
        values = {}
        for i, feature in enumerate(features):
            seen = Evidence(self._resolve, Scope(horizon=feature.statistic.horizon))
            values[f"f{i}"] = f"CAST({feature.statistic.formula(seen)} AS DOUBLE)"
        self.query = f"SELECT {select_list(values)} FROM seen"

    def column(self, scope: Scope, measure: Measure | None) -> str:
        """The name in `seen` of a measure, or with None, of the scope's era."""
        part = "era" if measure is None else f"m{self.needs[scope].index(measure)}"
        return f"s{list(self.needs).index(scope)}_{part}"

    def _resolve(self, scope: Scope, measure: Measure, decayed: bool) -> str:
        if measure is WEIGHT and not scope.horizon.half_life:
            measure = ROWS  # equal when every label weighs 1, and faster
        if measure not in self.needs.setdefault(scope, []):
            self.needs[scope].append(measure)
        state = self.column(scope, measure)
        if decayed and scope.horizon.half_life:
            return Decay(scope.horizon.half_life).at_cutoff(state, self.column(scope, None))
        return state
