"""What each encoding should be, by brute force: plain loops that share no code with the engine.

A source is a list of dicts. Times are whole minutes, and so are all durations but half-lives.
"""

import hashlib
import math
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction

import numpy as np

MASK = 2**64 - 1
UNIT = timedelta(minutes=1)


@dataclass
class Label:
    row: dict
    time: int
    value: object
    weight: float = 1
    until: float = math.inf

    def counts_at(self, cutoff):
        return self.time < cutoff <= self.until


def kind_of(definition):
    return type(definition).__name__


def minutes(duration):
    return duration // UNIT


def time_of(row, target):
    """None while it is not known."""
    time = row["at"] + minutes(target.delay or timedelta(0))
    if not target.known_at:
        return time
    return None if row[target.known_at] is None else max(time, row[target.known_at])


def labels_of(rows, target):
    if not target.event_id:
        return unrevised(rows, target)
    labels = {(x.row[target.event_id], x.time): x for x in unrevised(rows, target)}
    for (event, time), label in labels.items():
        times = (time_of(row, target) for row in rows if row[target.event_id] == event)
        label.until = min((t for t in times if t is not None and t > time), default=math.inf)
    return list(labels.values())


def unrevised(rows, target):
    labels = []
    for row in rows:
        value = row[target.column] if target.column else 0
        time = time_of(row, target)
        known = value is not None and time is not None
        if known and target.positive is not None:
            value = value == target.positive
        if target.matures_after is not None:
            maturity = row["at"] + minutes(target.matures_after)
            value, time, known = value if known and time <= maturity else 0, maturity, True
        if known and target.trials:
            labels.append(
                Label(row, time, Fraction(value) / row[target.trials], row[target.trials])
            )
        elif known:
            labels.append(Label(row, time, value, row[target.weight] if target.weight else 1))
    return labels


def cutoff_of(time, scheme, *, serving=True):
    time -= minutes(scheme.lag + scheme.latency * (not serving))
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
    if kind_of(scheme) == "LeaveOneOut":
        return row[scheme.row_id]
    if scheme.fold_column:
        return row[scheme.fold_column]
    return hash_of(row[scheme.group or scheme.row_id], scheme.seed) % scheme.folds


def place_of(row, scheme, permutation):
    if scheme.order_by:
        return row[scheme.order_by]
    return hash_of(hash_of(row[scheme.row_id], scheme.seed), permutation)


def visible_to(reader, labels, scheme):
    """The labels that a row sees, in each of the passes that are averaged."""
    if kind_of(scheme) == "Expanding":
        return [[x for x in labels if x.counts_at(cutoff_of(reader["at"], scheme, serving=False))]]
    own = next((x.row for x in labels if x.row[scheme.row_id] == reader[scheme.row_id]), None)
    if own is None:
        return [labels]
    if kind_of(scheme) == "Ordered":
        return [
            [x for x in labels if place_of(x.row, scheme, n) < place_of(own, scheme, n)]
            for n in range(scheme.permutations)
        ]
    return [[x for x in labels if fold_of(x.row, scheme) != fold_of(own, scheme)]]


class Sample:
    """Weighted values, in exact arithmetic."""

    def __init__(self, pairs):
        self.pairs = [(Fraction(value), Fraction(weight)) for value, weight in pairs if weight]
        self.values = [float(value) for value, _ in self.pairs]
        self.n = sum(weight for _, weight in self.pairs)
        self.s = sum(value * weight for value, weight in self.pairs)
        self.mean = self.s / self.n if self.pairs else None

    def variance(self, ddof=0):
        if not self.pairs or (ddof and self.n < 2 - 1e-9):
            return None
        return sum(w * (value - self.mean) ** 2 for value, w in self.pairs) / (self.n - ddof)


def trust_in(own, overall, groups, rule):
    if rule == "james_stein":
        v, k = own.variance(1) or 0, len(groups)
        if not v or k == 1:
            return 1
        return 1 - min(max(v / (v + overall.variance(1)) * Fraction(k - 3, k - 1), 0), 1)
    if kind_of(rule) == "Sigmoid":
        return 1 / (1 + math.exp(-(own.n - rule.midpoint) / rule.width))
    if rule == "auto":
        signal, noise = own.n * overall.variance(), own.variance()
    elif rule == "variance_ratio":
        signal = own.n * Sample((group.mean, 1) for group in groups).variance()
        noise = overall.variance()
    else:
        signal, noise = own.n, rule
    return signal / (signal + noise) if signal + noise else 0


def step_of(label, scheme):
    return label.time // minutes(scheme.every) if scheme.every else label.time


def category_of(row, key):
    def part(column):
        edges, value = (key.bins or {}).get(column), row[column]
        return value if edges is None or value is None else sum(value >= edge for edge in edges)

    return tuple(map(part, key.columns))


def value_of(statistic, key, reader, visible, cutoff, value, scheme, is_leaf=True):
    def halvings(label):
        found = 0
        if statistic.half_life:
            found += (cutoff - label.time) / (statistic.half_life / UNIT)
        if statistic.memory:
            later = (x for x in visible if step_of(x, scheme) > step_of(label, scheme))
            own = (x.weight for x in later if category(x.row) == category(label.row))
            found += sum(own) / statistic.memory
        return found

    def sample(labels):
        return Sample((value(x), x.weight * 2 ** -halvings(x)) for x in labels)

    def category(row):
        return category_of(row, key)

    recent = [
        x
        for x in visible
        if x.weight and (not statistic.window or x.time >= cutoff - minutes(statistic.window))
    ]
    own, overall = sample(x for x in recent if category(x.row) == category(reader)), sample(recent)
    kind = kind_of(statistic)
    if kind in ("Count", "Frequency"):
        return own.n / (overall.n or 1) if kind == "Frequency" else own.n

    def plain(of):
        if kind == "Std":
            return None if of.variance(1) is None else math.sqrt(of.variance(1))
        if not of.values:
            return None
        level = {"Min": 0, "Max": 1}.get(kind)
        return np.quantile(of.values, statistic.q if level is None else level)

    if key.parent:
        fallback = value_of(statistic, key.parent, reader, visible, cutoff, value, scheme, False)
    elif kind == "Mean":
        fallback = statistic.prior
        if fallback is None:
            fallback = Sample((value(x), x.weight) for x in visible).mean
    else:
        fallback = 0 if kind == "WoE" else plain(overall)

    if not own.values and kind == "Mean" and is_leaf and fallback is not None:
        return fallback + statistic.unseen_offset
    if len(own.values) < max(statistic.min_count, 1):
        return fallback
    if kind == "Mean":
        categories = {category(x.row) for x in recent}
        groups = [sample(x for x in recent if category(x.row) == c) for c in categories]
        trust = trust_in(own, overall, groups, statistic.smoothing)
        return trust * own.mean + (1 - trust) * fallback
    if kind == "WoE":
        r = statistic.regularization
        negatives = (own.n - own.s + r) / (overall.n - overall.s + 2 * r)
        return math.log((own.s + r) / (overall.s + 2 * r) / negatives)
    m = getattr(statistic, "smoothing", 0)
    if m:
        return (own.n * plain(own) + m * fallback) / (own.n + m)
    return fallback if plain(own) is None else plain(own)


def features_of(encoding):
    for key in encoding.keys:
        for name, statistic in encoding.statistics.items():
            stem = f"{key.name or '_'.join(key.columns)}_{name}"
            if not encoding.target.classes:
                yield stem, key, statistic, lambda x: x.value
            elif kind_of(statistic) in ("Count", "Frequency"):
                yield stem, key, statistic, lambda x: 0
            else:
                for each in encoding.target.classes:
                    yield f"{stem}_{each}", key, statistic, lambda x, each=each: x.value == each


def encode(encoding, rows, readers, version_cutoff=None, *, online=False):
    """Each feature's value for each reader; None where it is null."""
    labels, scheme = labels_of(rows, encoding.target), encoding.scheme
    final = [x for x in labels if x.counts_at(10**9 if version_cutoff is None else version_cutoff)]
    result = {}
    for reader in readers:
        cutoff, passes = version_cutoff, [final]
        if not online and kind_of(scheme) == "Expanding":
            cutoff = cutoff_of(reader["at"], scheme, serving=False)
            cutoff = cutoff if version_cutoff is None else min(cutoff, version_cutoff)
            passes = [[x for x in labels if x.counts_at(cutoff)]]
        elif not online:
            passes = visible_to(reader, final, scheme)
        for name, key, statistic, value in features_of(encoding):
            values = [
                value_of(statistic, key, reader, seen, cutoff, value, scheme) for seen in passes
            ]
            values = [float(each) for each in values if each is not None]
            result.setdefault(name, []).append(np.mean(values) if values else None)
    return result
