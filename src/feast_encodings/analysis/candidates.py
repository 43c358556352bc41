"""The definitions that `suggest` tries. Each step proposes changes to the best one so far."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import combinations, islice

import numpy as np
import pyarrow as pa

from feast_encodings.analysis import suspects
from feast_encodings.analysis.search import FEW_SMOOTHINGS, Curve, horizons_of, search
from feast_encodings.analysis.study import Study
from feast_encodings.common.arrays import Floats, Ints, coded
from feast_encodings.definitions import HORIZONS, Expanding, Key, KFold, Mean, Target
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import ALL_HISTORY
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.keys.kinds import NUMBERS, Kind
from feast_encodings.labels.labels import LABEL

#: What a change is called, and the definition with it.
Proposal = tuple[str, Encoding]
Statistics = Mapping[str, Statistic]

#: A column of numbers with more values than this may be better in bins.
_FEW_VALUES = 16
_CROSSES_SCREENED, _CROSSES_TRIED = 120, 4


@dataclass(frozen=True)
class Candidates:
    study: Study
    inputs: Sequence[str]
    row_id: str | None
    #: How many rows a search is scored on.
    rows: int

    def starts(self) -> Iterator[Proposal]:
        """Whole definitions, of the kinds that are best on different data."""
        given, keys = self.study.encoding, self._keys
        if self._expanding:
            timed = given.with_(keys=keys, scheme=self._expanding, statistics=HORIZONS)
            yield "Expanding with HORIZONS", timed
            if self._prior is not None:
                yield "the same with a fixed prior", _each_mean(timed, prior=self._prior)
        if self._folds:
            statistics = {"mean": Mean(5)}
            yield "KFold", given.with_(keys=keys, scheme=self._folds, statistics=statistics)

    def smoothings(self, best: Encoding) -> Iterator[Proposal]:
        def tuned(key: Key, statistics: Statistics) -> Statistics:
            points = self._curves[key.prefix].points if key.prefix in self._curves else []
            found = dict(statistics)
            for name, mean in statistics.items():
                own = [point for point in points if point.mean.horizon == mean.horizon]
                if own and isinstance(mean, Mean):
                    found[name] = mean.with_(smoothing=min(own, key=lambda p: p.loss).smoothing)
            return found

        yield "each key's best smoothing", _each_key(best, tuned)
        yield "smoothing 1", _each_mean(best, smoothing=1)

    def horizons(self, best: Encoding) -> Iterator[Proposal]:
        def with_half_life(key: Key, statistics: Statistics) -> Statistics:
            if key.prefix not in self._curves:
                return statistics
            points = self._curves[key.prefix].points
            point = min((p for p in points if p.half_life), key=lambda p: p.loss)
            return {**statistics, "decayed": point.mean.with_(prior=_prior_of(statistics))}

        if isinstance(best.scheme, Expanding):
            yield "each key's best half-life too", _each_key(best, with_half_life)

    def crosses(self, best: Encoding, rows: Ints, residuals: Floats) -> Iterator[list[Key]]:
        """New keys, screened by how well they predict what the model got wrong."""
        parts = [Key((c,), bins=_bins_of(k, c)) for k in self._strongest(best) for c in k.columns]
        parts = list({part.columns: part for part in [*parts, *self._input_keys]}.values())
        # Pairs of the first few come before any pair with a later one.
        pairs = sorted(combinations(range(len(parts)), 2), key=lambda pair: pair[::-1])
        keys = [*self._input_keys, *(Key((parts[a], parts[b])) for a, b in pairs)]
        taken = {key.prefix for key in best.keys}
        has = {frozenset(key.columns) for key in best.keys}
        new = {
            k.prefix: k for k in keys if k.prefix not in taken and frozenset(k.columns) not in has
        }
        if not new:
            return
        labels, plain = self.study.labels.take(rows), Target(LABEL, delay=timedelta(0))
        table = labels.table.set_column(labels.table.column_names.index(LABEL), LABEL, [residuals])
        study = Study(
            best.model_copy(update={"target": plain}),
            replace(labels, table=table, target=plain),
            self.study.database,
        ).with_({}, list(islice(new.values(), _CROSSES_SCREENED)))
        curves = search(study, [20], [ALL_HISTORY])
        found = sorted(curves, key=lambda name: -curves[name].gain())[:_CROSSES_TRIED]
        found = [name for name in found if curves[name].gain() > 0]
        yield from ([new[name] for name in some] for some in (found[:1], found[1:]) if some)

    def weakest_first(self, best: Encoding) -> list[Key]:
        return self._strongest(best)[::-1]

    def is_noise(self, key: Key) -> bool:
        """Whether it predicts nothing by itself."""
        return key.prefix in self._curves and self._curves[key.prefix].sure_gain <= 0

    def _strongest(self, best: Encoding) -> list[Key]:
        gains = {name: curve.gain() for name, curve in self._curves.items()}
        return sorted(best.keys, key=lambda key: -gains.get(key.prefix, 0))

    @cached_property
    def _expanding(self) -> Expanding | None:
        given = self.study.encoding
        if isinstance(given.scheme, Expanding):
            return given.scheme
        return Expanding(timedelta(days=1)) if given.target.is_dated else None

    @cached_property
    def _folds(self) -> KFold | None:
        scheme = self.study.held_out
        if isinstance(scheme, KFold):
            return scheme.with_(row_id=self.row_id or scheme.row_id)
        return KFold(self.row_id) if self.row_id else None

    @cached_property
    def _prior(self) -> float | None:
        """The mean label, to a hundredth of its spread. Classes have one each, and so no one."""
        study = self.study
        if study.encoding.target.classes:
            return None
        outcomes = study.outcomes(np.arange(len(study.labels)))
        digits = 2 - int(np.floor(np.log10(outcomes.std())))
        return round(float(np.average(outcomes, weights=study.weights)), digits)

    @cached_property
    def _curves(self) -> dict[str, Curve]:
        study = self.study.with_({}, self._keys, self._expanding)
        return search(study, FEW_SMOOTHINGS, horizons_of(study), self.rows)

    @cached_property
    def _keys(self) -> list[Key]:
        """The view's, with numbers in bins where that predicts better."""
        study, keys = self.study, []
        for key in (key.with_(statistics=None) for key in study.encoding.keys):
            numbers = [c for c in key.grouping if c in key.columns and self._has_many_numbers(c)]
            needed = suspects.continuous(study, key)
            forms = [suspects.binned(study, key, needed or numbers, n) for n in (8, 32)]
            if numbers:
                forms += [] if needed else [key]
                named = [form.with_(name=str(n)) for n, form in enumerate(forms)]
                curves = search(study.with_({}, named), FEW_SMOOTHINGS, [ALL_HISTORY], self.rows)
                key = forms[int(max(curves, key=lambda name: curves[name].gain()))]
            keys.append(key)
        return keys

    @cached_property
    def _input_keys(self) -> list[Key]:
        return [
            suspects.binned(self.study, Key((name,)), [name] * self._has_many_numbers(name))
            for name in self.inputs
            if not pa.types.is_temporal(self.study.labels.table[name].type)
        ]

    def _has_many_numbers(self, name: str) -> bool:
        column = self.study.labels.table[name]
        is_number = Kind.of(name, column.type) in NUMBERS
        return is_number and len(np.unique(coded(column)[1])) > _FEW_VALUES


def statistic_names(best: Encoding) -> list[str]:
    return list(dict.fromkeys(name for key in best.keys for name in best.statistics_of(key)))


def without(best: Encoding, statistic: str) -> Encoding:
    return _each_key(
        best, lambda _, all_: {n: s for n, s in all_.items() if n != statistic} or all_
    )


def _each_mean(encoding: Encoding, **changes: object) -> Encoding:
    return _each_key(
        encoding,
        lambda _, all_: {
            n: s.with_(**changes) if isinstance(s, Mean) else s for n, s in all_.items()
        },
    )


def _each_key(encoding: Encoding, change: Callable[[Key, Statistics], Statistics]) -> Encoding:
    """The view's own statistics become those that most keys then have."""
    own = [dict(change(key, encoding.statistics_of(key))) for key in encoding.keys]
    common = max(own, key=own.count)
    keys = [
        key.with_(statistics=None if each == common else each)
        for key, each in zip(encoding.keys, own, strict=True)
    ]
    return encoding.with_(keys=keys, statistics=common)


def _prior_of(statistics: Statistics) -> float | None:
    return next((each.prior for each in statistics.values() if isinstance(each, Mean)), None)


def _bins_of(key: Key, column: str) -> dict[str, tuple[float, ...]] | None:
    return {column: key.bins[column]} if key.bins and column in key.bins else None
