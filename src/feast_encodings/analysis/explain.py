"""Why a category has its value."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import pandas as pd

from feast_encodings.common.arrays import Floats
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.evidence import Evidence, Horizon
from feast_encodings.definitions.features import Feature, Term, terms_of
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.definitions.statistics.base import Blend, Statistic
from feast_encodings.errors import RequestError, VersionError
from feast_encodings.keys.binning import wanted_by
from feast_encodings.keys.categories import spelled
from feast_encodings.lifecycle.recipe import cutoff_at
from feast_encodings.lifecycle.training import Training
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plan.assembly import assemble, compose
from feast_encodings.plan.encoder import Encoder
from feast_encodings.versions.record import Part

_QUANTITIES = ("count", "sum", "raw_mean", "labels", "prior", "shrinkage", "applies")


class Reasons(Part):
    feature: str
    value: float | None
    count: float
    sum: float
    raw_mean: float | None
    #: What the value is drawn towards: under a hierarchy, the parent's value.
    prior: float | None
    #: The prior's share of the value.
    shrinkage: float | None
    parent: str | None
    #: Why the value is the fallback alone, if it is.
    fallback: str | None


class Explanation(Part):
    rows_field = "features"

    #: None if the current source answered.
    version: str | None
    cutoff: datetime
    features: list[Reasons]


class _Probe(Statistic):
    """One of the quantities inside another statistic's formula."""

    of: Statistic
    quantity: str

    @property
    def horizon(self) -> Horizon:
        return self.of.horizon

    def formula(self, seen: Evidence) -> str:
        found = {
            "count": seen.weight,
            "sum": seen.total,
            "raw_mean": seen.mean,
            "labels": seen.rows,
        }
        if isinstance(blend := self.of.formula(seen), Blend):
            found["prior"], found["applies"] = blend.fallback, f"CAST({blend.when} AS INTEGER)"
            found["shrinkage"] = f"CASE WHEN {blend.when} THEN {blend.share} ELSE 1 END"
        return found.get(self.quantity, "NULL")


def explain(
    view: LiveView | PinnedView,
    keys: Mapping[str, Any],
    at: datetime | None,
    version_id: str | None,
) -> Explanation:
    training, cutoff = _answering(view, at, version_id)
    encoding = training.encoding
    columns = {name: encoding.column_for(name) for name in encoding.key_columns}
    given = {name: keys[column] for name, column in columns.items() if column in keys}
    features = [feature for feature in encoding.features if set(feature.columns) <= given.keys()]
    if not features or keys.keys() - set(columns.values()):
        known = ", ".join(dict.fromkeys(columns.values()))
        raise RequestError(f"give a value for each column of a key, out of: {known}.")
    if (labels := training.read(view.settings.rows_in_memory(encoding))) is None:
        raise RequestError("the labels do not fit in memory. Raise `memory_limit`, or use export.")
    wanted = {
        c: wanted_by(encoding.bins, c, pd.Series([v], dtype=object), training.kinds[c])
        for c, v in given.items()
    }

    terms = terms_of(features)
    for feature in features:
        terms.setdefault(feature.key.grouping, []).extend(_probes(feature))
    encoder = Encoder.of(encoding, labels, view.settings.database(), training.vocabularies)
    found: dict[str, Floats] = {}
    for table in encoder.terms_at(terms, nanoseconds(cutoff)):
        found |= table.look_up(wanted, list(table.fallbacks))
    values = assemble(features, found, training.kinds, lambda columns: spelled(columns, wanted))
    numbers = {name: float(column[0]) for name, column in (found | values).items()}
    return Explanation(
        version=training.version_id,
        cutoff=cutoff,
        features=[_reasons(f, numbers, keys) for f in features],
    )


def _answering(
    view: LiveView | PinnedView, at: datetime | None, version_id: str | None
) -> tuple[Training, datetime]:
    """With a time, what a training row then would get; without, what is served."""
    if version_id or at is None:
        if (version := view.archive.get(version_id) if version_id else view.live()) is None:
            raise VersionError("no version is live. Name a version or a time, or materialize.")
        training = Training.of_version(version, view.archive, frozen=True)
    else:
        training = view.training()
    scheme, cutoffs = training.encoding.scheme, []
    if at and isinstance(scheme, Expanding):
        cutoffs.append(cutoff_at(scheme, at - scheme.latency))
    if training.version and training.frozen:
        cutoffs.append(training.version.cutoff)
    return training, min(cutoffs)


def _probes(feature: Feature) -> list[Term]:
    statistic = feature.statistic
    label_class = feature.variant if statistic.reads_labels else None
    return [
        Term(
            f"{feature.name}:{name}",
            feature.key.grouping,
            _Probe(of=statistic, quantity=name),
            label_class,
        )
        for name in _QUANTITIES
    ]


def _reasons(feature: Feature, numbers: Mapping[str, float], keys: Mapping[str, Any]) -> Reasons:
    own = {name: numbers[f"{feature.name}:{name}"] for name in _QUANTITIES}
    own["value"], parent = numbers[feature.name], None
    if len(feature.terms) > 1 and feature.key.parent:
        own["prior"] = compose([numbers[term.name] for term in feature.terms[:-2]])
        parent = ", ".join(f"{column}={keys[column]}" for column in feature.key.parent.columns)
    fallback = None
    if not own.pop("labels"):
        fallback = (
            "no visible label in the window"
            if feature.statistic.horizon.window
            else "unseen category"
        )
    if own.pop("applies") == 0:
        fallback = fallback or "too few labels"
    known: dict[str, Any] = {
        name: None if math.isnan(value) else value for name, value in own.items()
    }
    return Reasons(feature=feature.name, parent=parent, fallback=fallback, **known)
