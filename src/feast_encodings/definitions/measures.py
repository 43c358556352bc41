"""The state that statistics are made of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    """One number of state: an SQL aggregate, with `{over}` after each aggregate call.

    `of_labels` reads `{label}`, `weight`, and `{total}`, their product. `of_cells` merges groups of
    labels: `{cell}` is a group's own result, and `{0}`, `{1}`... are its results for `inputs`.
    Without `of_cells`, the engine does not group labels first.
    """

    of_labels: str
    of_cells: str | None = None
    inputs: tuple["Measure", ...] = ()

    def of_class(self, index: int | None) -> "Measure":
        """With the label filled in: as it is, or whether it is the class with this index."""
        label = "label" if index is None else f"CAST(label = {index} AS DOUBLE)"
        total = "total" if index is None else f"(weight * {label})"
        sql = self.of_labels.replace("{label}", label).replace("{total}", total)
        return Measure(sql, self.of_cells, tuple(m.of_class(index) for m in self.inputs))


def _scatter(weight: str, total: str, mean: str) -> str:
    # The sum of weight x (mean - overall mean)^2, from covariances because engines compute those
    # without forming large squares.
    overall = f"sum({total}){{over}} / sum({weight}){{over}}"
    return (
        f"count({weight}){{over}} * (covar_pop({total}, {mean}){{over}}"
        f" - {overall} * covar_pop({weight}, {mean}){{over}})"
    )


ROWS = Measure("count(weight){over}", "sum({cell}){over}")
WEIGHT = Measure("sum(weight){over}", "sum({cell}){over}")
TOTAL = Measure("sum({total}){over}", "sum({cell}){over}")
SCATTER = Measure(
    _scatter("weight", "{total}", "{label}"),
    "sum({cell}){over} + " + _scatter("{0}", "{1}", "{1} / {0}"),
    inputs=(WEIGHT, TOTAL),
)

# Of Level.MEANS: an aggregate of the means that `inputs` give.
CATEGORIES = Measure("count", inputs=(WEIGHT, TOTAL))
VARIANCE_OF_MEANS = Measure("var_pop", inputs=(WEIGHT, TOTAL))
