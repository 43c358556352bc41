"""Looking for leaks and skew in a user's own data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.analysis import suspects
from feast_encodings.analysis.search import ROWS_SCORED
from feast_encodings.analysis.skew import skew
from feast_encodings.analysis.study import Study
from feast_encodings.common.arrays import Floats, Ints, Mask, decoded, to_numpy
from feast_encodings.definitions import Expanding, Mean
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.errors import VersionError
from feast_encodings.kernel.visibility import OtherFolds
from feast_encodings.labels.labels import LABEL
from feast_encodings.labels.revisions import resolved
from feast_encodings.lifecycle import upkeep
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plan.passes import Pass, ticks_of
from feast_encodings.plan.rows import TableRows
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.reader import Reader
from feast_encodings.versions.record import Part

#: Within a category of n rows, K folds give about -sqrt((K - 1) / (n - 1)); leave-one-out, -1.
READ_BACK_BELOW, READ_BACK_ROWS = -0.8, 20
#: The share of rows that may see fresher labels than serving had, as after one outage.
FRESHER_ABOVE = 0.01


class Check(Part):
    name: str
    result: Literal["ok", "finding", "skipped", "info"]
    detail: str


class Overstatement(Part):
    """How well one key's mean alone scores, with and without each row's own label in it."""

    key: str
    metric: Literal["AUC", "R2"]
    naive: float
    held_out: float


class Audit(Part):
    rows_field = "checks"
    main_fields = ("ok", "findings")

    checks: list[Check]
    overstatements: list[Overstatement]

    @property
    def findings(self) -> list[Check]:
        return [check for check in self.checks if check.result == "finding"]

    @property
    def ok(self) -> bool:
        return not self.findings


def audit(view: LiveView, study: Study, samples: int) -> Audit:
    checks, overstatements = [_online(view), _freshness(view), _as_served(view, study)], []
    if study.encoding.target.column:
        overstatements = list(_overstatements(study))
        worst = max(overstatements, key=lambda each: each.naive - each.held_out)
        naive = f"'{worst.key}' alone would score {worst.metric} {worst.naive:.3f}"
        naive += f", not {worst.held_out:.3f}"
        checks = [_flips(study, samples), _read_back(study), _leaking_keys(study), *checks]
        checks.append(Check(name="in-sample encoding", result="info", detail=naive))
    advice = filter(None, (suspects.advice(study, key) for key in study.encoding.keys))
    checks += [Check(name="numbers as keys", result="info", detail=each) for each in advice]
    return Audit(checks=checks, overstatements=overstatements)


def _verdict(name: str, problem: str | None, otherwise: str) -> Check:
    return Check(name=name, result="finding" if problem else "ok", detail=problem or otherwise)


def _flips(study: Study, samples: int) -> Check:
    """Each trial encodes everything again, so a large source is sampled first."""
    stride = len(study.labels) // ROWS_SCORED + 1
    study = replace(study, labels=study.labels.take(np.arange(0, len(study.labels), stride)))
    table, target = study.labels.table, study.encoding.target
    labels = to_numpy(table[LABEL]).astype(float)
    flipped = (
        (labels + 1) % len(target.classes)
        if target.classes
        else (study.weights if target.trials else 1) - labels
    )
    rows = study.sample(samples)
    before, changed, moved = study.encoded(study.rows(rows)), 0, set()
    for trial, row in enumerate(rows):
        study.progress("Flipping labels", trial, len(rows))
        hidden = _must_be_hidden(study, int(row))
        changed += int(hidden.sum())
        other = table.set_column(
            table.column_names.index(LABEL), LABEL, [np.where(hidden, flipped, labels)]
        )
        after = replace(study, labels=replace(study.labels, table=other)).encoded(
            study.rows(rows[trial : trial + 1])
        )
        moved |= {
            n for n in after if not np.array_equal(after[n][0], before[n][trial], equal_nan=True)
        }
    return _verdict(
        "label flips",
        f"labels that a row must not see moved its {', '.join(sorted(moved)[:5])}"
        if moved
        else None,
        f"{len(rows)} rows kept every bit when {changed:,} own and hidden labels were flipped",
    )


def _must_be_hidden(study: Study, row: int) -> Mask:
    labels, scheme = study.labels, study.encoding.scheme
    hidden = np.ones(len(labels), bool)
    if isinstance(scheme, Expanding):
        cutoff = int(ticks_of(study.rows(np.array([row])).times(), scheme)[0]) * scheme.step
        hidden = ~labels.count_at(cutoff)
    else:
        for seen, places in (p.placed(labels, study.database) for p in Pass.all_of(study.encoding)):
            hidden &= (
                places == places[row] if isinstance(seen, OtherFolds) else places >= places[row]
            )
    hidden[row] = True
    return hidden


def _online(view: LiveView) -> Check:
    name = "online equals offline"
    if (live := view.live()) is None:
        return Check(name=name, result="skipped", detail="no version is live")
    study = Study(live.definition, resolved(view.archive.labels(live)), view.settings.database())
    rows = _as_requested(study, study.sample(2_000))
    reader = Reader(view.name, view.publisher.table, BucketCache(0), refresh=0)
    names = [feature.name for feature in live.definition.features]
    try:
        answer = reader.read(names, lambda column: decoded(rows[column]).to_pylist())
    except VersionError as error:
        return _verdict(name, str(error), "")
    origin, cutoff = f"{live.id}'s labels", live.cutoff
    if answer.cutoff > answer.pointer.cutoff:  # a follower's
        study = Study.of(replace(view, encoding=live.definition))
        origin, cutoff = "the source", answer.cutoff
    expected = study.served(TableRows(rows), nanoseconds(cutoff), view.archive.vocabularies(live))
    wrong = [
        n
        for n, v in expected.items()
        if not np.allclose(np.array(answer.values[n], float), v, 1e-9, 1e-9, equal_nan=True)
    ]
    problem = f"the online store, at {answer.pointer.version}, differs in {', '.join(wrong[:5])}"
    return _verdict(
        name,
        problem if wrong else None,
        f"{len(rows):,} rows match values computed anew from {origin}",
    )


def _as_requested(study: Study, rows: Ints) -> pa.Table:
    """A version keeps a number's bins alone. The highest of their lower edges is in them all."""
    table, encoding = study.labels.table.take(rows), study.encoding
    columns: dict[str, pa.Array] = {}
    for name in sorted(encoding.key_columns, key=lambda name: name in encoding.bins):
        column, values = encoding.column_for(name), decoded(table[name])
        if column not in columns:
            columns[column] = values
        elif column not in encoding.key_columns:
            columns[column] = pc.max_element_wise(columns[column], values)
    return pa.table(columns)


def _read_back(study: Study) -> Check:
    name, rows = "label read-back", np.arange(len(study.labels))
    values = study.encoded(TableRows(study.labels.table))
    correlations: dict[str, float] = {}
    for feature in (f for f in study.encoding.features if f.statistic.reads_labels):
        codes = study.labels.coded(feature.key.grouping)[1]
        found = _within(codes, values[feature.name], study.outcomes(rows, feature.variant))
        correlations |= {} if found is None else {feature.name: found}
    if not correlations:
        return Check(
            name=name, result="skipped", detail=f"no category has {READ_BACK_ROWS} varied labels"
        )
    worst = min(correlations, key=correlations.__getitem__)
    seen = f"within a category, '{worst}' has a correlation of {correlations[worst]:.2f}"
    seen += " with the row's own label"
    leaks = correlations[worst] < READ_BACK_BELOW
    return _verdict(
        name,
        f"{seen}, so a tree can recover it. Use KFold with few folds" if leaks else None,
        f"at worst, {seen}",
    )


def _within(codes: Ints, values: Floats, outcomes: Floats) -> float | None:
    """The mean correlation inside the large categories, weighted by their rows."""
    known = ~np.isnan(values)
    codes, counts = codes[known], np.bincount(codes[known])
    x, y = (
        v[known] - (np.bincount(codes, v[known]) / np.maximum(counts, 1))[codes]
        for v in (values, outcomes)
    )
    spread = np.sqrt(np.bincount(codes, x * x) * np.bincount(codes, y * y))
    large = (counts >= READ_BACK_ROWS) & (spread > 0)
    if not large.any():
        return None
    return float(
        np.average(np.bincount(codes, x * y)[large] / spread[large], weights=counts[large])
    )


def _leaking_keys(study: Study) -> Check:
    found = "; ".join(f"'{key}' {evidence}" for key, evidence in suspects.leaks(study).items())
    problem = found and f"{found}. Check that it is not set after the outcome"
    return _verdict("keys that leak", problem, "no key tells a held-out label too well")


def _freshness(view: LiveView) -> Check:
    if view.live() is None or (status := upkeep.status(view)).every is None:
        return Check(
            name="freshness", result="skipped", detail="no live version follows a schedule"
        )
    age = f"{status.live} has labels before {status.cutoff}"
    problem = f"{age}, but training assumes a materialize every {status.every}"
    is_behind = status.expired if status.is_followed else status.stale
    return _verdict("freshness", problem if is_behind else None, age)


def _as_served(view: LiveView, study: Study) -> Check:
    name, scheme = "training equals replay", study.encoding.scheme
    if not isinstance(scheme, Expanding):
        return Check(name=name, result="skipped", detail=f"{scheme.type} ignores time")
    if view.live() and upkeep.status(view).is_followed:
        return Check(name=name, result="skipped", detail="a follower serves more than the versions")
    if found := skew(view, study):
        return _verdict(name, found.detail if found.share > FRESHER_ABOVE else None, found.detail)
    detail = "no row of the source is from a time at which a version was live"
    if scheme.every:
        return Check(name=name, result="skipped", detail=detail)
    detail += ". With every=None training sees each label at once, which no materialize can serve"
    return Check(name=name, result="info", detail=detail)


def _overstatements(study: Study) -> Iterator[Overstatement]:
    study, rows = study.with_({"mean": Mean()}, scheme=study.held_out), study.sample(ROWS_SCORED)
    naive, fair = study.served(study.rows(rows)), study.encoded(study.rows(rows))
    ranked = study.is_binary and not study.encoding.target.is_weighted
    for feature in (feature for feature in study.encoding.features if not feature.variant):
        known, outcomes = ~np.isnan(fair[feature.name]), study.outcomes(rows)
        weights = study.weights[rows][known]
        scores = [
            _score(v[feature.name][known], outcomes[known], weights, ranked) for v in (naive, fair)
        ]
        yield Overstatement(
            key=feature.key.prefix,
            metric="AUC" if ranked else "R2",
            naive=scores[0],
            held_out=scores[1],
        )


def _score(values: Floats, outcomes: Floats, weights: Floats, ranked: bool) -> float:
    if not weights.sum() or not np.ptp(outcomes):
        return 0.5 if ranked else 0.0
    if not ranked:
        spread = weights @ (outcomes - np.average(outcomes, weights=weights)) ** 2
        return float(1 - weights @ (values - outcomes) ** 2 / spread)
    positives = outcomes.sum()
    above = pd.Series(values).rank().to_numpy() @ outcomes - positives * (positives + 1) / 2
    return float(above / (positives * (len(outcomes) - positives)))
