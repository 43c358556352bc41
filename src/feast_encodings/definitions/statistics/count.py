from typing import TYPE_CHECKING, Unpack

from feast_encodings.definitions.evidence import Evidence, ratio
from feast_encodings.definitions.statistics.base import Decayable, HorizonOptions


class Count(Decayable):
    """n: how many labels of the category are visible, or the sum of their weights or trials.

    Args:
        half_life: A label's weight halves with each such age, as in "7d".
        window: Older labels do not count.
        memory: A label's weight halves with each so many later labels of its category.

    >>> Count(window="1h")
    Count(window=timedelta(hours=1))
    """

    reads_labels = False
    inherits = False

    if TYPE_CHECKING:

        def __init__(self, **horizon: Unpack[HorizonOptions]) -> None: ...

    def formula(self, seen: Evidence) -> str:
        return seen.weight


class Frequency(Count):
    """n / N: the category's share of the visible labels.

    Args:
        half_life: A label's weight halves with each such age, as in "7d".
        window: Older labels do not count.
        memory: A label's weight halves with each so many later labels of its category.

    >>> Frequency(half_life="7d")
    Frequency(half_life=timedelta(days=7))
    """

    if TYPE_CHECKING:

        def __init__(self, **horizon: Unpack[HorizonOptions]) -> None: ...

    def formula(self, seen: Evidence) -> str:
        return f"coalesce({ratio(seen.weight, seen.overall.weight)}, 0)"
