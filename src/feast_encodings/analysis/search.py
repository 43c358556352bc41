"""How well each key's mean predicts labels that it has not seen, at each smoothing and horizon.

`tune`, `rank` and `suggest` all read this one search.
"""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from feast_encodings.analysis.study import Study
from feast_encodings.definitions import Expanding, Mean
from feast_encodings.definitions.evidence import ALL_HISTORY, Horizon
from feast_encodings.versions.record import Part

SMOOTHINGS = (0.5, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 1000, 3000)
FEW_SMOOTHINGS = (1, 5, 20, 100, 1000)
MEMORIES = (2, 20, 200)
#: Every label goes into the state; the loss is taken on this many.
ROWS_SCORED = 200_000
#: Past this many values at once, keys are searched one by one.
_VALUES_IN_MEMORY = 32_000_000


class Point(Part):
    smoothing: float
    half_life: timedelta | None
    memory: float | None
    loss: float

    @property
    def mean(self) -> Mean:
        return Mean(self.smoothing, half_life=self.half_life, memory=self.memory)

    @property
    def horizon(self) -> str:
        parts = [f"memory {self.memory:g}"] if self.memory else []
        if self.half_life:
            hours = self.half_life / timedelta(hours=1)
            parts.append(f"half-life {f'{hours:.3g} h' if hours < 72 else f'{hours / 24:.0f} d'}")
        return ", ".join(parts) or "all history"


class Curve(Part):
    points: list[Point]
    #: The loss of the prior alone.
    baseline: float
    #: How many the losses were taken on.
    rows: int

    @property
    def best(self) -> Point:
        return min(self.points, key=lambda point: point.loss)

    def gain(self, point: Point | None = None) -> float:
        """The share of the prior's loss that a point removes; by default, the best."""
        return 1 - (point or self.best).loss / self.baseline if self.baseline else 0

    @property
    def sure_gain(self) -> float:
        """The best gain, less about what the best of many points can gain by luck."""
        return self.gain() - 5 / self.rows


def search(
    study: Study,
    smoothings: Sequence[float],
    horizons: Sequence[Horizon],
    most_rows: int = ROWS_SCORED,
) -> dict[str, Curve]:
    """By key. The loss is the squared error, forward in time or out of fold."""
    study.check_target()
    scheme, rows, keys = study.held_out, study.sample(most_rows), study.encoding.keys
    size = len(keys) * len(study.encoding.target.classes or [0]) * len(smoothings) * len(rows)
    points: dict[str, list[Point]] = {key.prefix: [] for key in keys}
    losses: dict[tuple[str, str], float] = {}
    horizons = horizons if isinstance(scheme, Expanding) else [ALL_HISTORY]
    for number, horizon in enumerate(horizons):
        study.progress("Searching horizons", number, len(horizons))
        # Every smoothing of a horizon is finished from the same state.
        decay = {"half_life": horizon.half_life, "memory": horizon.memory}
        grid = {str(m): Mean(m, **decay) for m in smoothings}  # type: ignore[arg-type]
        grid |= {} if losses else {"prior": Mean(min_count=2**62)}
        for some in [keys] if size <= _VALUES_IN_MEMORY else [[key] for key in keys]:
            losses |= study.with_(grid, some, scheme).losses(rows)
        for key, found in points.items():
            found += [Point(smoothing=m, loss=losses[key, str(m)], **decay) for m in smoothings]  # type: ignore[arg-type]
    return {
        key: Curve(points=each, baseline=losses[key, "prior"], rows=len(rows))
        for key, each in points.items()
    }


def horizons_of(
    study: Study,
    half_lives: Sequence[timedelta | None] | None = None,
    memories: Sequence[float | None] | None = None,
) -> list[Horizon]:
    """Every pair of those given. With neither: all history, MEMORIES, and half-lives in powers of
    four hours from about one step to about half the history."""
    if half_lives or memories:
        return [Horizon(h, memory=m) for h in half_lives or [None] for m in memories or [None]]
    step = getattr(study.encoding.scheme, "every", None) or timedelta(0)
    hours = float(np.ptp(study.labels.times)) / 3.6e12
    shortest = max(step / timedelta(hours=1), hours / 10_000, 1 / 16)
    first, last = (math.floor(math.log(h, 4)) for h in (shortest, max(hours / 2, shortest)))
    decays = [Horizon(timedelta(hours=4.0**power)) for power in range(first, last + 1)]
    return [ALL_HISTORY, *(Horizon(memory=memory) for memory in MEMORIES), *decays]
