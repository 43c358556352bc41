from pydantic import Field

from feast_encodings.definitions.evidence import Evidence, number
from feast_encodings.definitions.statistics.base import Decayable


class Mean(Decayable):
    """The category's mean label, drawn towards the prior p: (s + m p) / (n + m).

    m is `smoothing`. p is `prior`, or else the mean of all visible labels, undecayed.
    A category with fewer than `min_count` visible labels gets p.

    >>> from datetime import timedelta
    >>> Mean(smoothing=10, half_life=timedelta(days=7)).horizon.half_life.days
    7
    """

    smoothing: float = Field(default=20, ge=0, kw_only=False)
    prior: float | None = None
    min_count: int = Field(default=0, ge=0)

    def formula(self, seen: Evidence) -> str:
        prior = seen.history.mean if self.prior is None else number(self.prior)
        m = number(self.smoothing)
        value = f"({seen.total} + {m} * {prior}) / ({seen.weight} + {m})"
        enough = f"{seen.mean} IS NOT NULL"
        if self.min_count:
            enough += f" AND {seen.rows} >= {self.min_count}"
        return f"CASE WHEN {enough} THEN {value if self.smoothing else seen.mean} ELSE {prior} END"
