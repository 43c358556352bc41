"""The same encodings as a scikit-learn transformer, on frames in memory and without Feast."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from feast_encodings.definitions import Expanding, Key, KFold, Mean, Target
from feast_encodings.definitions.clock import LAST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Scheme
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.engine.arrays import Floats
from feast_encodings.engine.database import shared_database
from feast_encodings.engine.final import final_values
from feast_encodings.engine.history import Final, History
from feast_encodings.engine.intake import Intake, check_positive, check_row_ids
from feast_encodings.engine.matching import as_arrow
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.rows import TableRows
from feast_encodings.engine.vocabulary import vocabularies
from feast_encodings.errors import DataError

_POSITION, _LABEL, _NO_TIME = "__row", "__y", "__at"


class TargetEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Takes an `EncodingView`'s arguments, and gives its values.

    `keys` defaults to every column that has no other role. `scheme` defaults to five folds, with a
    row's position as its id. `y` stands for the column of `target`; X holds any others that it
    names, and `timestamp_field`, which `Expanding` needs.

    `fit_transform` gives training values. `transform` gives served ones, except to rows whose
    `row_id` was trained on; under `Expanding`, each row sees the labels from before its time.

    >>> X = pd.DataFrame({"shop": ["a", "a", "b", "b"]})
    >>> encoder = TargetEncoder(statistics={"rate": Mean(smoothing=2)}).fit(X, [1, 1, 1, 0])
    >>> encoder.set_output(transform="pandas").transform(pd.DataFrame({"shop": ["a", "new"]}))
       shop_rate
    0      0.875
    1      0.750
    """

    def __init__(
        self,
        keys: Sequence[str | tuple[str, ...] | Key] | None = None,
        *,
        statistics: Mapping[str, Statistic] | None = None,
        scheme: Scheme | None = None,
        target: Target | None = None,
        timestamp_field: str | None = None,
    ) -> None:
        self.keys, self.statistics, self.scheme = keys, statistics, scheme
        self.target, self.timestamp_field = target, timestamp_field

    def fit(self, X: Any, y: Any) -> Self:
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any) -> Floats:
        rows = self._fit(X, y)
        return self._matrix(self._history.encode(rows, self.encoding_.features))

    def transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        encoding, history = self.encoding_, self._history
        rows = TableRows(self._table(X, reset=False), self._event_time)
        by_row = isinstance(encoding.scheme, Expanding) or self.scheme is not None
        return self._matrix((history.encode if by_row else history.served)(rows, encoding.features))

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
    def _event_time(self) -> str:
        return self.timestamp_field or (
            "event_timestamp" if isinstance(self.scheme, Expanding) else _NO_TIME
        )

    @property
    def _history(self) -> History:
        final = Final(LAST_INSTANT, self._values.__getitem__)
        return History(
            self.encoding_,
            self._labels.kinds,
            lambda: self._labels,
            shared_database(),
            self._numbered,
            final,
        )

    def _encoding(self, columns: Sequence[str]) -> Encoding:
        scheme, target = self.scheme or KFold(_POSITION), self.target or Target(_LABEL)
        taken = {*scheme.columns, *target.columns, self._event_time} - {
            getattr(scheme, "group", None)
        }
        keys = [name for name in columns if name not in taken] if self.keys is None else self.keys
        statistics = {"mean": Mean()} if self.statistics is None else self.statistics
        return Encoding.model_validate(
            {"keys": keys, "target": target, "scheme": scheme, "statistics": statistics}
        )

    def _fit(self, X: Any, y: Any) -> TableRows:
        if y is None:
            raise DataError("TargetEncoder requires y to be passed, but the target y is None.")
        table = self._table(X, reset=True)
        encoding, count = self._encoding(table.column_names), table.num_rows
        labels = as_arrow(y if isinstance(y, pd.Series) else pd.Series(column_or_1d(y, dtype=None)))
        if len(labels) != count:
            raise DataError(
                f"X has {count:,} rows and y has {len(labels):,}. Pass a label for each."
            )
        extra = {
            encoding.target.column: labels,
            _POSITION: pa.arange(0, count),
            _NO_TIME: np.zeros(count, "M8[ns]"),
        }
        table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | extra)
        database = shared_database()
        self._labels = Intake(encoding, self._event_time, table.schema, database).labels(table)
        check_positive(encoding.target, [self._labels.tally.others])
        check_row_ids(self._labels, encoding.scheme)
        numbered = vocabularies(encoding.features, self._labels, {})
        tables, self.information_value_ = final_values(
            encoding, self._labels, LAST_INSTANT, database, numbered
        )
        self._values = {each.columns: each for each in tables}
        self._numbered = {key: each.table for key, each in numbered.items()}
        self.encoding_ = encoding
        return TableRows(table, self._event_time)

    def _table(self, X: Any, *, reset: bool) -> pa.Table:
        is_frame = isinstance(X, pd.DataFrame) or hasattr(X, "__arrow_c_stream__")
        if not is_frame:
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = list(
            getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        )
        if is_frame and not isinstance(X, pd.DataFrame):
            return pa.table(X).rename_columns(names)
        return pa.table(
            in_parallel(as_arrow, [column for _, column in pd.DataFrame(X).items()]), names
        )

    def _matrix(self, values: Mapping[str, Floats]) -> Floats:
        return np.array([values[feature.name] for feature in self.encoding_.features]).T
