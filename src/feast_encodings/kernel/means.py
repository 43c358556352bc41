"""State across categories: how many have a label, and the variance of their means."""

from dataclasses import dataclass, replace

from feast_encodings.common.sql import chain, stacked
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.measures import SCATTER, Measure
from feast_encodings.kernel.queries import FEW_FOLDS, StateQuery
from feast_encodings.kernel.visibility import NO_FOLD, OtherFolds, Timeline


@dataclass(frozen=True)
class MeansQuery(StateQuery):
    """Like any overall state: one `code`, 0, with a row for each slot."""

    @property
    def of_categories(self) -> StateQuery:
        """The query for all that the means are made of."""
        inputs = dict.fromkeys(needed for measure in self.measures for needed in measure.inputs)
        scope = Scope(Level.CATEGORY, self.scope.horizon)
        return StateQuery(
            scope, list(inputs), self.visibility, self.target, self.sparse, self.given
        )

    @property
    def sql(self) -> str:
        inputs = list(dict.fromkeys(measure.inputs for measure in self.measures))
        steps = {f"means_{i}": self._of_one_label(i, inputs) for i in range(len(inputs))}
        values = ", ".join(
            f"CAST(means_{inputs.index(m.inputs)}.{_RESULTS[m.of_labels]} AS DOUBLE) AS m{i}"
            for i, m in enumerate(self.measures)
        )
        joined = "means_0" + "".join(f" JOIN {name} USING (slot)" for name in list(steps)[1:])
        return chain({**steps, "result": f"SELECT 0 AS code, slot, {values} FROM {joined}"})

    def _of_one_label(self, index: int, inputs: list[tuple[Measure, ...]]) -> str:
        state, mean = replace(self.of_categories, measures=inputs[index]), "m1 / nullif(m0, 0)"
        # A slot that spans several eras has it all in the last.
        last = f"arg_max_null({mean}, era)" if self.scope.horizon.half_life else f"max({mean})"
        steps = {
            "by_category": state.sql,
            "means": f"SELECT code, slot, {last} AS mean FROM by_category GROUP BY code, slot",
        }
        match self.visibility:
            case Timeline():
                return chain(steps | _RUNNING)
            case OtherFolds(count) if count > FEW_FOLDS:
                return chain(steps | _BETWEEN_MEMBERS)
            case _:
                return chain(steps | _DIRECT)


_RESULTS = {"count": "categories", "var_pop": "variance"}

# Every category has a row in every slot.
_DIRECT = {
    "spread": """
        SELECT slot, count(mean) AS categories, var_pop(mean) AS variance
        FROM means GROUP BY slot"""
}

# Add up how each change of a mean changes the sums. Centred on the first, squares stay small.
_RUNNING = {
    "earliest": "SELECT min(slot) AS slot FROM means WHERE mean IS NOT NULL",
    "centred": """
        SELECT code, slot,
               mean - (SELECT min(mean) FROM means JOIN earliest USING (slot)) AS now
        FROM means""",
    "changes": """
        SELECT slot, now, lag(now) OVER (PARTITION BY code ORDER BY slot) AS was FROM centred""",
    "steps": """
        SELECT slot, count(now) - count(was) AS k,
               sum(coalesce(now, 0) - coalesce(was, 0)) AS s,
               sum(coalesce(now * now, 0) - coalesce(was * was, 0)) AS q
        FROM changes GROUP BY slot""",
    "sums": """
        SELECT slot, sum(k) OVER seen AS k, sum(s) OVER seen AS s, sum(q) OVER seen AS q
        FROM steps WINDOW seen AS (ORDER BY slot)""",
    "spread": """
        SELECT slot, k AS categories,
               CASE WHEN k > 1 THEN greatest(q / k - pow(s / k, 2), 0) ELSE 0 END AS variance
        FROM sums""",
}

_MERGED = (SCATTER.of_cells or "").format("k", "s", cell="scatter", over="")

# A fold changes only the means of its member categories. Merge those with the runs of categories
# between them, which keeps the fold's own labels out of every sum.
_BETWEEN_MEMBERS = {
    "numbered": "SELECT dense_rank() OVER (ORDER BY code) - 1 AS code, slot, mean FROM means",
    "members": stacked(
        f"SELECT code, slot, mean FROM numbered WHERE slot <> {NO_FOLD}",
        "SELECT DISTINCT (SELECT max(code) + 1 FROM numbered), slot, NULL FROM means",
    ),
    "line": stacked(
        f"SELECT code, NULL AS slot, mean, 1 AS reach FROM numbered WHERE slot = {NO_FOLD}",
        """
        SELECT code, slot, NULL, code - 1 - lag(code, 1, -1) OVER (PARTITION BY slot ORDER BY code)
        FROM members""",
    ),
    "runs": """
        SELECT slot, count(mean) OVER run AS k, avg(mean) OVER run AS mean,
               var_pop(mean) OVER run AS variance
        FROM line WHERE reach > 0
        WINDOW run AS (ORDER BY code RANGE BETWEEN reach PRECEDING AND 1 PRECEDING)""",
    "pieces": stacked(
        """
        SELECT slot, nullif(k, 0) AS k, k * mean AS s, k * variance AS scatter
        FROM runs WHERE slot IS NOT NULL""",
        "SELECT slot, CASE WHEN mean IS NOT NULL THEN 1 END, mean, 0 FROM members",
    ),
    "spread": f"""
        SELECT slot, coalesce(sum(k), 0) AS categories,
               ({_MERGED}) / sum(k) AS variance
        FROM pieces GROUP BY slot""",
}
