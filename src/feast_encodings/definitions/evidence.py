"""What a statistic can ask about the labels that a row may see.

Each answer is an SQL expression. Asking is what makes the engine compute the state behind it,
so a statistic states its formula and nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta


@dataclass(frozen=True)
class Measure:
    """One number of state: an SQL aggregate, with `{over}` after each aggregate call.

    `of_labels` reads the columns `label`, `weight` and `total` (weight x label). `of_cells` merges
    the results, `{cell}`, of groups of labels; without it the engine does not group them first.
    """

    of_labels: str
    of_cells: str | None = None


ROWS = Measure("count(label){over}", "sum({cell}){over}")
WEIGHT = Measure("sum(weight){over}", "sum({cell}){over}")
TOTAL = Measure("sum(total){over}", "sum({cell}){over}")


@dataclass(frozen=True)
class Horizon:
    """How far back labels count, measured from the reader's cutoff."""

    half_life: timedelta | None = None
    window: timedelta | None = None


ALL_HISTORY = Horizon()


@dataclass(frozen=True)
class Scope:
    """The labels that a measure is taken over."""

    overall: bool = False
    horizon: Horizon = ALL_HISTORY


@dataclass(frozen=True)
class Evidence:
    """The visible labels of the reader's category, or with `overall`, of every category."""

    resolve: Callable[[Scope, Measure, bool], str]
    scope: Scope

    def state(self, measure: Measure, *, decayed: bool = False) -> str:
        """A measure; null without labels. Weights have an arbitrary scale unless `decayed`."""
        return self.resolve(self.scope, measure, decayed)

    @property
    def overall(self) -> "Evidence":
        return replace(self, scope=replace(self.scope, overall=True))

    @property
    def history(self) -> "Evidence":
        """Every category, with no decay and no window: where priors and fallbacks come from."""
        return self.overall.within(ALL_HISTORY)

    def within(self, horizon: Horizon) -> "Evidence":
        return replace(self, scope=replace(self.scope, horizon=horizon))

    @property
    def rows(self) -> str:
        """How many labels there are, whatever they weigh."""
        undecayed = self.within(Horizon(window=self.scope.horizon.window))
        return f"coalesce({undecayed.state(ROWS)}, 0)"

    @property
    def weight(self) -> str:
        return f"coalesce({self.state(WEIGHT, decayed=True)}, 0)"

    @property
    def total(self) -> str:
        return f"coalesce({self.state(TOTAL, decayed=True)}, 0)"

    @property
    def mean(self) -> str:
        return ratio(self.state(TOTAL), self.state(WEIGHT))


def ratio(numerator: str, denominator: str) -> str:
    """Null for a zero denominator, where engines would disagree."""
    return f"(({numerator}) / nullif({denominator}, 0))"


def number(value: float) -> str:
    """A double literal. Without an exponent, SQL would read a decimal."""
    text = repr(float(value))
    return f"({text})" if "e" in text else f"({text}e0)"
