"""What each encoding should be, by brute force: plain loops that share no code with the engine.

A source is a list of dicts. Times are whole minutes, and so are all durations.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta

MASK = 2**64 - 1


@dataclass
class Label:
    row: dict
    time: int
    value: float


def minutes(duration):
    return duration // timedelta(minutes=1)


def labels_of(rows, target):
    labels = []
    for row in rows:
        value, time = row[target.column], row["at"] + minutes(target.delay or timedelta(0))
        if value is None or (target.known_at and row[target.known_at] is None):
            continue
        if target.known_at:
            time = max(time, row[target.known_at])
        if target.positive is not None:
            value = value == target.positive
        labels.append(Label(row, time, float(value)))
    return labels


def cutoff_of(time, scheme):
    time -= minutes(scheme.lag)
    return time // minutes(scheme.every) * minutes(scheme.every) if scheme.every else time


def splitmix64(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK
    return x ^ (x >> 31)


def hash_of(value, seed):
    if isinstance(value, str):
        value = int.from_bytes(hashlib.md5(value.encode()).digest()[:8], "little")
    return splitmix64((int(value or 0) & MASK) ^ splitmix64(seed))


def fold_of(row, scheme):
    if scheme.fold_column:
        return row[scheme.fold_column]
    return hash_of(row[scheme.group or scheme.row_id], scheme.seed) % scheme.folds


def visible_in_training(labels, reader, scheme):
    """The labels that a row sees under a fitted scheme."""
    for own in labels:
        if own.row[scheme.row_id] == reader[scheme.row_id]:
            return [x for x in labels if fold_of(x.row, scheme) != fold_of(own.row, scheme)]
    return labels


def value_of(statistic, columns, reader, visible, cutoff):
    mine = [x for x in visible if all(x.row[c] == reader[c] for c in columns)]
    if statistic.window:
        mine = [x for x in mine if x.time >= cutoff - minutes(statistic.window)]
    weights = [
        2 ** (-(cutoff - x.time) / minutes(statistic.half_life)) if statistic.half_life else 1
        for x in mine
    ]
    if type(statistic).__name__ == "Count":
        return sum(weights)
    prior = statistic.prior
    if prior is None and visible:
        prior = sum(x.value for x in visible) / len(visible)
    if not mine or len(mine) < statistic.min_count:
        return prior
    total = sum(weight * x.value for weight, x in zip(weights, mine, strict=True))
    return (total + statistic.smoothing * prior) / (sum(weights) + statistic.smoothing)


def encode(encoding, rows, readers, version_cutoff=None, *, online=False):
    """Each feature's value for each reader; None where it is null."""
    labels, scheme = labels_of(rows, encoding.target), encoding.scheme
    if version_cutoff is not None:
        labels = [x for x in labels if x.time < version_cutoff]
    result = {}
    for reader in readers:
        cutoff, visible = version_cutoff, labels
        if not online and hasattr(scheme, "every"):
            cutoff = cutoff_of(reader["at"], scheme)
            cutoff = cutoff if version_cutoff is None else min(cutoff, version_cutoff)
            visible = [x for x in labels if x.time < cutoff]
        elif not online:
            visible = visible_in_training(labels, reader, scheme)
        for key in encoding.keys:
            for name, statistic in encoding.statistics.items():
                value = value_of(statistic, key.columns, reader, visible, cutoff)
                result.setdefault(f"{'_'.join(key.columns)}_{name}", []).append(value)
    return result
