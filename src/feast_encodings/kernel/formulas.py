"""The SQL that finishes state into terms, and the state that it needs."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

from feast_encodings.common.arrays import Floats, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.sql import select_list
from feast_encodings.definitions.evidence import Evidence, Level, Scope
from feast_encodings.definitions.features import Part, Term
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import ROWS, WEIGHT, Measure
from feast_encodings.definitions.statistics.base import Blend
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.decay import Decay

if TYPE_CHECKING:
    from feast_encodings.kernel.numeric import Program

#: The measures that are wanted in each scope.
Needs = Mapping[Scope, Sequence[Measure]]
#: For some rows, columns of the state that each one sees, under the names of `column_of`.
Seen = dict[str, pa.Array]


@cache
def column_of(scope: Scope, measure: Measure | None) -> str:
    """The name of a measure in a scope. With None, of the age of a decayed state's era."""
    return f"m{hashlib.sha256(repr((scope, measure)).encode()).hexdigest()[:10]}"


class Formulas:
    """Those of one key's terms. Writing them out is what fills `needs`."""

    def __init__(self, terms: Sequence[Term], weighted: bool) -> None:
        self.names = [term.name for term in terms]
        self.needs: dict[Scope, list[Measure]] = {}
        self._weighted = weighted
        self._aged: set[Scope] = set()
        #: Each shared expression's name, and the first step that can compute it.
        self._shared: dict[str, tuple[str, int]] = {}
        values = {f"f{i}": f"CAST({self._sql(term)} AS DOUBLE)" for i, term in enumerate(terms)}
        self._values = list(values.values())
        steps: dict[int, dict[str, str]] = {}
        for sql, (name, step) in self._shared.items():
            steps.setdefault(step, {})[name] = sql
        seen = "seen"
        for columns in steps.values():
            seen = f"(SELECT *, {select_list(columns)}\nFROM {seen})"
        self._query = f"SELECT {select_list(values)} FROM {seen}"

    def finish(self, seen: Seen, database: Database) -> dict[str, Floats]:
        values = database.query(self._query, seen=pa.table(seen))
        return dict(zip(self.names, map(to_numpy, values.columns), strict=True))

    def columns(self, *levels: Level) -> dict[str, bool]:
        """Those of the state at these levels, and whether each is an age."""
        return {
            column_of(scope, measure): measure is None
            for scope, measures in self.needs.items()
            if scope.level in levels
            for measure in [*measures, *[None] * (scope in self._aged)]
        }

    def program(self) -> "Program":
        """`finish` without a query. It takes the category's own columns, and then the others."""
        from feast_encodings.kernel.numeric import program_of  # its parser is slow to import

        inputs = (*self.columns(Level.CATEGORY), *self.columns(Level.OVERALL, Level.ACROSS))
        steps = tuple((name, sql) for sql, (name, _) in self._shared.items())
        return program_of(inputs, steps, tuple(self._values))

    def _sql(self, term: Term) -> str:
        seen = Evidence(self, Scope(horizon=term.statistic.horizon), term.label_class)
        blend = term.statistic.formula(seen)
        if not isinstance(blend, Blend):
            return blend
        if blend.is_seamless:
            whole = f"{blend.own} + {blend.share} * {blend.fallback}"
            return {Part.VALUE: whole, Part.OWN: blend.own, Part.SHARE: blend.share}[term.part]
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
        if measure == WEIGHT and not (scope.horizon.decays or self._weighted):
            measure = ROWS  # equal when every label weighs 1, and faster
        if measure not in self.needs.setdefault(scope, []):
            self.needs[scope].append(measure)
        state = column_of(scope, measure)
        if decayed and scope.horizon.half_life:
            self._aged.add(scope)
            decay = Decay(scope.horizon.half_life)
            return self.once(decay.at_cutoff(state, column_of(scope, None), self.once))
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


def formulas_of(terms: Mapping[Columns, Sequence[Term]], target: Target) -> dict[Columns, Formulas]:
    return {key: Formulas(each, target.is_weighted) for key, each in terms.items()}


def needs_of(formulas: Iterable[Formulas], level: Level) -> Needs:
    """What any of them needs at one level."""
    needs: dict[Scope, dict[Measure, None]] = {}
    for scope, measures in (need for each in formulas for need in each.needs.items()):
        if scope.level is level:
            needs.setdefault(scope, {}).update(dict.fromkeys(measures))
    return {scope: list(measures) for scope, measures in needs.items()}


def needs_by_key(formulas: Mapping[Columns, Formulas]) -> list[tuple[Columns, Needs]]:
    """Each of one level. The key () is all labels together, whose state all keys share."""
    levels = (Level.CATEGORY, Level.ACROSS)
    own = [(key, needs_of([each], level)) for level in levels for key, each in formulas.items()]
    return [((), needs_of(formulas.values(), Level.OVERALL)), *own]
