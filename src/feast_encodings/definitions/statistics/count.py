from feast_encodings.definitions.evidence import Evidence
from feast_encodings.definitions.statistics.base import Decayable


class Count(Decayable):
    """How many labels of the category are visible: the sum of their weights."""

    def formula(self, seen: Evidence) -> str:
        return seen.weight
