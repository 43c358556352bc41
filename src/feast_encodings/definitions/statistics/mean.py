from typing import TYPE_CHECKING, Annotated, Literal, Unpack

from pydantic import Field, field_validator

from feast_encodings.definitions.evidence import Evidence, number, ratio
from feast_encodings.definitions.model import Model
from feast_encodings.definitions.statistics.base import (
    NEEDS_SINGLE_LABELS,
    Blend,
    Estimate,
    HorizonOptions,
)
from feast_encodings.definitions.target import Target

_RULES = ("auto", "variance_ratio", "james_stein")


class Sigmoid(Model):
    """Trust a category's own mean by 1 / (1 + exp(-(n - midpoint) / width)).

    Args:
        midpoint: The number of labels at which it is trusted by half.
        width: How slowly that trust grows.

    >>> Mean(Sigmoid(50))
    Mean(smoothing=Sigmoid(midpoint=50.0))
    """

    midpoint: float = Field(default=20, kw_only=False)
    width: float = Field(default=10, gt=0, kw_only=False)


class Mean(Estimate):
    """The category's mean label, drawn towards the prior p. By default (s + m p) / (n + m).

    Args:
        smoothing: m; or a Sigmoid, "auto", "variance_ratio" or "james_stein".
        prior: A fixed p. By default it is the mean of all visible labels, undecayed.
        unseen_offset: Added to p for a category with no visible label.
        min_count: With fewer labels, a category gets the overall value.
        half_life: A label's weight halves with each such age, as in "7d".
        window: Older labels do not count.
        memory: A label's weight halves with each so many later labels of its category.

    >>> Mean(5, half_life="3h")
    Mean(half_life=timedelta(hours=3), smoothing=5.0)
    """

    smoothing: (
        Annotated[float, Field(ge=0)] | Literal["auto", "variance_ratio", "james_stein"] | Sigmoid
    ) = Field(default=20, kw_only=False)
    prior: float | None = None
    unseen_offset: float = 0

    if TYPE_CHECKING:

        def __init__(
            self,
            smoothing: float | Literal["auto", "variance_ratio", "james_stein"] | Sigmoid = 20,
            *,
            prior: float | None = None,
            unseen_offset: float = 0,
            min_count: int = 0,
            **horizon: Unpack[HorizonOptions],
        ) -> None: ...

    @field_validator("smoothing", mode="before")
    @classmethod
    def _is_a_rule(cls, rule: object) -> object:
        if (
            rule not in _RULES
            if isinstance(rule, str)
            else isinstance(rule, int | float) and rule < 0
        ):
            raise ValueError(
                f"{rule!r} is no rule. Pass a number from 0, a Sigmoid, or one of {_RULES}"
            )
        return rule

    def refusal(self, target: Target) -> str | None:
        return NEEDS_SINGLE_LABELS if target.trials and self.smoothing in _RULES else None

    def formula(self, seen: Evidence) -> Blend:
        own, share = self._shares(seen)
        is_additive = isinstance(self.smoothing, int | float) and self.smoothing > 0
        offset = f"CASE WHEN {seen.at_least(1)} THEN 0 ELSE {number(self.unseen_offset)} END"
        return Blend(
            own=own,
            share=share,
            fallback=seen.history.mean if self.prior is None else number(self.prior),
            when=seen.at_least(self.min_count),
            offset=offset if self.unseen_offset else "0",
            is_seamless=is_additive and self.min_count <= 1 and not self.unseen_offset,
        )

    def _shares(self, seen: Evidence) -> tuple[str, str]:
        """What the category's labels add to the value, and the prior's share."""
        if self.smoothing == 0:
            return seen.mean, "0"
        if isinstance(self.smoothing, int | float):
            m = number(self.smoothing)
            return f"{seen.total} / ({seen.weight} + {m})", f"({m} / ({seen.weight} + {m}))"
        trust, doubt = map(seen.once, self._odds(seen))
        both = f"({trust} + {doubt})"
        own = f"{seen.mean} * coalesce({ratio(trust, both)}, 0)"
        return own, f"coalesce({ratio(doubt, both)}, 1)"

    def _odds(self, seen: Evidence) -> tuple[str, str]:
        """How the category's mean and the prior weigh against each other. 0 to 0 is the prior."""
        n, overall = seen.weight, seen.overall
        match self.smoothing:
            case "auto":
                return f"({n} * {overall.variance})", seen.variance
            case "variance_ratio":
                between = (
                    f"CASE WHEN {overall.variance} > 0 THEN {seen.variance_of_means} ELSE 0 END"
                )
                return f"({n} * {between})", overall.variance
            case "james_stein":
                own, k = f"coalesce({seen.sample_variance}, 0)", seen.categories
                shrink = ratio(
                    f"{own} * ({k} - 3)", f"({own} + {overall.sample_variance}) * ({k} - 1)"
                )
                shrink = seen.once(f"greatest(coalesce({shrink}, 0), 0)")
                return f"(1 - {shrink})", shrink
        curve = self.smoothing
        assert isinstance(curve, Sigmoid)
        return "1", f"exp(least(({number(curve.midpoint)} - {n}) / {number(curve.width)}, 700))"
