"""What a statistic can ask about the labels that a row may see.

Each answer is an SQL expression. Asking is what makes the engine compute the state behind it,
so a statistic states its formula and nothing else.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum, auto
from typing import Protocol

from feast_encodings.definitions.measures import (
    CATEGORIES,
    ROWS,
    SCATTER,
    TOTAL,
    VARIANCE_OF_MEANS,
    WEIGHT,
    Measure,
)


@dataclass(frozen=True)
class Horizon:
    """How far back labels count, measured from the row's cutoff."""

    half_life: timedelta | None = None
    window: timedelta | None = None
    #: A half-life that is counted in the category's later labels, not in time.
    memory: float | None = None

    @property
    def decays(self) -> bool:
        return bool(self.half_life or self.memory)


ALL_HISTORY = Horizon()


class Level(Enum):
    CATEGORY = auto()  # the labels of the row's category
    OVERALL = auto()  # the labels of every category
    ACROSS = auto()  # the states of a key's categories, taken together


@dataclass(frozen=True)
class Scope:
    """What a measure is taken over."""

    level: Level = Level.CATEGORY
    horizon: Horizon = ALL_HISTORY


class Query(Protocol):
    """The query that a formula becomes part of."""

    def state(self, scope: Scope, measure: Measure, decayed: bool) -> str: ...

    def once(self, sql: str) -> str: ...


@dataclass(frozen=True)
class Evidence:
    """The visible labels of the row's category. With `label_class`, 1 for it and else 0."""

    query: Query
    scope: Scope
    label_class: int | None = None

    def state(self, measure: Measure, *, decayed: bool = False) -> str:
        """A measure. Without labels a sum is 0, and any other may be null. Weights have an
        arbitrary scale unless `decayed`."""
        return self.query.state(self.scope, measure.of_class(self.label_class), decayed)

    def once(self, sql: str) -> str:
        """A name for an expression that is used often. It is computed for every row."""
        return self.query.once(sql)

    @property
    def overall(self) -> "Evidence":
        """Every category. Under a memory, a label's weight depends on which one it is in."""
        level = Level.ACROSS if self.scope.horizon.memory else Level.OVERALL
        return replace(self, scope=Scope(level, self.scope.horizon))

    @property
    def history(self) -> "Evidence":
        """Every category, with no decay and no window."""
        return replace(self, scope=Scope(Level.OVERALL))

    @property
    def rows(self) -> str:
        """How many labels there are, whatever they weigh."""
        undecayed = Scope(self.scope.level, Horizon(window=self.scope.horizon.window))
        return replace(self, scope=undecayed).state(ROWS)

    def at_least(self, labels: int) -> str:
        """Whether there are this many labels, and in any case one."""
        some = f"{self.state(WEIGHT)} > 0"
        return f"({some} AND {self.rows} >= {labels})" if labels > 1 else f"({some})"

    @property
    def weight(self) -> str:
        """The visible labels' weight, n: their number, if each weighs 1."""
        return self.state(WEIGHT, decayed=True)

    @property
    def total(self) -> str:
        """The sum of each visible label times its weight, s."""
        return self.state(TOTAL, decayed=True)

    @property
    def mean(self) -> str:
        return self.once(ratio(self.state(TOTAL), self.state(WEIGHT)))

    @property
    def variance(self) -> str:
        """Of the population. Equal labels give exactly 0, as formulas with 0/0 in them need."""
        variance = ratio(self.state(SCATTER), self.state(WEIGHT))
        noise = f"1e-27 * {self.mean} * {self.mean}"
        return self.once(f"CASE WHEN {variance} < {noise} THEN 0 ELSE {variance} END")

    @property
    def sample_variance(self) -> str:
        """Weights count as repeats. Null while they add up to less than 2."""
        n = self.weight
        return self.once(f"CASE WHEN {n} > 2 - 1e-9 THEN {self.variance} * {n} / ({n} - 1) END")

    @property
    def categories(self) -> str:
        """K: how many categories have a label."""
        return replace(self, scope=Scope(Level.ACROSS, self.scope.horizon)).state(CATEGORIES)

    @property
    def variance_of_means(self) -> str:
        """Of the population of categories, each counted once."""
        return replace(self, scope=Scope(Level.ACROSS, self.scope.horizon)).state(VARIANCE_OF_MEANS)


def ratio(numerator: str, denominator: str) -> str:
    """Null for a zero denominator."""
    return f"(({numerator}) / nullif({denominator}, 0))"


def number(value: float) -> str:
    """A double literal. Without an exponent, SQL would read a decimal."""
    text = repr(float(value))
    return f"({text})" if "e" in text else f"({text}e0)"
