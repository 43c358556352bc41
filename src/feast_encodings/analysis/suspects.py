"""Keys that tell a label too well to have been known before it, and keys that need bins."""

import numpy as np
import pyarrow as pa

from feast_encodings.analysis.search import ROWS_SCORED
from feast_encodings.analysis.study import Study
from feast_encodings.common.arrays import Floats, Ints, coded, to_numpy
from feast_encodings.definitions import Key, Mean

#: Of a yes-or-no label's variance, a sound key seldom explains more than this.
EXPLAINED = 0.5
#: A key that is nearly this sure of this share of an outcome's rows gives that outcome away.
SURE, COVERED = 0.98, 0.25
#: Sound keys can explain most of a number, but their categories overlap.
IN_ORDER = 0.98
_ENOUGH_ROWS = 30


def leaks(study: Study) -> dict[str, str]:
    """By key, the evidence against it. All of it is from labels that the key had not seen."""
    study, rows = study.with_({"mean": Mean(1)}, scheme=study.held_out), study.sample(ROWS_SCORED)
    values = study.encoded(study.rows(rows))
    found: dict[str, str] = {}
    for feature in study.encoding.features:
        known = ~np.isnan(values[feature.name]) & (study.weights[rows] > 0)
        predicted, own = values[feature.name][known], rows[known]
        outcomes = study.outcomes(own, feature.variant)
        if len(own) < _ENOUGH_ROWS or not np.ptp(outcomes):
            continue
        if ((outcomes == 0) | (outcomes == 1)).all():
            evidence = _gives_away(predicted, outcomes)
        else:
            evidence = _sorts(predicted, outcomes, study.labels.coded(feature.key.grouping)[1][own])
        found |= {feature.key.prefix: evidence} if evidence else {}
    return found


def _gives_away(predicted: Floats, outcomes: Floats) -> str | None:
    if (explained := 1 - np.mean((predicted - outcomes) ** 2) / outcomes.var()) > EXPLAINED:
        return f"explains {explained:.0%} of the variance of labels that it has not seen"
    if outcomes.mean() > 0.5:
        predicted, outcomes = 1 - predicted, 1 - outcomes
    sure = outcomes[predicted >= SURE]
    if sure.sum() >= max(COVERED * outcomes.sum(), _ENOUGH_ROWS) and sure.mean() >= SURE:
        return f"is all but certain of {sure.sum() / outcomes.sum():.0%} of the rarer outcome"
    return None


def _sorts(predicted: Floats, outcomes: Floats, codes: Ints) -> str | None:
    other = np.random.default_rng(0).permutation(len(codes))
    apart = (codes != codes[other]) & (outcomes != outcomes[other])
    agree = ((predicted > predicted[other]) == (outcomes > outcomes[other]))[apart]
    if len(agree) >= _ENOUGH_ROWS and agree.mean() > IN_ORDER:
        return f"puts {agree.mean():.1%} of pairs of labels that it has not seen in the right order"
    return None


def continuous(study: Study, key: Key) -> list[str]:
    """The key's columns whose numbers are fractional and nearly all distinct."""
    found = []
    for name in key.grouping:
        values, codes = coded(study.labels.table[name].take(study.sample(1_000)))
        if pa.types.is_floating(values.type) and name not in study.encoding.bins:
            numbers = to_numpy(values)[codes]
            numbers = numbers[np.isfinite(numbers)]
            if len(np.unique(numbers)) > max(len(numbers) / 2, 20) and (numbers % 1).any():
                found.append(name)
    return found


def binned(study: Study, key: Key, columns: list[str], count: int = 8) -> Key:
    """With about `count` bins of equal size for these columns, at round edges."""
    bins = dict(key.bins or {})
    for name in columns:
        values, codes = coded(study.labels.table[name].take(study.sample(ROWS_SCORED)))
        numbers = to_numpy(values.cast(pa.float64(), safe=False))[codes]
        edges = np.quantile(numbers[np.isfinite(numbers)], np.arange(1, count) / count)
        digits = 1 - int(np.floor(np.log10(np.median(np.diff(edges)) or np.ptp(edges) or 1)))
        bins[name] = tuple(sorted({round(float(edge), digits) for edge in edges}))
    return key.with_(bins=bins or None)


def advice(study: Study, key: Key) -> str | None:
    if not (columns := continuous(study, key)):
        return None
    return (
        f"nearly every number in '{columns[0]}' is a category of its own. Group them with bins, as "
        f"in {binned(study, key.with_(statistics=None), columns, 4).summary}"
    )
