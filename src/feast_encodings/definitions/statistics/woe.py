from pydantic import Field

from feast_encodings.definitions.evidence import Evidence, number, ratio
from feast_encodings.definitions.statistics.base import Blend, Estimate


class WoE(Estimate):
    """Weight of evidence: ln of the category's share of positives over its share of negatives.

    `regularization` is added to each count. Above 0 leans positive, and an unseen category gets 0.
    Each version reports the information value of its WoE features.
    """

    needs_binary_labels = True

    regularization: float = Field(default=1, gt=0, kw_only=False)

    def formula(self, seen: Evidence) -> Blend:
        r, overall = number(self.regularization), seen.overall
        positives = f"({seen.total} + {r}) / ({overall.total} + 2 * {r})"
        negatives = f"({_negatives(seen)} + {r}) / ({_negatives(overall)} + 2 * {r})"
        return Blend(f"ln(({positives}) / ({negatives}))", "0", seen.at_least(self.min_count))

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
