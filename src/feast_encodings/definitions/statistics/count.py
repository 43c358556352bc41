from feast_encodings.definitions.evidence import Evidence, ratio
from feast_encodings.definitions.statistics.base import Decayable


class Count(Decayable):
    """n: how many labels of the category are visible, or the sum of their weights or trials."""

    reads_labels = False
    inherits = False

    def formula(self, seen: Evidence) -> str:
        return seen.weight


class Frequency(Count):
    """n / N: the category's share of the visible labels."""

    def formula(self, seen: Evidence) -> str:
        return f"coalesce({ratio(seen.weight, seen.overall.weight)}, 0)"
