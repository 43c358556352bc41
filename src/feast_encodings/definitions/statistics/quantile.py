from pydantic import Field

from feast_encodings.definitions.evidence import Evidence, number
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.statistics.base import Blend, OrderStatistic
from feast_encodings.definitions.target import Target


class Quantile(OrderStatistic):
    """The exact quantile `q` of the category's labels, with linear interpolation.

    It is drawn towards the overall one as (n own + m overall) / (n + m), where m is `smoothing`.
    """

    q: float = Field(ge=0, le=1, kw_only=False, description="Pass a level from 0 to 1")
    smoothing: float = Field(default=0, ge=0, kw_only=False)

    def refusal(self, target: Target) -> str | None:
        if target.weight:
            return "a weighted quantile has no one exact definition. Drop it, or drop weight"
        return super().refusal(target)

    def formula(self, seen: Evidence) -> Blend:
        quantile = Measure(f"{{quantile}}({{label}}, {number(self.q)}){{over}}")
        n, m = seen.weight, number(self.smoothing)
        return Blend(
            own=f"{seen.state(quantile)} * ({n} / ({n} + {m}))",
            share=f"{m} / ({n} + {m})",
            fallback=seen.overall.state(quantile),
            when=seen.at_least(self.min_count),
        )


class Median(Quantile):
    """Quantile(0.5)."""

    q: float = Field(default=0.5, ge=0.5, le=0.5, repr=False, kw_only=True)
