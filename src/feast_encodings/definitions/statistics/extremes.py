from typing import TYPE_CHECKING, Unpack

from feast_encodings.definitions.evidence import Evidence
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.statistics.base import Blend, HorizonOptions, OrderStatistic

LEAST = Measure("min({label}){over}", "min({cell}){over}", is_extreme=True)
GREATEST = Measure("max({label}){over}", "max({cell}){over}", is_extreme=True)


class Min(OrderStatistic):
    """The category's least label; the overall one for an unseen category.

    Args:
        min_count: With fewer labels, a category gets the overall value.
        window: Older labels do not count, as in "30d".
        half_life, memory: Refused, as an order has no weights.

    >>> Min(min_count=3)
    Min(min_count=3)
    """

    if TYPE_CHECKING:

        def __init__(self, *, min_count: int = 0, **horizon: Unpack[HorizonOptions]) -> None: ...

    def formula(self, seen: Evidence) -> Blend:
        return Blend(seen.state(LEAST), seen.overall.state(LEAST), seen.at_least(self.min_count))


class Max(OrderStatistic):
    """The category's greatest label; the overall one for an unseen category.

    Args:
        min_count: With fewer labels, a category gets the overall value.
        window: Older labels do not count, as in "30d".
        half_life, memory: Refused, as an order has no weights.

    >>> Max(min_count=3)
    Max(min_count=3)
    """

    if TYPE_CHECKING:

        def __init__(self, *, min_count: int = 0, **horizon: Unpack[HorizonOptions]) -> None: ...

    def formula(self, seen: Evidence) -> Blend:
        when = seen.at_least(self.min_count)
        return Blend(seen.state(GREATEST), seen.overall.state(GREATEST), when)
