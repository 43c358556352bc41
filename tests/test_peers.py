"""Agreement to 1e-9 with scikit-learn and category_encoders, wherever the formula is theirs."""

import category_encoders as ce
import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import TargetEncoder

from feast_encodings import (
    Code,
    Count,
    Frequency,
    KFold,
    LeaveOneOut,
    Mean,
    Median,
    Ordered,
    Quantile,
    Sigmoid,
    Target,
    WoE,
)
from repos import HOUR, START, assert_close

RANDOM, N = np.random.default_rng(0), 3_000
ROWS = pd.DataFrame(
    {
        "id": np.arange(N),
        "k": [f"c{n}" for n in RANDOM.zipf(1.5, N)],
        "few": RANDOM.choice(list("abcd"), N),
        "flag": RANDOM.integers(0, 2, N),
        "amount": RANDOM.lognormal(3, 1, N),
        "grade": RANDOM.choice(["a", "b", "c"], N),
        "fold": RANDOM.integers(0, 5, N),
        "event_timestamp": [START + n * HOUR for n in range(N)],
    }
)
NEW = pd.DataFrame({"k": [*ROWS.k.unique(), "unseen"]}).assign(
    few=lambda f: np.resize(list("abcdz"), len(f))
)
BY_FOLD = KFold("id", fold_column="fold")


def ours(repo, statistic, target, scheme=BY_FOLD, key="k"):
    repo.write(ROWS)
    view = repo.apply(keys=[key], target=target, scheme=scheme, statistics={"x": statistic})
    repo.materialize()
    names = [feature.name for feature in view.features]
    served = pd.DataFrame(repo.online(NEW.to_dict("list"), view))
    return repo.offline(ROWS, view)[names].to_numpy(), served[names].to_numpy()


@pytest.mark.parametrize("smoothing", ["auto", 5.0])
@pytest.mark.parametrize(
    "target", [Target("flag"), Target("amount"), Target("grade", classes=list("abc"))]
)
def test_scikit_learn(repo, smoothing, target):
    splits = [(np.flatnonzero(ROWS.fold != f), np.flatnonzero(ROWS.fold == f)) for f in range(5)]
    peer = TargetEncoder(smooth=smoothing, cv=splits)
    training, served = ours(repo, Mean(smoothing), target)
    assert_close(training.ravel(), peer.fit_transform(ROWS[["k"]], ROWS[target.column]).ravel())
    assert_close(served.ravel(), peer.transform(NEW[["k"]]).ravel())


@pytest.mark.parametrize(
    ("statistic", "column", "peer"),
    [
        (Mean(7), "amount", ce.MEstimateEncoder(m=7)),
        (Mean(Sigmoid()), "flag", ce.TargetEncoder()),
        (Mean(Sigmoid(5, 2)), "amount", ce.TargetEncoder(min_samples_leaf=5, smoothing=2)),
        (Mean("james_stein"), "amount", ce.JamesSteinEncoder()),
        (Mean("james_stein"), "flag", ce.JamesSteinEncoder()),
        (Mean(0, min_count=2), "amount", ce.LeaveOneOutEncoder()),
        (Mean(1, min_count=2), "amount", ce.CatBoostEncoder()),
        (WoE(min_count=2), "flag", ce.WOEEncoder()),
        (WoE(0.5, min_count=2), "flag", ce.WOEEncoder(regularization=0.5)),
        (Quantile(0.9, smoothing=3), "amount", ce.QuantileEncoder(quantile=0.9, m=3)),
        (Median(), "amount", ce.QuantileEncoder(m=0)),
        (Count(), "flag", ce.CountEncoder()),
        (Frequency(), "flag", ce.CountEncoder(normalize=True)),
        (Code("ordinal"), "flag", ce.OrdinalEncoder()),
        (Code("binary", bits=ROWS.k.nunique().bit_length()), "flag", ce.BinaryEncoder()),
    ],
)
def test_category_encoders_on_new_rows(repo, statistic, column, peer):
    expected = peer.fit(ROWS[["k"]], ROWS[column]).transform(NEW[["k"]])
    assert_close(ours(repo, statistic, Target(column))[1].ravel(), expected.to_numpy().ravel())


@pytest.mark.parametrize(
    ("code", "peer"),
    [
        (Code("one_hot", categories=list(ROWS.few.unique())), ce.OneHotEncoder()),
        (Code("sum", categories=list(ROWS.few.unique())), ce.SumEncoder()),
        (Code("gray", bits=3, order=list("abcd")), ce.GrayEncoder()),
        (Code("hash", buckets=8), ce.HashingEncoder(n_components=8, max_process=1)),
    ],
)
def test_category_encoders_codes(repo, code, peer):
    expected = peer.fit(ROWS[["few"]]).transform(NEW[["few"]]).to_numpy()
    served = ours(repo, code, Target("flag"), key="few")[1]
    assert_close(served.ravel(), expected.argmax(1) if code.buckets else expected.ravel())


@pytest.mark.parametrize(
    ("scheme", "m", "peer"),
    [
        (LeaveOneOut("id"), 0, ce.LeaveOneOutEncoder()),
        (Ordered("id", order_by="id"), 1, ce.CatBoostEncoder()),
    ],
)
def test_category_encoders_on_training_rows(repo, scheme, m, peer):
    # Their prior includes the row's own label, so ours is fixed to it.
    training = ours(repo, Mean(m, prior=ROWS.amount.mean()), Target("amount"), scheme)[0]
    assert_close(training.ravel(), peer.fit_transform(ROWS[["k"]], ROWS.amount).k)
