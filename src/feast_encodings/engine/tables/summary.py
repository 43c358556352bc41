"""State at one cutoff, which later labels can be merged into."""

import hashlib
from dataclasses import dataclass, replace

from feast_encodings.engine.sql import chain, select_list, stacked
from feast_encodings.engine.state import StateQuery
from feast_encodings.engine.visibility import AtCutoff


@dataclass(frozen=True)
class SummaryQuery(StateQuery):
    """Reads `labels`, and any `earlier` summary; gives `code`, `era`, `native`, `c0`, `c1`..."""

    earlier: str | None = None

    @property
    def carries_over(self) -> bool:
        """Whether it holds for later cutoffs. Labels leave a window, and quantiles do not merge."""
        return self.mergeable and not self.scope.horizon.window

    @property
    def signature(self) -> str:
        """Equal for summaries that can be merged, whichever release or engine wrote them."""
        meaning = self.scope.level.name, self.scope.horizon, self.in_cells, self.target.summary
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]

    @property
    def sql(self) -> str:
        assert isinstance(self.visibility, AtCutoff)
        cells = [f"c{i}" for i in range(len(self.in_cells))]
        steps = self.weighed() | {"cells": self.cells()}
        doubles = select_list({name: f"CAST({name} AS DOUBLE)" for name in cells})
        summary = f"SELECT {self.partition}, native, {doubles} FROM cells"
        if self.earlier:
            merged = replace(self, measures=self.in_cells).aggregates("cells", prefix="c")
            steps["pooled"] = stacked(
                summary, f"SELECT {self.partition}, native, {', '.join(cells)} FROM {self.earlier}"
            )
            summary = f"""
                SELECT {self.partition}, bool_or(native) AS native, {merged}
                FROM pooled GROUP BY {self.partition}"""
        if not self.scope.horizon.half_life:
            return chain(steps | {"summary": summary})
        steps["eras_so_far"] = f"""
            SELECT *, max(CASE WHEN native THEN era END) OVER (PARTITION BY code) AS current
            FROM ({summary})"""
        kept = f"SELECT code, era, native, {', '.join(cells)} FROM eras_so_far WHERE era >= current"
        return chain(steps | {"summary": kept})
