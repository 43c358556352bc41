from typing import TYPE_CHECKING, Unpack

from pydantic import Field

from feast_encodings.definitions.evidence import Evidence, number, ratio
from feast_encodings.definitions.statistics.base import Blend, Estimate, HorizonOptions


class WoE(Estimate):
    """Weight of evidence: ln of the category's share of positives over its share of negatives.

    Above 0 leans positive, and an unseen category gets 0. Each version reports the information
    value of its WoE features.

    Args:
        regularization: Added to each count.
        min_count: With fewer labels, a category gets 0.
        half_life: A label's weight halves with each such age, as in "7d".
        window: Older labels do not count.
        memory: A label's weight halves with each so many later labels of its category.

    >>> WoE(0.5)
    WoE(regularization=0.5)
    """

    needs_binary_labels = True

    regularization: float = Field(default=1, gt=0, kw_only=False)

    def formula(self, seen: Evidence) -> Blend:
        r, overall = number(self.regularization), seen.overall
        positives = f"({seen.total} + {r}) / ({overall.total} + 2 * {r})"
        negatives = f"({_negatives(seen)} + {r}) / ({_negatives(overall)} + 2 * {r})"
        return Blend(f"ln(({positives}) / ({negatives}))", "0", seen.at_least(self.min_count))

    if TYPE_CHECKING:

        def __init__(
            self,
            regularization: float = 1,
            *,
            min_count: int = 0,
            **horizon: Unpack[HorizonOptions],
        ) -> None: ...

    @property
    def information(self) -> "WoE":
        """Summed over the categories, this statistic is the information value."""
        return _Information(**dict(self))


class _Information(WoE):
    def formula(self, seen: Evidence) -> Blend:
        woe, overall = super().formula(seen), seen.overall
        gap = f"{ratio(seen.total, overall.total)} - {ratio(_negatives(seen), _negatives(overall))}"
        return Blend(f"coalesce(({gap}) * {woe.own}, 0)", "0", woe.when)


def _negatives(seen: Evidence) -> str:
    return f"greatest({seen.weight} - {seen.total}, 0)"
