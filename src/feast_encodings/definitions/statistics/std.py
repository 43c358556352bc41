from typing import TYPE_CHECKING, Unpack

from feast_encodings.definitions.evidence import Evidence
from feast_encodings.definitions.statistics.base import (
    NEEDS_SINGLE_LABELS,
    Blend,
    Estimate,
    HorizonOptions,
)
from feast_encodings.definitions.target import Target


class Std(Estimate):
    """The sample standard deviation of the category's labels; the overall one below 2 labels.

    Args:
        min_count: With fewer labels, a category gets the overall value.
        half_life: A label's weight halves with each such age, as in "7d".
        window: Older labels do not count.
        memory: A label's weight halves with each so many later labels of its category.

    >>> Std(memory=50)
    Std(memory=50.0)
    """

    if TYPE_CHECKING:

        def __init__(self, *, min_count: int = 0, **horizon: Unpack[HorizonOptions]) -> None: ...

    def refusal(self, target: Target) -> str | None:
        return NEEDS_SINGLE_LABELS if target.trials else None

    def formula(self, seen: Evidence) -> Blend:
        return Blend(
            own=f"sqrt({seen.sample_variance})",
            fallback=f"sqrt({seen.overall.sample_variance})",
            when=f"{seen.at_least(self.min_count)} AND {seen.sample_variance} IS NOT NULL",
        )
