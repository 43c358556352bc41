"""Choosing smoothing and half-life for each key, by held-out loss."""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from feast_encodings.analysis.study import Study
from feast_encodings.definitions import Expanding, Key, Mean
from feast_encodings.versions.record import Part

SMOOTHINGS = (0.5, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 1000, 3000)
#: Every label goes into the state; the loss is taken on this many.
ROWS_SCORED = 200_000


class Point(Part):
    smoothing: float
    half_life: timedelta | None
    loss: float


class KeyTuning(Part):
    key: str
    best: Point
    curve: list[Point]
    #: For the view's `keys`.
    definition: str


class Tuning(Part):
    #: How the squared error was held out.
    method: str
    keys: list[KeyTuning]

    @property
    def definition(self) -> str:
        return "keys=[\n" + "".join(f"    {key.definition},\n" for key in self.keys) + "]"


def tune(
    study: Study, smoothings: Sequence[float] | None, half_lives: Sequence[timedelta | None] | None
) -> Tuning:
    """Every smoothing of a half-life is finished from the same state."""
    scheme, rows = study.held_out, study.sample(ROWS_SCORED)
    is_timed = isinstance(scheme, Expanding)
    half_lives = half_lives or (_half_lives(study) if is_timed else [None])
    curves: dict[str, list[Point]] = {key.prefix: [] for key in study.encoding.keys}
    for half_life in half_lives if is_timed else [None]:
        grid = {str(m): Mean(m, half_life=half_life) for m in smoothings or SMOOTHINGS}
        together = len(curves) * len(study.encoding.target.classes or [0]) <= 8  # bounds the memory
        for key in [None] if together else study.encoding.keys:
            for (prefix, name), loss in study.with_(grid, key, scheme).losses(rows).items():
                curves[prefix].append(Point(smoothing=float(name), half_life=half_life, loss=loss))
    keys = []
    for key in study.encoding.keys:
        best = min(curves[key.prefix], key=lambda point: point.loss)
        keys.append(
            KeyTuning(
                key=key.prefix,
                best=best,
                curve=curves[key.prefix],
                definition=_definition(study, key, best),
            )
        )
    return Tuning(method="forward in time" if is_timed else "out of fold", keys=keys)


def _half_lives(study: Study) -> list[timedelta | None]:
    """None, and powers of four in hours from about one step to about half the history."""
    step = getattr(study.encoding.scheme, "every", None) or timedelta(0)
    hours = float(np.ptp(study.labels.times)) / 3.6e12
    shortest = max(step / timedelta(hours=1), hours / 10_000, 1 / 16)
    powers = range(
        math.floor(math.log(shortest, 4)), math.floor(math.log(max(hours / 2, shortest), 4)) + 1
    )
    return [None, *(timedelta(hours=4.0**power) for power in powers)]


def _definition(study: Study, key: Key, best: Point) -> str:
    """The key with its first mean tuned, or with one added."""
    statistics = dict(study.encoding.statistics_of(key))
    name = next((name for name, each in statistics.items() if isinstance(each, Mean)), "tuned")
    statistics[name] = Mean(best.smoothing, half_life=best.half_life)
    return key.model_copy(update={"statistics": statistics}).summary
