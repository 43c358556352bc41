"""Where Spark needs other SQL than DuckDB: it has no as-of join and no frame with a hole, and a
window runs each partition in one task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from feast_encodings.engine.means import MeansQuery
from feast_encodings.engine.sql import Dialect, chain, select_list
from feast_encodings.engine.state import FEW_FOLDS, StateQuery
from feast_encodings.engine.tables.backend import FEW_SLOTS
from feast_encodings.engine.visibility import NO_FOLD, OtherFolds
from feast_encodings.errors import DefinitionError

BLOCKS = 4_096


class SparkDialect(Dialect):
    without, whole_division, quantile = "EXCEPT", "div", "percentile"

    def at_greatest(self, value: str, by: str) -> str:
        return f"max_by({value}, {by})"


def state_sql(query: StateQuery, slots: tuple[int, int]) -> str:
    """With few slots, a category's cells are few however many labels it has."""
    if isinstance(query.visibility, OtherFolds):
        if query.visibility.count <= FEW_FOLDS:
            return query.sql
    elif slots[1] - slots[0] <= FEW_SLOTS and query.mergeable:
        return query.sql
    coarse = f"up to {FEW_FOLDS} folds, or Expanding with at most {FEW_SLOTS:,} steps of `every`"
    if not query.mergeable:
        raise _refusal("Quantile and Median", f"KFold with up to {FEW_FOLDS} folds")
    if isinstance(query, MeansQuery):
        raise _refusal("the smoothings 'variance_ratio' and 'james_stein'", f"KFold with {coarse}")
    if query.scope.horizon.window:
        raise _refusal("window=", "Expanding with a longer `every`, that divides the window")
    return _InBlocks(query, _block(slots, query.dialect)).sql


def _refusal(what: str, instead: str) -> DefinitionError:
    return DefinitionError(
        f"under this scheme, {what} cannot scale on Spark. Use {instead}, or the duckdb engine."
    )


def _block(slots: tuple[int, int], dialect: Dialect) -> str:
    first, last = slots
    return dialect.floor_divide(
        f"least(greatest(slot, {first}), {last})", (last - first) // BLOCKS + 1
    )


@dataclass(frozen=True)
class _InBlocks:
    """Scans in two levels, so that no task gets all the rows of a hot key, or of the prior.

    Each block of slots starts from one cell that stands for all the blocks before it.
    """

    query: StateQuery
    block: str

    @property
    def sql(self) -> str:
        query, group = self.query, self.query.partition
        steps = query.weighed() | {"cells": query.cells()}
        steps["blocks"] = f"SELECT *, {self.block} AS block FROM cells"
        steps["totals"] = (
            f"SELECT {group}, block, {self._merged()} FROM blocks GROUP BY {group}, block"
        )
        if isinstance(query.visibility, OtherFolds):
            steps |= self._scan("before", "ASC", "1 PRECEDING") | self._scan(
                "after", "DESC", "1 PRECEDING"
            )
            steps["state"] = f"""
                SELECT code, slot, {self._merged()}
                FROM (SELECT * FROM before UNION ALL SELECT * FROM after) WHERE native
                GROUP BY code, slot
                UNION ALL
                SELECT code, {NO_FOLD}, {self._merged()} FROM totals GROUP BY code"""
        else:
            steps |= self._scan("so_far", "ASC", "CURRENT ROW")
            steps["state"] = "SELECT * FROM so_far WHERE native"
        values = {
            f"m{i}": f"CAST(c{query.in_cells.index(m)} AS DOUBLE)"
            for i, m in enumerate(query.measures)
        }
        return chain(steps | {"result": f"SELECT {query.place}, {select_list(values)} FROM state"})

    def _merged(self, over: str = "") -> str:
        return replace(self.query, measures=self.query.in_cells).aggregates(
            "cells", over, prefix="c"
        )

    def _scan(self, name: str, order: str, end: str) -> dict[str, str]:
        group = self.query.partition
        cells = ", ".join(f"c{i}" for i in range(len(self.query.in_cells)))
        return {
            f"{name}_carried": f"""
                SELECT {group}, block, NULL AS slot, false AS native, {self._merged(" OVER seen")}
                FROM totals WINDOW seen AS (PARTITION BY {group} ORDER BY block {order}
                                            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)""",
            name: f"""
                SELECT {group}, slot, native, {self._merged(" OVER seen")}
                FROM (SELECT {group}, block, slot, native, {cells} FROM blocks
                      UNION ALL SELECT * FROM {name}_carried)
                WINDOW seen AS (PARTITION BY {group}, block ORDER BY slot {order} NULLS FIRST
                                ROWS BETWEEN UNBOUNDED PRECEDING AND {end})""",
        }


def latest_sql(
    readers: str, slot: str, state: str, columns: Sequence[str], slots: tuple[int, int]
) -> str:
    """Readers line up with the state rows, and each takes the last one before it."""
    blocked = slots[1] - slots[0] > FEW_SLOTS
    steps = {
        "line": f"""
            SELECT code, slot, NULL AS tick, struct({", ".join(columns)}) AS found FROM {state}
            UNION ALL
            SELECT code, {slot}, tick, NULL FROM ({readers})""",
        "blocks": f"SELECT *, {_block(slots, SparkDialect()) if blocked else 0} AS block FROM line",
    }
    if blocked:
        steps["ends"] = """
            SELECT code, block, max_by(found, CASE WHEN tick IS NULL THEN slot END) AS found
            FROM blocks GROUP BY code, block"""
        steps["carried"] = """
            SELECT * FROM blocks
            UNION ALL
            SELECT code, NULL, NULL,
                   lag(found) IGNORE NULLS OVER (PARTITION BY code ORDER BY block), block
            FROM ends"""
    steps["filled"] = f"""
        SELECT code, tick, last_value(found) IGNORE NULLS OVER seen AS found
        FROM {"carried" if blocked else "blocks"}
        WINDOW seen AS (PARTITION BY code, block ORDER BY slot NULLS FIRST, tick NULLS FIRST
                        ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"""
    return chain(
        steps | {"result": "SELECT code, tick, found.* FROM filled WHERE tick IS NOT NULL"}
    )
