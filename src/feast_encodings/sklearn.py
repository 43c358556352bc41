"""The same encodings as a scikit-learn transformer, on frames in memory and without Feast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from feast_encodings.common.arrays import Column, Floats, Ints
from feast_encodings.common.database import shared_database
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions import Expanding, Key, KFold, Mean, Target
from feast_encodings.definitions.clock import LAST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Scheme
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.errors import DataError, RequestError
from feast_encodings.keys.objects import as_arrow
from feast_encodings.labels.intake import Intake, check_positive, check_row_ids
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.outcomes import weights
from feast_encodings.plan.encoder import Encoder
from feast_encodings.plan.membership import RollCall
from feast_encodings.plan.rows import TableRows, required_times

_POSITION, _LABEL, _WEIGHT, _NO_TIME = "__row", "__y", "__sample_weight", "__at"


class TargetEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Takes an `EncodingView`'s arguments, and gives its values.

    `keys` defaults to every column that has no other role. `scheme` defaults to five folds, with a
    row's position as its id. `y` stands for the column of `target`; X holds any others that it
    names, and `timestamp_field`, which `Expanding` needs.

    `fit_transform` gives training values. `transform` gives served ones, except to rows whose
    `row_id` was trained on; under `Expanding`, each row sees the labels from before its time. It
    needs only the keys, and that time. `sample_weight` says how many times a row counts.

    >>> X = pd.DataFrame({"shop": ["a", "a", "b", "b"]})
    >>> encoder = TargetEncoder(statistics={"rate": Mean(smoothing=2)}).fit(X, [1, 1, 1, 0])
    >>> encoder.set_output(transform="pandas").transform(pd.DataFrame({"shop": ["a", "new"]}))
       shop_rate
    0      0.875
    1      0.750
    """

    # Under metadata routing, weights would otherwise have to be asked for.
    __metadata_request__fit: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        keys: Sequence[str | tuple[str, ...] | Key] | None = None,
        *,
        statistics: Mapping[str, Statistic] | None = None,
        scheme: Scheme | None = None,
        target: Target | str | None = None,
        timestamp_field: str | None = None,
    ) -> None:
        self.keys, self.statistics, self.scheme = keys, statistics, scheme
        self.target, self.timestamp_field = target, timestamp_field

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        rows, encoder = self._fit(X, y, sample_weight)
        return self._matrix(encoder.encode(rows, self.encoding_.features))

    def transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        scheme, features = self.encoding_.scheme, self.encoding_.features
        rows, encoder = self._frame(X, reset=False), self._encoder
        if isinstance(scheme, Expanding):
            return self._matrix(encoder.encode(rows, features))
        if scheme.row_id in rows.names:
            return self._matrix(encoder.encode(rows, features, RollCall(scheme.row_id)))
        return self._matrix(encoder.served(rows, features))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        names = [feature.name for feature in self.encoding_.features]
        if input_features is not None:
            given, known = list(input_features), getattr(self, "feature_names_in_", None)
            if known is not None and given != list(known):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}"
                )
            if known is None and self.keys is None:
                names = [feature.name for feature in self._encoding(given).features]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = True
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @property
    def _target(self) -> Target | None:
        return Target(self.target) if isinstance(self.target, str) else self.target

    @property
    def _event_time(self) -> str:
        return self.timestamp_field or (
            "event_timestamp" if isinstance(self.scheme, Expanding) else _NO_TIME
        )

    def _encoding(self, columns: Sequence[str], *, weighted: bool = False) -> Encoding:
        scheme, target = self.scheme or KFold(_POSITION), self._target or Target(_LABEL)
        taken = {*scheme.columns, *target.columns, target.event_id, self._event_time} - {
            getattr(scheme, "group", None)
        }
        if weighted:
            target = target.model_copy(update={"weight": _WEIGHT})
        keys = [name for name in columns if name not in taken] if self.keys is None else self.keys
        statistics = {"mean": Mean()} if self.statistics is None else self.statistics
        return Encoding.model_validate(
            {"keys": keys, "target": target, "scheme": scheme, "statistics": statistics}
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> tuple[TableRows, Encoder]:
        if y is None:
            raise DataError("TargetEncoder requires y to be passed, but the target y is None.")
        frame, database = self._frame(X, reset=True), shared_database()
        encoding = self._encoding(frame.names, weighted=sample_weight is not None)
        table = self._source(frame, encoding, y, sample_weight)
        labels = Intake(encoding, self._event_time, table.schema, database).labels(table)
        check_positive(encoding.target, [labels.tally.others])
        check_row_ids(labels, encoding.scheme)
        fitted = Encoder.of(encoding, labels, database).fit(LAST_INSTANT)
        assert fitted.final
        self.encoding_, self.information_value_ = encoding, dict(fitted.final.information)
        # With positions for ids, `transform` never meets a training row, and so needs no label.
        kept = replace(labels) if self.scheme else Labels.empty(labels.kinds, labels.target)
        self._encoder = replace(
            Encoder.of(encoding, kept, database, fitted.vocabularies), final=fitted.final
        )
        if len(labels) == len(table):  # the rows are the labels, whose keys are coded already
            table = pa.table(
                {n: (labels.table if n in labels.kinds else table)[n] for n in table.column_names}
            )
        return TableRows(table, self._event_time), fitted

    def _source(self, frame: "_Frame", encoding: Encoding, y: Any, sample_weight: Any) -> pa.Table:
        """The columns that the definition reads, and no others."""
        target, weight = encoding.target, self._target and self._target.weight
        used = {*encoding.columns, self._event_time, weight} - {target.column}
        names = [name for name in frame.names if name in used]

        def convert(name: str) -> pa.Array:
            column = frame.column(name, "")
            return as_arrow(column) if isinstance(column, pd.Series) else column

        columns = dict(zip(names, in_parallel(convert, names), strict=True))
        columns[target.column or _LABEL] = _one_for_each(frame.count, "y", y)
        columns[_POSITION] = pa.arange(0, frame.count)
        columns[_NO_TIME] = pa.array(np.zeros(frame.count, "M8[ns]"))
        if sample_weight is not None:
            given = pa.table(
                columns
                | {"sample_weight": _one_for_each(frame.count, "sample_weight", sample_weight)}
            )
            weighed = weights(given, "sample_weight", "the argument")
            if not weighed.any():
                raise DataError("every sample_weight is zero. Give some row a weight.")
            if weight:
                frame.column(weight, "the target's weight")
                weighed = weighed * weights(given, weight, "weight")
            columns[_WEIGHT] = pa.array(weighed)
        # So that a misspelt name can be told from the columns that there are.
        unread = {name: pa.nulls(frame.count) for name in frame.names}
        return pa.table(unread | columns)

    def _frame(self, X: Any, *, reset: bool) -> "_Frame":
        is_frame = isinstance(X, pd.DataFrame) or hasattr(X, "__arrow_c_stream__")
        if not is_frame:
            X = check_array(_as_given(X), dtype=None, ensure_all_finite=False, estimator=self)
        elif not hasattr(X, "get_column") and not isinstance(X, pd.DataFrame):
            X = pa.table(X)
        own = X.column_names if isinstance(X, pa.Table) else list(getattr(X, "columns", [None]))
        is_named = all(isinstance(name, str) for name in own)
        if not reset and is_named and hasattr(self, "feature_names_in_"):
            return _Frame(X, own, self._event_time)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        return _Frame(X, list(names), self._event_time)

    def _matrix(self, values: Mapping[str, Floats]) -> Floats:
        columns = [values[feature.name] for feature in self.encoding_.features]
        matrix = np.empty((len(columns), len(columns[0])))
        in_parallel(lambda number: np.copyto(matrix[number], columns[number]), range(len(columns)))
        return matrix.T


@dataclass(frozen=True)
class _Frame:
    """X, of which a column is converted only when it is asked for."""

    X: Any
    names: list[str]
    time: str

    @property
    def count(self) -> int:
        return len(self.X)

    def column(self, name: str, role: str) -> Column:
        if name not in self.names:
            raise RequestError(f"X has no column '{name}', which is {role}. Add it.")
        X, position = self.X, self.names.index(name)
        if isinstance(X, np.ndarray):
            return pd.Series(X[:, position], dtype=object if X.dtype == object else None, name=name)
        if isinstance(X, pd.DataFrame):
            return X.iloc[:, position]
        if isinstance(X, pa.Table):
            return X[position]
        series = X.to_series(position)
        if str(series.dtype) in ("Int128", "UInt128", "Object"):  # Polars' own, which Arrow lacks
            return pd.Series(series.to_list(), dtype=object, name=name)
        return pa.chunked_array(series)

    def times(self) -> Ints:
        return required_times(self.time, self.column(self.time, "each row's time"))


def _as_given(values: Any) -> Any:
    """NumPy would give all of a list one type: NaN would become "nan", and a long id a float."""
    return np.array(values, object) if isinstance(values, list | tuple) else values


def _one_for_each(count: int, name: str, values: Any) -> pa.Array:
    if not isinstance(values, pd.Series):
        values = column_or_1d(_as_given(values), dtype=None)
        values = pd.Series(values, dtype=object if values.dtype == object else None, name=name)
    if len(values) != count:
        raise DataError(f"X has {count:,} rows and {name} has {len(values):,}. Pass one for each.")
    return as_arrow(values)
