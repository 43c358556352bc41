"""How far a version is from another, or from new traffic."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, to_numpy
from feast_encodings.definitions.features import Part as TermPart
from feast_encodings.definitions.features import terms_of
from feast_encodings.errors import DriftError, RequestError
from feast_encodings.keys.binning import values_by
from feast_encodings.keys.categories import Categories
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.labels.outcomes import label_values, weights
from feast_encodings.plan.final import ValueTable, count_name
from feast_encodings.plan.rows import TableRows
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import Version
from feast_encodings.versions.record import Part

#: For PSI, categories with less of the traffic on both sides count as one.
POOLED_BELOW = 0.005
_LEAST_SHARE, _MOVERS = 1e-4, 10


class Mover(Part):
    category: str
    before: float | None
    after: float | None


class FeatureDrift(Part):
    feature: str
    #: Between versions, the mean absolute change; against data, the change of the mean.
    change: float
    #: The same, over the feature's mean absolute value.
    relative_change: float
    movers: list[Mover]


class KeyDrift(Part):
    key: str
    psi: float
    unseen_rate: float
    null_rate: tuple[float, float]
    #: By share of the traffic.
    movers: list[Mover]
    features: list[FeatureDrift]


class Drift(Part):
    rows_field = "keys"

    before: str
    after: str
    rows: tuple[int, int]
    #: The mean label, or the share of each class; empty where there is no label.
    priors: tuple[list[float | None], list[float | None]]
    keys: list[KeyDrift]

    def reasons(
        self, *, psi: float = math.inf, unseen: float = math.inf, change: float = math.inf
    ) -> list[str]:
        """What is past its threshold."""
        measured = []
        for key in self.keys:
            measured.append((f"the PSI of '{key.key}'", key.psi, psi))
            measured.append((f"the unseen rate of '{key.key}'", key.unseen_rate, unseen))
            measured += [
                (f"the relative change in '{f.feature}'", f.relative_change, change)
                for f in key.features
            ]
        return [
            f"{what} is {value:.3g}, over {most:g}"
            for what, value, most in measured
            if value > most
        ]


def diff(archive: Archive, before: Version, after: Version) -> Drift:
    """Weighted by the labels of `after`; if it has none, by those of `before`."""
    tables, keys = {table.columns: table for table in archive.values(after)}, []
    for old in (table for table in archive.values(before) if table.columns in tables):
        new = tables[old.columns]
        counts = to_numpy(new.table[count_name(new.columns)])
        traffic = new if counts.sum() else old
        shares, features = _shares(to_numpy(traffic.table[count_name(new.columns)])), []
        for name in (name for name in _target_terms(before, old) if name in new.fallbacks):
            was, now = (
                t.look_up(_wanted(traffic.table, old.columns, v.kinds), [name])[name]
                for t, v in ((old, before), (new, after))
            )
            changes = shares * np.abs(np.nan_to_num(now) - np.nan_to_num(was))
            movers = _movers(traffic.table.select(old.columns), changes, was, now)
            features.append(
                _feature(name, changes.sum(), float(shares @ np.abs(np.nan_to_num(was))), movers)
            )
        rows = Categories(old.table.select(old.columns)).find(
            _wanted(new.table, old.columns, before.kinds)
        )
        keys.append(_key(old, new.table.select(old.columns), counts, rows, features))
    return Drift(
        before=before.id,
        after=after.id,
        rows=(before.rows.used, after.rows.used),
        priors=(before.priors, after.priors),
        keys=keys,
    )


def against_data(archive: Archive, version: Version, data: pa.Table, name: str) -> Drift:
    rows, bins, keys = TableRows(data), version.definition.bins, []
    if not data.num_rows:
        raise RequestError(f"{name} has no rows. Pass some traffic.")
    for old in archive.values(version):
        given = {c: rows.column(version.definition.column_for(c), "a key") for c in old.columns}
        traffic = pa.table({c: values_by(bins, c, given[c], version.kinds[c]) for c in given})
        wanted = _wanted(traffic, old.columns, version.kinds)
        categories, codes = Categories.of(traffic)
        counts, places = (
            np.bincount(codes, minlength=len(categories)),
            np.full(len(categories), ABSENT),
        )
        places[codes] = Categories(old.table.select(old.columns)).find(wanted)
        shares, features = _shares(to_numpy(old.table[count_name(old.columns)])), []
        for term, now in old.look_up(wanted, _target_terms(version, old)).items():
            was = np.nan_to_num(to_numpy(old.table[term]))
            features.append(
                _feature(
                    term, abs(np.nan_to_num(now).mean() - shares @ was), shares @ np.abs(was), []
                )
            )
        keys.append(_key(old, categories.table, counts.astype(float), places, features))
    return Drift(
        before=version.id,
        after=name,
        rows=(version.rows.used, data.num_rows),
        priors=(version.priors, _priors(version, data)),
        keys=keys,
    )


def hold_back(archive: Archive, live: Version, candidate: Version, most: float) -> None:
    """Raise if the candidate has drifted further than `most` from the live version."""
    found = diff(archive, live, candidate)
    reasons = (
        ["it has no labels"]
        if live.rows.used and not candidate.rows.used and most < math.inf
        else []
    )
    if reasons := reasons + found.reasons(psi=most, unseen=most, change=most):
        raise DriftError(
            f"{candidate.id} was held back and {live.id} stays live, because "
            f"{'; '.join(reasons[:5])}. The prior went from {live.priors} to {candidate.priors}. "
            f"See `feast-encodings diff {archive.view} {live.id} {candidate.id}`; if it is right, "
            "promote it with --max-drift inf."
        )


def _target_terms(version: Version, table: ValueTable) -> list[str]:
    terms = terms_of(version.definition.features).get(table.columns, [])
    return [t.name for t in terms if t.statistic.reads_labels and t.part is not TermPart.SHARE]


def _wanted(
    table: pa.Table, columns: Sequence[str], kinds: Mapping[str, Kind]
) -> dict[str, Wanted]:
    return {column: Wanted.of(column, table[column], kinds[column]) for column in columns}


def _shares(counts: Floats) -> Floats:
    return counts / (counts.sum() or 1)


def _feature(name: str, change: float, size: float, movers: list[Mover]) -> FeatureDrift:
    relative = change / size if size else float(change > 0)
    return FeatureDrift(feature=name, change=change, relative_change=relative, movers=movers)


def _key(
    old: ValueTable, categories: pa.Table, counts: Floats, rows: Ints, features: list[FeatureDrift]
) -> KeyDrift:
    """`rows` says where each of the new `categories` is in the old table."""
    known, shares, unseen = old.table.select(old.columns), _shares(counts), rows == ABSENT
    old_shares = _shares(to_numpy(old.table[count_name(old.columns)]))
    before = np.append(old_shares, np.zeros(unseen.sum()))
    after = np.append(np.bincount(rows[~unseen], shares[~unseen], len(old_shares)), shares[unseen])
    own = np.maximum(before, after) >= POOLED_BELOW
    p, q = (
        np.maximum(np.append(each[own], each[~own].sum()), _LEAST_SHARE) for each in (before, after)
    )
    gaps = np.abs(after - before)
    movers = _movers(known, gaps[: len(known)], before, after)
    movers += _movers(
        categories.filter(unseen), gaps[len(known) :], before[len(known) :], after[len(known) :]
    )
    return KeyDrift(
        key=" x ".join(old.columns),
        psi=(q - p) @ np.log(q / p),
        unseen_rate=shares[unseen].sum(),
        null_rate=(_null_rate(known, old_shares), _null_rate(categories, shares)),
        movers=sorted(movers, key=lambda m: -abs((m.after or 0) - (m.before or 0)))[:_MOVERS],
        features=features,
    )


def _null_rate(categories: pa.Table, shares: Floats) -> float:
    nulls = [to_numpy(column.is_null(nan_is_null=True)) for column in categories.columns]
    return float(shares[np.any(nulls, axis=0)].sum())


def _movers(categories: pa.Table, sizes: Floats, before: Floats, after: Floats) -> list[Mover]:
    return [
        Mover(
            category=category_text(categories, row),
            before=_known(before[row]),
            after=_known(after[row]),
        )
        for row in np.argsort(-sizes)[:_MOVERS]
        if sizes[row] > 0
    ]


def category_text(categories: pa.Table, row: int) -> str:
    values = (column[int(row)].as_py() for column in categories.columns)
    return " x ".join("(null)" if value is None else str(value) for value in values)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _priors(version: Version, data: pa.Table) -> list[float | None]:
    target = version.definition.target
    if not target.column or target.columns.keys() - {target.known_at, *data.column_names}:
        return []
    labels = label_values(data, target)[0]
    weight, trials = (
        weights(data, c, "a weight") if c else np.ones(len(labels))
        for c in (target.weight, target.trials)
    )
    known = ~np.isnan(labels + weight + trials)
    outcomes = [labels == n for n in range(len(target.classes))] if target.classes else [labels]
    total = weight[known] @ trials[known]
    return [float(weight[known] @ each[known] / total) if total else None for each in outcomes]
