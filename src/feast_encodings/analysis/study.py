"""A view's labels in memory, to be encoded under any definition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.definitions.clock import LAST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.keys import Key
from feast_encodings.definitions.schemes import Expanding, KFold, Scheme
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.errors import RequestError
from feast_encodings.keys.binning import kind_by, values_by
from feast_encodings.keys.matching import stored_form, stored_key
from feast_encodings.labels.labels import EVENT, LABEL, WEIGHT, Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plan.encoder import Encoder
from feast_encodings.plan.final import Final
from feast_encodings.plan.rows import TableRows


@dataclass(frozen=True)
class Study:
    encoding: Encoding
    labels: Labels
    database: Database
    progress: Progress = silent

    @classmethod
    def of(cls, view: LiveView, inputs: Sequence[str] = ()) -> "Study":
        """`inputs` are other columns of the source to keep."""
        encoding = view.encoding
        most = view.settings.rows_in_memory(encoding)
        studied = [*inputs, *(bins.column for bins in encoding.bins.values())]
        if (labels := replace(view.recipe, studied=studied).read(most)) is None:
            raise RequestError(
                f"this works in memory, on up to {most:,} rows. Raise `memory_limit`, or study a "
                "view of a sample of the source."
            )
        labels = resolved(labels)
        if not isinstance(encoding.scheme, Expanding):
            labels = labels.before(LAST_INSTANT)
        if not len(labels):
            raise RequestError("the source has no label yet. Add some, or loosen where=.")
        return cls(encoding, labels, view.settings.database(), view.publisher.progress)

    def under(self, encoding: Encoding) -> "Study":
        """Its keys may be of any columns that were kept."""
        labels, bins = self.labels, encoding.bins
        for name in (name for name in encoding.category_columns if name not in labels.kinds):
            column = labels.table[encoding.column_for(name)]
            kind = kind_by(bins, name, column.type)
            store = stored_key if name in encoding.key_columns else stored_form
            labels = labels.with_key(name, kind, store(values_by(bins, name, column, kind), kind))
        return replace(self, encoding=encoding, labels=labels)

    def with_(
        self,
        statistics: Mapping[str, Statistic],
        keys: Sequence[Key] | None = None,
        scheme: Scheme | None = None,
    ) -> "Study":
        changes = {
            "keys": tuple(key.with_(statistics=None) for key in keys or self.encoding.keys),
            "statistics": dict(statistics),
            "scheme": scheme or self.encoding.scheme,
        }
        return self.under(self.encoding.model_copy(update=changes))

    @property
    def held_out(self) -> Scheme:
        """A scheme that is fair to judge by: forward in time, or out of fold."""
        match scheme := self.encoding.scheme:
            case Expanding():
                return scheme
            case KFold():
                return scheme.with_(noise=0)
        return KFold(scheme.row_id)

    def check_target(self) -> None:
        if self.encoding.target.column is None:
            raise RequestError("this judges keys by a label, and the view has none. Pass a target.")

    def sample(self, most: int) -> Ints:
        """Some labels to score, which are never ones that were replaced later."""
        rows = np.flatnonzero(self.labels.count_at(LAST_INSTANT))
        if len(rows) <= most:
            return rows
        return np.sort(np.random.default_rng(0).choice(rows, most, replace=False, shuffle=False))

    def rows(self, rows: Ints) -> TableRows:
        return TableRows(self.labels.table.take(rows), EVENT)

    def encoded(self, rows: TableRows) -> dict[str, Floats]:
        """As in training. Codes use no label, and are left out."""
        features = [f for f in self.encoding.features if not isinstance(f.statistic, Code)]
        return Encoder.of(self.encoding, self.labels, self.database).encode(rows, features)

    def final(self) -> Final:
        """What a version of all the labels would hold."""
        final = Encoder.of(self.encoding, self.labels, self.database).fit(LAST_INSTANT).final
        assert final
        return final

    def served(
        self,
        rows: TableRows,
        cutoff: int = LAST_INSTANT,
        earlier: Mapping[tuple[str, ...], pa.Table] | None = None,
    ) -> dict[str, Floats]:
        """As online, by a version built now."""
        fitted = Encoder.of(self.encoding, self.labels, self.database, earlier).fit(cutoff)
        return fitted.served(rows, self.encoding.features)

    @cached_property
    def weights(self) -> Floats:
        weighted = self.encoding.target.is_weighted
        return to_numpy(self.labels.table[WEIGHT]) if weighted else np.ones(len(self.labels))

    def outcomes(self, rows: Ints, label_class: int | None = None) -> Floats:
        """What a mean predicts for these rows."""
        labels: Floats = to_numpy(self.labels.table[LABEL])[rows].astype(float)
        if self.encoding.target.classes:
            return np.asarray(labels == (label_class or 0), float)
        trials = self.weights[rows]
        return labels / np.where(trials > 0, trials, 1) if self.encoding.target.trials else labels

    @cached_property
    def is_binary(self) -> bool:
        target, outcomes = self.encoding.target, self.outcomes(np.arange(len(self.labels)))
        if target.trials:
            return bool(((outcomes >= 0) & (outcomes <= 1)).all())
        return (
            bool(target.column)
            and not target.classes
            and bool(((outcomes == 0) | (outcomes == 1)).all())
        )

    def losses(self, rows: Ints) -> dict[tuple[str, str], float]:
        """The mean squared error of each key's prefix and statistic, summed over any classes."""
        values, weights = self.encoded(self.rows(rows)), self.weights[rows]
        names = {id(statistic): name for name, statistic in self.encoding.statistics.items()}
        outcomes = {v: self.outcomes(rows, v) for v in {f.variant for f in self.encoding.features}}
        known = ~np.isnan(next(iter(values.values())))  # the same rows lack a prior everywhere
        if not weights[known].sum():
            raise RequestError(
                "no row can see another's label, so there is nothing to score. Add labels."
            )
        weights = np.where(known, weights, 0) / weights[known].sum()
        losses: dict[tuple[str, str], float] = {}
        for feature in self.encoding.features:
            errors = values[feature.name] - outcomes[feature.variant]
            errors[~known] = 0
            name = feature.key.prefix, names[id(feature.statistic)]
            losses[name] = losses.get(name, 0) + float(np.einsum("i,i,i", errors, errors, weights))
        return losses
