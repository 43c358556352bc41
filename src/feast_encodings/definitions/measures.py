"""The state that statistics are made of."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shortcut:
    """A measure of all labels but one, as `of_rest` of that `{label}` and of `{all}`, the
    aggregate `of_all`. It must be exact, or the label would leave a trace."""

    of_all: str
    of_rest: str


@dataclass(frozen=True)
class Measure:
    """One number of state: an SQL aggregate, with `{over}` after each aggregate call.

    `of_labels` reads `{label}`, `weight`, and `{total}`, their product. `of_cells` merges groups of
    labels: `{cell}` is a group's own result, and `{0}`, `{1}`... are its results for `inputs`.
    Without `of_cells`, the engine does not group labels first. `shortcut` speeds up leave-one-out.
    A measure that is a plain sum is several times faster if it names its `summand`.
    """

    of_labels: str
    of_cells: str | None = None
    inputs: tuple["Measure", ...] = ()
    #: Not in the repr, which names stored summaries.
    shortcut: Shortcut | None = field(default=None, repr=False)
    summand: str | None = field(default=None, repr=False)
    #: If it is a quantile: of what, and at which level. Revised labels need that.
    quantile: tuple[str, float] | None = field(default=None, repr=False)
    #: Whether it is the least or the greatest label, so that taking out any other changes nothing.
    is_extreme: bool = field(default=False, repr=False)

    def of_class(self, index: int | None) -> "Measure":
        """With the label filled in: as it is, or whether it is the class with this index."""
        label = "label" if index is None else f"CAST(label = {index} AS DOUBLE)"
        total = "total" if index is None else f"(weight * {label})"

        def filled(sql: str) -> str:
            return sql.replace("{label}", label).replace("{total}", total)

        return Measure(
            filled(self.of_labels),
            self.of_cells,
            tuple(measure.of_class(index) for measure in self.inputs),
            self.shortcut and Shortcut(filled(self.shortcut.of_all), filled(self.shortcut.of_rest)),
            self.summand and filled(self.summand),
            self.quantile and (filled(self.quantile[0]), self.quantile[1]),
            self.is_extreme,
        )


def _scatter(weight: str, total: str, mean: str) -> str:
    # The sum of weight x (mean - overall mean)^2, from covariances because engines compute those
    # without forming large squares.
    overall = f"sum({total}){{over}} / sum({weight}){{over}}"
    return (
        f"count({weight}){{over}} * (covar_pop({total}, {mean}){{over}}"
        f" - {overall} * covar_pop({weight}, {mean}){{over}})"
    )


ROWS = Measure(
    "count(weight){over}",
    "sum({cell}){over}",
    shortcut=Shortcut("count(weight)", "{all} - CAST(weight IS NOT NULL AS INTEGER)"),
    summand="CAST(weight IS NOT NULL AS TINYINT)",
)
WEIGHT = Measure("sum(weight){over}", "sum({cell}){over}", summand="weight")
TOTAL = Measure("sum({total}){over}", "sum({cell}){over}", summand="{total}")
SCATTER = Measure(
    _scatter("weight", "{total}", "{label}"),
    "sum({cell}){over} + " + _scatter("{0}", "{1}", "{1} / {0}"),
    inputs=(WEIGHT, TOTAL),
)

# Of Level.ACROSS: an aggregate of the means that `inputs` give.
CATEGORIES = Measure("count", inputs=(WEIGHT, TOTAL))
VARIANCE_OF_MEANS = Measure("var_pop", inputs=(WEIGHT, TOTAL))
