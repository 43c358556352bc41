"""The best smoothing and horizon for each key, as a definition to paste."""

from collections.abc import Mapping

from feast_encodings.analysis.search import Curve, Point
from feast_encodings.analysis.study import Study
from feast_encodings.definitions import Expanding, Key, Mean
from feast_encodings.versions.record import Part


class KeyTuning(Part):
    key: str
    best: Point
    curve: list[Point]
    #: The options whose best value is the least or greatest tried, so a better may lie beyond.
    at_edge: list[str]
    #: For the view's `keys`.
    definition: str


class Tuning(Part):
    rows_field = "keys"

    #: How the squared error was held out.
    method: str
    keys: list[KeyTuning]

    @property
    def definition(self) -> str:
        return "keys=[\n" + "".join(f"    {key.definition},\n" for key in self.keys) + "]"


def tune(study: Study, curves: Mapping[str, Curve]) -> Tuning:
    keys = [
        KeyTuning(
            key=key.prefix,
            best=(curve := curves[key.prefix]).best,
            curve=curve.points,
            at_edge=_at_edge(curve),
            definition=_tuned(study, key, curve.best).summary,
        )
        for key in study.encoding.keys
    ]
    is_timed = isinstance(study.held_out, Expanding)
    return Tuning(method="forward in time" if is_timed else "out of fold", keys=keys)


def _at_edge(curve: Curve) -> list[str]:
    found = []
    for option in ("smoothing", "half_life", "memory"):
        best, tried = getattr(curve.best, option), {getattr(p, option) for p in curve.points}
        values = tried - {None}
        # No decay lies beyond the longest one, and no smoothing is less than 0.
        if (
            best
            and len(values) > 1
            and (best == min(values) or (best == max(values) and None not in tried))
        ):
            found.append(option)
    return found


def _tuned(study: Study, key: Key, best: Point) -> Key:
    """A name says what its horizon is. So a mean keeps its horizon, and another is a new mean."""
    statistics = dict(study.encoding.statistics_of(key))
    for name, each in statistics.items():
        if isinstance(each, Mean) and each.horizon == best.mean.horizon:
            return key.with_(statistics=statistics | {name: each.with_(smoothing=best.smoothing)})
    return key.with_(statistics=statistics | {"tuned": best.mean})
