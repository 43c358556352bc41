"""The transformer."""

import pickle
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import clone, config_context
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
    RequestError,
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


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weight(routing):
    X, encoder = pd.DataFrame({"k": ["a", "a"]}), TargetEncoder(statistics={"m": Mean(0)})
    assert encoder.fit(X, [1, 0], sample_weight=[3, 1]).transform(X)[0, 0] == 0.75
    with config_context(enable_metadata_routing=routing):
        name = "sample_weight" if routing else "targetencoder__sample_weight"
        for steps in ([], ["passthrough"]):  # through fit, and through fit_transform
            pipeline = make_pipeline(clone(encoder), *steps).fit(X, [1, 0], **{name: [3, 1]})
            assert pipeline[0].transform(X)[0, 0] == 0.75


def test_sample_weight_multiplies_the_targets_own():
    X = pd.DataFrame({"k": ["a", "a"], "w": [1, 3]})
    encoder = TargetEncoder(statistics={"m": Mean(0)}, target=Target("y", weight="w"))
    assert encoder.fit(X, [1, 0], sample_weight=[3, 1]).transform(X).tolist() == [[0.5], [0.5]]


@pytest.mark.parametrize("frame", [lambda rows: rows, pl.from_pandas])
@pytest.mark.parametrize("scheme", [None, KFold("id"), Expanding(DAY)])
def test_transform_needs_only_the_keys_and_the_time(scheme, frame):
    rows = ROWS.assign(w=2, known=ROWS.event_timestamp)
    target = Target("y", weight="w", known_at="known")
    encoder = TargetEncoder(["k"], scheme=scheme, target=target).fit(frame(rows), rows.y)
    needed = ["event_timestamp", "k"] if isinstance(scheme, Expanding) else ["k"]
    expected = encoder.transform(frame(rows.assign(id=-1)))
    np.testing.assert_array_equal(encoder.transform(frame(rows[needed])), expected)
    with pytest.raises(RequestError, match="no column 'k', which is a key"):
        encoder.transform(frame(rows[["event_timestamp"]]))


def test_a_column_that_is_no_key_is_never_converted():
    odd = [object(), {1: [2]}]
    for X in (
        pd.DataFrame({"k": ["a", "b"], "odd": odd, "z": [1j, 2j]}),
        pl.DataFrame({"k": ["a", "b"], "odd": pl.Series(odd, dtype=pl.Object)}),
    ):
        encoder = TargetEncoder(["k"], statistics={"m": Mean(0)}).fit(X, [1, 0])
        assert encoder.transform(X).tolist() == [[1], [0]]


WIDE, BIG, NOON = 10**20 - 5, 2**53, datetime(2020, 1, 1, 12)
#: In each, the first two rows are one category, and the third and the fourth are two others.
KEYS = {
    "20 digits": pd.Series([WIDE, WIDE, WIDE + 1, None], dtype=object),
    "50 digits": pd.Series([10**50, 10**50, 10**50 + 1, 1]),
    "sparse": pd.Series([0, 0, 1, 2], dtype=pd.SparseDtype(int, 0)),
    "sparse text": pd.Series([None, None, "a", "b"], dtype=pd.SparseDtype(object)),
    "bins": pd.cut(pd.Series([1, 2, 20, np.nan]), [0, 10, 100]),
    "bins of fractions": pd.qcut(pd.Series([0.1, 0.1, 0.5, np.nan]), [0, 0.9, 1]),
    "periods": pd.Series(["2020-01", "2020-01", "2020-02", None], dtype="period[M]"),
    "durations": pd.to_timedelta(pd.Series([1, 1, 2, None]), "D"),
    "a date first": pd.Series([NOON.date(), datetime(2020, 1, 1), NOON, None], dtype=object),
    "a float first": pd.Series([0.5, 0.5, BIG, BIG + 1], dtype=object),
    "a flag first": pd.Series([True, 1, 2, 2.5], dtype=object),
    "a number first": pd.Series([7, "7", "007", None], dtype=object),
    "mixed categories": pd.Series([7, 7, "x", None], dtype="category"),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_any_dtype(kind):
    X = pd.DataFrame({"k": KEYS[kind]})
    encoder = TargetEncoder(statistics={"m": Mean(0)}).fit(X, [1, 0, 1, 0])
    assert encoder.transform(X).ravel().tolist() == [0.5, 0.5, 1, 0]
    assert [encoder.transform(X[n : n + 1].astype(object))[0, 0] for n in (2, 3)] == [1, 0]
    assert encoder.fit_transform(X, [1, 0, 1, 0]).shape == (4, 1)


def test_each_value_in_a_list_means_what_it_would_alone():
    X = [[BIG, "nan", 0.5], [BIG + 1, np.nan, 0.5], [BIG + 1, None, 0.5], [BIG, "nan", 0.5]]
    encoder = TargetEncoder(
        ["x0", "x1"], statistics={"m": Mean(0)}, target=Target("y", positive="a")
    )
    encoder.fit(X, ["a", "b", "b", np.nan])
    assert encoder.transform(X[:2]).tolist() == [[1, 1], [0, 0]]
    numbers = TargetEncoder(["x0"], statistics={"m": Mean(0)}).fit(
        [[BIG, 0.5], [BIG + 1, 1]], [1, 0]
    )
    assert numbers.transform([[BIG, 0.5], [BIG + 1, 0.5]]).tolist() == [[1], [0]]


def test_twenty_digit_keys_in_polars():
    X = pl.DataFrame({"k": pl.Series([WIDE, WIDE + 1], dtype=pl.Int128)})
    encoder = TargetEncoder(statistics={"m": Mean(0)}).fit(X, [1, 0])
    assert encoder.transform(X).tolist() == [[1], [0]]


def test_a_pickle_holds_no_label_that_transform_cannot_need():
    def size(rows):
        X = pd.DataFrame({"k": np.arange(rows) % 10})
        (encoder := TargetEncoder()).fit_transform(X, X.k % 2)
        return len(pickle.dumps(encoder))

    assert size(50_000) == size(50) < 4_000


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


@pytest.mark.parametrize("categories", [9_362, 9_363, 65_536, 65_537])
def test_many_rows_on_either_side_of_16_bits(categories):
    """Up to 2^16 categories, or a seventh of that under five folds, are grouped in 16 bits."""
    random, ids = np.random.default_rng(0), np.arange(600_000)
    rows = pd.DataFrame({"k": ids % categories, "id": ids, "fold": random.integers(0, 5, len(ids))})
    y, scheme = pd.Series(random.random(len(ids))), KFold("id", fold_column="fold")
    encoder = TargetEncoder(["k"], statistics={"mean": Mean(1, prior=0)}, scheme=scheme)
    own, of_fold = y.groupby(rows.k).transform, y.groupby([rows.k, rows.fold]).transform
    expected = (own("sum") - of_fold("sum")) / (own("size") - of_fold("size") + 1)
    np.testing.assert_allclose(encoder.fit_transform(rows, y)[:, 0], expected, 1e-9, 1e-12)
    np.testing.assert_allclose(encoder.transform(rows[["k"]])[:, 0], own("sum") / (own("size") + 1))
