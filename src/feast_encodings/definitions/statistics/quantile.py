from typing import TYPE_CHECKING, Unpack

from pydantic import Field

from feast_encodings.definitions.evidence import Evidence, number
from feast_encodings.definitions.measures import Measure, Shortcut
from feast_encodings.definitions.statistics.base import Blend, HorizonOptions, OrderStatistic
from feast_encodings.definitions.target import Target


class Quantile(OrderStatistic):
    """An exact quantile of the category's labels, with linear interpolation.

    Args:
        q: The level, from 0 to 1.
        smoothing: m, which draws it towards the overall one as (n own + m overall) / (n + m).
        min_count: With fewer labels, a category gets the overall value.
        window: Older labels do not count, as in "30d".
        half_life, memory: Refused, as an order has no weights.

    >>> Quantile(0.9, smoothing=10)
    Quantile(q=0.9, smoothing=10.0)
    """

    is_mergeable = False

    q: float = Field(ge=0, le=1, kw_only=False, description="Pass a level from 0 to 1")
    smoothing: float = Field(default=0, ge=0, kw_only=False)

    if TYPE_CHECKING:

        def __init__(
            self,
            q: float,
            smoothing: float = 0,
            *,
            min_count: int = 0,
            **horizon: Unpack[HorizonOptions],
        ) -> None: ...

    def refusal(self, target: Target) -> str | None:
        if target.weight:
            return "a weighted quantile has no one exact definition. Drop it, or drop weight"
        return super().refusal(target)

    def formula(self, seen: Evidence) -> Blend:
        q = number(self.q)
        quantile = Measure(
            f"quantile_cont({{label}}, {q}){{over}}",
            shortcut=_shortcut(q),
            quantile=("{label}", self.q),
        )
        n, m = seen.weight, number(self.smoothing)
        return Blend(
            own=f"{seen.state(quantile)} * ({n} / ({n} + {m}))",
            share=f"{m} / ({n} + {m})",
            fallback=seen.overall.state(quantile),
            when=seen.at_least(self.min_count),
        )


class Median(Quantile):
    """The Quantile whose q is 0.5.

    Args:
        smoothing: m, which draws it towards the overall one as (n own + m overall) / (n + m).
        min_count: With fewer labels, a category gets the overall value.
        window: Older labels do not count, as in "30d".
        half_life, memory: Refused, as an order has no weights.

    >>> Median(10)
    Median(smoothing=10.0)
    """

    q: float = Field(default=0.5, ge=0.5, le=0.5, repr=False, kw_only=True)

    if TYPE_CHECKING:

        def __init__(
            self, smoothing: float = 0, *, min_count: int = 0, **horizon: Unpack[HorizonOptions]
        ) -> None: ...


def _shortcut(q: str) -> Shortcut:
    """Whichever label is left out, the quantile lies between two of the same three."""
    place = f"{q} * (count(*) - 2)"
    a, b, c = (
        f"list_sort(list({{label}}))[CAST(floor({place}) AS BIGINT) + {n}]" for n in (1, 2, 3)
    )
    low = "CASE WHEN {label} <= {all}.a THEN {all}.b ELSE {all}.a END"
    high = "CASE WHEN {label} <= {all}.b THEN {all}.c ELSE {all}.b END"
    return Shortcut(
        f"struct_pack(a := {a}, b := {b}, c := {c}, n := count(*), part := ({place}) % 1)",
        f"""CASE WHEN {{all}}.n = 1 THEN NULL WHEN {{all}}.part = 0 THEN {low}
                 ELSE {low} + {{all}}.part * ({high} - {low}) END""",
    )
