from feast_encodings.definitions.evidence import Evidence
from feast_encodings.definitions.statistics.base import NEEDS_SINGLE_LABELS, Blend, Estimate
from feast_encodings.definitions.target import Target


class Std(Estimate):
    """The sample standard deviation of the category's labels; the overall one below 2 labels."""

    def refusal(self, target: Target) -> str | None:
        return NEEDS_SINGLE_LABELS if target.trials else None

    def formula(self, seen: Evidence) -> Blend:
        return Blend(
            own=f"sqrt({seen.sample_variance})",
            fallback=f"sqrt({seen.overall.sample_variance})",
            when=f"{seen.at_least(self.min_count)} AND {seen.sample_variance} IS NOT NULL",
        )
