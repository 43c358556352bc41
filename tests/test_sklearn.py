"""The transformer."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from feast_encodings import (
    Code,
    DefinitionError,
    Expanding,
    Key,
    KFold,
    LeaveOneOut,
    Mean,
    Ordered,
    Std,
    Target,
    WoE,
)
from feast_encodings.sklearn import TargetEncoder
from repos import DAY, assert_close, day, run
from test_analysis import events

ROWS = events(600).assign(id=range(600), k=lambda rows: rows.k.astype(str).where(rows.k > 0))
STATISTICS = {"m": Mean("auto"), "w": WoE(), "s": Std(), "c": Code("ordinal", order=["1", "2"])}


@pytest.mark.parametrize(
    "frame",
    [
        lambda rows: rows,
        pl.from_pandas,
        lambda rows: pl.from_pandas(rows.astype({"k": "category"})),
    ],
)
@pytest.mark.parametrize(
    "scheme", [None, KFold("id", noise=0.1), LeaveOneOut("id"), Ordered("id"), Expanding(DAY)]
)
def test_a_notebooks_encoding_moves_into_a_view(repo, scheme, frame):
    options = {
        "keys": [Key("k", parent="noise")],
        "statistics": STATISTICS,
        "target": Target("y", delay=DAY),
    }
    encoder, X = TargetEncoder(scheme=scheme, **options), ROWS.drop(columns="y")
    trained = encoder.fit_transform(frame(X), ROWS.y.to_numpy())
    new = X[:20].assign(id=-1, event_timestamp=day(99))

    repo.write(ROWS)
    view = repo.apply(scheme=scheme or KFold("id"), **options)
    repo.materialize(day(99))
    names = list(encoder.get_feature_names_out())
    assert_close(trained.ravel(), repo.offline(ROWS, view)[names].to_numpy().ravel())
    served = pd.DataFrame(repo.online(new[["k", "noise"]].to_dict("list"), view))[names]
    assert_close(
        pickle.loads(pickle.dumps(encoder)).transform(frame(new)).ravel(), served.to_numpy().ravel()
    )


def test_in_a_pipeline_a_column_transformer_and_a_search():
    columns = ColumnTransformer([("te", TargetEncoder(), ["k", "noise"])]).set_output(
        transform="pandas"
    )
    grid = {"columntransformer__te__statistics": [{"m": Mean(m)} for m in (1, 100)]}
    search = GridSearchCV(make_pipeline(columns, LogisticRegression()), grid, cv=2).fit(
        ROWS, ROWS.y
    )
    encoded = search.best_estimator_[0].transform(ROWS[::-1])
    assert (list(encoded), list(encoded.index)) == (
        ["te__k_m", "te__noise_m"],
        list(ROWS.index[::-1]),
    )
    assert TargetEncoder().set_output(transform="polars").fit_transform(
        pl.from_pandas(ROWS[["k"]]), ROWS.y
    ).columns == ["k_mean"]


def test_text_labels_are_never_guessed_at():
    y = np.where(ROWS.y, "fraud", "ok")
    with pytest.raises(DefinitionError, match="positive="):
        TargetEncoder().fit(ROWS[["k"]], y)
    named = TargetEncoder(target=Target("y", positive="fraud")).fit_transform(ROWS[["k"]], y)
    np.testing.assert_array_equal(named, TargetEncoder().fit_transform(ROWS[["k"]], ROWS.y))


def test_it_does_not_import_feast():
    script = "import sys; from feast_encodings.sklearn import TargetEncoder;"
    script += "TargetEncoder().fit_transform([['a']], [1]); assert 'feast' not in sys.modules"
    run(sys.executable, "-c", script)


CROSS_FITTED = "fit_transform is cross-fitted, so it differs from fit().transform()"
RULED_OUT = dict.fromkeys(
    ["check_transformer_general", "check_transformer_data_not_an_array"], CROSS_FITTED
)


@parametrize_with_checks([TargetEncoder()], expected_failed_checks=lambda _: RULED_OUT)
def test_estimator_checks(estimator, check):
    check(estimator)
