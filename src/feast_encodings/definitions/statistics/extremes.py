from feast_encodings.definitions.evidence import Evidence
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.statistics.base import Blend, OrderStatistic

LEAST = Measure("min({label}){over}", "min({cell}){over}")
GREATEST = Measure("max({label}){over}", "max({cell}){over}")


class Min(OrderStatistic):
    """The category's least label; the overall one for an unseen category."""

    def formula(self, seen: Evidence) -> Blend:
        return Blend(seen.state(LEAST), seen.overall.state(LEAST), seen.at_least(self.min_count))


class Max(OrderStatistic):
    """The category's greatest label; the overall one for an unseen category."""

    def formula(self, seen: Evidence) -> Blend:
        when = seen.at_least(self.min_count)
        return Blend(seen.state(GREATEST), seen.overall.state(GREATEST), when)
