"""Scoring a definition as its user will be scored: by a model that is trained on the past, and
tested on later periods."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from feast_encodings.analysis.study import Study
from feast_encodings.common.arrays import Floats, Ints, coded, decoded, to_numpy
from feast_encodings.definitions import Code, Expanding
from feast_encodings.definitions.clock import LAST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature
from feast_encodings.errors import RequestError
from feast_encodings.keys.kinds import NUMBERS, Kind
from feast_encodings.labels.labels import EVENT, LABEL
from feast_encodings.plan.encoder import Encoder

#: The test periods start at these shares of the rows in time order. Each ends at the next.
PERIODS = (0.55, 0.7, 0.85)
_MODEL = {"max_iter": 50, "learning_rate": 0.15, "max_bins": 127, "early_stopping": False}
_LEAST_ROWS = 40


@dataclass(frozen=True)
class Period:
    #: Every label that was known when it began.
    past: Ints
    #: The labels whose rows the model is trained on, and tested on.
    train: Ints
    test: Ints


@dataclass(frozen=True)
class Verdict:
    score: float
    #: Higher is better. 0.001 stands for that much AUC, or for half a percent of an error.
    merit: float
    #: For the periods' test rows: by how much the model fell short of the label.
    residuals: Floats


class Judge:
    """Encodings come from all the study's labels. The model sees about `most` of their rows."""

    def __init__(self, study: Study, inputs: Sequence[str], most: int) -> None:
        self._study, target = study, study.encoding.target
        self._is_ranked = study.is_binary and not target.trials
        self.metric = "AUC" if self._is_ranked else "log loss" if target.classes else "RMSE"
        self._outcomes = study.outcomes(np.arange(len(study.labels)))
        if target.classes:
            self._outcomes = to_numpy(study.labels.table[LABEL])
        self._rows = self._sample(most)
        self.periods = self._periods()
        self._inputs = [
            _as_numbers(name, study.labels.table[name].take(self._rows)) for name in inputs
        ]
        self._encoded: dict[Hashable, Floats] = {}

    def verdict(self, encoding: Encoding | None) -> Verdict:
        """With None, of the inputs alone."""
        scores, residuals, weights = [], [], self._study.weights
        for number, period in enumerate(self.periods):
            columns = [*self._inputs, *(self._features(encoding, number) if encoding else ())]
            # The model cannot bin a column that has no values.
            train, test = (
                np.searchsorted(self._rows, rows) for rows in (period.train, period.test)
            )
            columns = [column for column in columns if np.isfinite(column[train]).any()]
            matrix = np.column_stack(columns or [np.zeros(len(self._rows))])
            make = (
                HistGradientBoostingRegressor
                if self.metric == "RMSE"
                else HistGradientBoostingClassifier
            )
            model = make(**_MODEL, random_state=0).fit(
                matrix[train],
                self._outcomes[period.train],
                weights[period.train] if self._study.encoding.target.is_weighted else None,
            )
            actual, weighed = self._outcomes[period.test], {"sample_weight": weights[period.test]}
            if self.metric == "RMSE":
                predicted = model.predict(matrix[test])
                scores.append(root_mean_squared_error(actual, predicted, **weighed))
            else:
                chances = model.predict_proba(matrix[test])
                scores.append(
                    roc_auc_score(actual, chances[:, 1], **weighed)
                    if self._is_ranked
                    else log_loss(actual, chances, labels=model.classes_, **weighed)
                )
                actual, predicted = actual == model.classes_[-1], chances[:, -1]
            residuals.append(actual - predicted)
        merits = scores if self._is_ranked else -0.2 * np.log(np.maximum(scores, 1e-300))
        return Verdict(float(np.mean(scores)), float(np.mean(merits)), np.concatenate(residuals))

    def _features(self, encoding: Encoding, number: int) -> list[Floats]:
        """For the sampled rows. A fitted scheme's version is built when the period begins."""
        scheme, period = encoding.scheme, self.periods[number]

        def name(feature: Feature) -> Hashable:
            when = None if isinstance(scheme, Expanding) else number
            return scheme, when, tuple(feature.key.levels), feature.statistic, feature.variant

        features = [each for each in encoding.features if not isinstance(each.statistic, Code)]
        if lacking := [each for each in features if name(each) not in self._encoded]:
            self._study = study = self._study.under(encoding)
            encoder = Encoder.of(encoding, study.labels, study.database)
            if not isinstance(scheme, Expanding):
                past = study.labels.take(period.past)
                encoder = Encoder.of(encoding, past, study.database).fit(LAST_INSTANT)
            values = encoder.encode(study.rows(self._rows), lacking)
            self._encoded |= {name(each): values[each.name] for each in lacking}
        return [self._encoded[name(each)] for each in features]

    def _sample(self, most: int) -> Ints:
        """A rare outcome may fill half of it. That leaves the AUC as it is, and steadier."""
        order = np.random.default_rng(0).permutation(len(self._outcomes))
        counts = self._study.labels.count_at(LAST_INSTANT) & (self._study.weights > 0)
        order = order[counts[order]]
        if self._is_ranked:
            is_rare = self._outcomes[order] != round(self._outcomes.mean())
            order = np.append(order[is_rare][: most // 2], order[~is_rare])
        return np.sort(order[:most])

    def _periods(self) -> list[Period]:
        labels, outcomes = self._study.labels, self._outcomes
        events, sampled = to_numpy(labels.table[EVENT]), np.zeros(len(labels), bool)
        sampled[self._rows] = True
        order = np.lexsort((np.random.default_rng(1).random(len(events)), events))
        starts, periods = [int(share * len(order)) for share in (*PERIODS, 1)], []
        for start, end in pairwise(starts):
            past, later = np.sort(order[:start]), np.sort(order[start:end])
            if np.ptp(events):  # without times, any rows can stand for the past
                past = past[labels.times[past] <= events[order[start]]]
            train, test = past[sampled[past]], later[sampled[later]]
            if self.metric == "log loss":
                test = test[np.isin(outcomes[test], outcomes[train])]
            if all(len(rows) >= _LEAST_ROWS and np.ptp(outcomes[rows]) for rows in (train, test)):
                periods.append(Period(past, train, test))
        if not periods:
            raise RequestError(
                f"a model needs {_LEAST_ROWS} labels that differ to train on, and as many later "
                "ones to be tested on. Add labels, or loosen where=."
            )
        return periods


def _as_numbers(name: str, column: pa.ChunkedArray) -> Floats:
    """Anything but a number goes by how common its value is."""
    if Kind.of(name, column.type) in NUMBERS:
        numbers = to_numpy(decoded(column).cast(pa.float64(), safe=False))
        return np.where(np.isfinite(numbers), numbers, np.nan)
    if pa.types.is_temporal(column.type):
        return to_numpy(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())).astype(float)
    codes = coded(column)[1]
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes].astype(float)
