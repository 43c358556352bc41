"""How much fresher training's labels were than those of the versions that were live."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from feast_encodings.analysis.study import Study
from feast_encodings.common.arrays import Ints, to_numpy
from feast_encodings.definitions import Expanding
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.model import written
from feast_encodings.labels.labels import EVENT
from feast_encodings.lifecycle.replay import NONE_LIVE, Replay
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plan.passes import ticks_of

#: Each version is read, so only the latest spans are compared.
_SPANS, _ROWS = 200, 20_000
_SECOND = 10**9


@dataclass(frozen=True)
class Skew:
    #: Of the rows, those that saw a label in training which the live version lacked.
    share: float
    detail: str


def skew(view: LiveView, study: Study) -> Skew | None:
    """Over the source's own rows from the times at which a version of these features was live."""
    scheme, replay = study.encoding.scheme, Replay(view)
    assert isinstance(scheme, Expanding)
    times = to_numpy(study.labels.table[EVENT])
    spans, cutoffs = replay.spans_at(times), {}
    for number in np.unique(spans[spans != NONE_LIVE])[-_SPANS:]:
        version = view.archive.find(replay.spans[number].version or "")
        if version and version.definition.features == study.encoding.features:
            cutoffs[number] = nanoseconds(version.cutoff)
    rows = np.flatnonzero(np.isin(spans, list(cutoffs)))
    if not len(rows := rows[:: len(rows) // _ROWS + 1]):
        return None
    times, spans = times[rows], spans[rows]
    served = np.array([cutoffs[number] for number in spans])
    dated = np.sort(study.labels.times)
    trained = ticks_of(times, scheme) * scheme.step
    is_fresher = np.searchsorted(dated, trained) > np.searchsorted(dated, served)
    detail = f"{is_fresher.mean():.1%} of {len(rows):,} rows saw fresher labels than serving had"
    if not is_fresher.any():
        return Skew(0, detail)
    rows, spans = rows[is_fresher], spans[is_fresher]
    gaps = study.encoded(study.rows(rows))
    for number in np.unique(spans):
        for name, values in replay.values(int(number), study.rows(rows[spans == number])).items():
            if name in gaps:
                gaps[name][spans == number] -= values
    if sizes := {name: np.abs(np.nan_to_num(each)) for name, each in gaps.items()}:
        worst = max(sizes, key=lambda name: sizes[name].mean())
        detail += f", and their '{worst}' was off by {sizes[worst].mean():.3g} on average"
        detail += f" and {sizes[worst].max():.3g} at most"
    ages = times - nanoseconds(scheme.lag) - served
    return Skew(
        float(is_fresher.mean()), f"{detail}. To mend that, use {_remedy(scheme, served, ages)}"
    )


def _remedy(scheme: Expanding, cutoffs: Ints, ages: Ints) -> str:
    """`ages` says how old each row's served cutoff was."""
    gaps, every, step = np.diff(np.unique(cutoffs)), "", scheme.step
    usual = int(np.median(gaps.astype(float))) if len(gaps) else int(ages.max())
    if usual > 1.5 * step:
        period = _rounded(usual, up=False)
        every, step = f"every={written(period)}", nanoseconds(period)
    # A row is at most `every` past its cutoff. The rest of the age is the wait for a materialize.
    wait = int(np.quantile(ages, 0.995, method="higher")) - step + 1
    if wait <= nanoseconds(scheme.latency) and not every:  # a few rows, as in one outage
        wait = int(ages.max()) - step + 1
    latency = f"latency={written(_rounded(wait, up=True))}" if wait > 0 else ""
    return " and ".join(filter(None, [every, latency]))


def _rounded(span: int, *, up: bool) -> timedelta:
    """To whole hours, minutes or seconds, whichever it is long enough for."""
    unit = _SECOND * next((n for n in (3_600, 60) if span >= (2 if up else 0.95) * n * _SECOND), 1)
    count = -(-span // unit) if up else max(round(span / unit), 1)
    return timedelta(seconds=count * unit // _SECOND)
