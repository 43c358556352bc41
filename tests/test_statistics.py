"""Known answers, and the mistakes that other encoders have shipped."""

import math
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import feast_encodings
from feast_encodings import (
    Count,
    DataError,
    DefinitionError,
    Expanding,
    Frequency,
    Key,
    KFold,
    LeaveOneOut,
    Max,
    Mean,
    Median,
    Min,
    Ordered,
    Quantile,
    Sigmoid,
    Std,
    Target,
    WoE,
)
from repos import DAY, HOUR, START, assert_close, assert_identical, day, run

BY_FOLD = KFold("id", fold_column="fold")


def fit(repo, rows, statistic, scheme=BY_FOLD, keys=("k",), **target):
    """Each row's value in training, and as the whole table serves it."""
    size = len(rows["y"])
    frame = repo.write({"fold": [0] * size, "event_timestamp": [START] * size, **rows})
    target = Target("y", delay=timedelta(0), **target)
    view = repo.apply(keys=list(keys), target=target, scheme=scheme, statistics={"x": statistic})
    repo.materialize()
    name = view.features[0].name
    served = repo.online(frame[view.encoding.key_columns].head(1000).to_dict("list"), view)
    return list(repo.offline(frame, view)[name]), served[name]


@pytest.mark.parametrize(
    ("m", "expected"),
    [
        (1, [0.720, 0.648, 0.764, 0.8]),
        (10, [0.717, 0.627, 0.6, 0.5]),
        (100, [0.691, 0.525, 0.436, 0.412]),
    ],
)
def test_m_estimates(repo, m, expected):
    rows = {"k": list("abcd"), "n": [1000, 100, 10, 2], "y": [720, 65, 8, 2]}
    assert fit(repo, rows, Mean(m, prior=0.4), trials="n")[1] == pytest.approx(expected, abs=5e-4)


def test_house_prices(repo):
    rows = {
        "k": [1, 1, 2, 2, 3, 3, 4, 4, 5, 6],
        "y": [310, 330, 425, 440, 295, 305, 760, 770, 365, 220],
    }
    served = dict(zip(rows["k"], fit(repo, rows, Mean(5, prior=440))[1], strict=True))
    assert list(served.values()) == pytest.approx(
        [405.71, 437.86, 400, 532.86, 427.5, 403.33], abs=0.005
    )


ABBA = {"k": list("abba"), "y": [1, 0, 1, 1], "fold": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("rows", "statistic", "scheme", "expected"),
    [
        (ABBA, Mean(1), BY_FOLD, [5 / 6, 1, 1 / 3, 5 / 6]),
        (ABBA, Mean(1), LeaveOneOut("id"), [5 / 6, 1, 1 / 3, 5 / 6]),
        (ABBA, Mean(1, prior=0.75), BY_FOLD, [0.875, 0.875, 0.375, 0.875]),
        (
            {"k": list("aaaabbbb"), "y": [1, 22, 15, 17, 70, 9, 99, 56], "fold": [0, 1, 2, 3] * 2},
            Median(),
            BY_FOLD,
            [17, 15, 17, 15, 56, 70, 56, 70],
        ),
        (
            {"k": list("ABBCA"), "y": [1, 0, 1, 0, 1]},
            Mean(1, prior=0.6),
            Ordered("id", order_by="id"),
            [0.6, 0.6, 0.3, 0.6, 0.8],
        ),
    ],
)
def test_training_values(repo, rows, statistic, scheme, expected):
    assert_close(fit(repo, rows, statistic, scheme)[0], expected)


@pytest.mark.parametrize(
    ("rows", "statistic", "target", "expected"),
    [
        (
            {"k": [5, 5, 5, 6, 6, 6, 7, 8, 9], "y": range(10, 100, 10)},
            Mean(1),
            {},
            [27.5] * 3 + [50] * 3 + [60, 65, 70],
        ),
        ({"k": ["a"] * 2, "y": [1, 0], "w": [1, 9]}, Mean(0), {"weight": "w"}, [0.1] * 2),
        ({"k": ["a"] * 3, "y": [0, 1, None]}, Count(), {}, [2] * 3),
        ({"k": ["a"] * 3, "y": [0, 1, None]}, Mean(0), {}, [0.5] * 3),
        (
            {"k": ["a"] * 2, "y": [1, 0], "years": [0.5, 1.5]},
            Mean(0),
            {"trials": "years"},
            [0.5] * 2,
        ),
        (
            {"k": ["a"] * 2, "y": [1, 0], "n": [2, 4], "w": [3, 1]},
            Mean(0),
            {"trials": "n", "weight": "w"},
            [0.3] * 2,
        ),
        ({"k": ["s1", "s2", "s3", "s2"], "y": [10, 20, 30, 40]}, Mean(0), {}, [10, 30, 30, 30]),
        ({"k": list("abcd"), "y": [0, 0, 0, 1]}, Mean(1), {}, [0.125] * 3 + [0.625]),
        (
            {"k": list("ab"), "y": [70_000, 0], "n": [100_000] * 2},
            Mean(Sigmoid()),
            {"trials": "n"},
            [0.7, 0],
        ),
        ({"k": list("ab"), "y": [1, 0]}, Mean(Sigmoid(100_000, 1)), {}, [0.5, 0.5]),
        ({"k": list("aab"), "y": [0, 0, 1]}, WoE(), {}, [math.log(4 / 9)] * 2 + [math.log(8 / 3)]),
        ({"k": list("aab"), "y": [7, 7, 7]}, Mean("auto", prior=1), {}, [1, 1, 1]),
        ({"k": list("aab"), "y": [0, 0, 1]}, Frequency(), {}, [2 / 3, 2 / 3, 1 / 3]),
    ],
)
def test_served_values(repo, rows, statistic, target, expected):
    assert_close(fit(repo, rows, statistic, **target)[1], expected)


@pytest.mark.parametrize("scheme", [KFold("id"), LeaveOneOut("id"), Expanding(DAY)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_std_of_labels_near_a_billion(repo, scheme, weight):
    random, n = np.random.default_rng(0), 2_000
    k, spread, w = random.integers(0, 3, n), random.normal(0, 1, n), random.integers(1, 4, n)
    y = spread + np.array([1e9, -2e9, 0])[k]
    times = [day(int(d)) for d in random.integers(0, 20, n)]
    target = {"weight": weight} if weight else {}
    rows = {"k": k, "y": y, "w": w, "event_timestamp": times}
    training, served = fit(repo, rows, Std(), scheme, **target)
    exact = [np.repeat(spread[k == c], w[k == c] if weight else 1).std(ddof=1) for c in range(3)]
    np.testing.assert_allclose(served, np.array(exact)[k[:1000]], rtol=1e-6)
    shifted = fit(repo, rows | {"y": spread}, Std(), scheme, **target)[0]
    np.testing.assert_allclose(training, shifted, rtol=1e-6)


def test_maturity_keeps_recent_rates_honest(repo):
    """Every day one payment in two is charged back, after 3 days. Negatives are never reported."""
    paid = [day(n // 2) for n in range(40)]
    reported = [time + 3 * DAY if n % 2 else None for n, time in enumerate(paid)]
    reported[1] = day(15)  # too late: it stays a negative
    labels = [1 if time else None for time in reported]
    repo.write({"k": ["a"] * 40, "y": labels, "known": reported, "event_timestamp": paid})
    statistics = {"rate": Mean(0), "n": Count()}
    view = repo.apply(
        target=Target("y", known_at="known", matures_after=5 * DAY), statistics=statistics
    )
    found = repo.offline({"k": "a", "event_timestamp": [day(5), day(6), day(10), day(20)]}, view)
    assert list(found.k_n) == [0, 2, 10, 30]
    assert_close(found.k_rate, [None, 0, 4 / 10, 14 / 30])


def test_an_unseen_child_gets_its_nearest_known_ancestor(repo):
    repo.write(
        {
            "country": ["us"] * 4 + ["de"] * 2,
            "state": ["tx", "tx", "ny", "ny", "by", "by"],
            "city": list("aabcdd"),
            "y": [1, 1, 1, 0, 0, 0],
        }
    )
    keys = [Key("city", parent="state"), Key("state", parent="country"), "country"]
    view = repo.apply(keys=keys, statistics={"m": Mean(2), "n": Count(), "max": Max()})
    repo.materialize(day(9))
    rows = {
        "country": ["us", "us", "us", "fr", "de"],
        "state": ["tx", "tx", "new", "new", "by"],
        "city": ["a", "new", "new", "new", "a"],
    }
    us, de = (3 + 2 * 0.5) / 6, (2 * 0.5) / 4
    tx, by = (2 + 2 * us) / 4, (2 * de) / 4
    online = repo.online(rows, view)
    assert_close(online["city_m"], [(2 + 2 * tx) / 4, tx, us, 0.5, (2 + 2 * by) / 4])
    assert (online["city_n"], online["city_max"]) == ([2, 0, 0, 0, 2], [1] * 5)
    assert_identical(
        repo.offline(rows | {"event_timestamp": day(9)}, view).city_m, online["city_m"]
    )


def test_classes_name_their_features_and_a_key_can_have_its_own_statistics(repo):
    view = repo.view(
        keys=["k", Key("j", name="other", statistics={"share": Frequency()})],
        target=Target("y", classes=["low", 2], delay=DAY),
        statistics={"p": Mean(), "n": Count()},
    )
    assert [feature.name for feature in view.features] == ["k_p_low", "k_p_2", "k_n", "other_share"]


def test_information_value(repo):
    rows = {"k": list("aaaabbbb"), "y": [1, 1, 1, 0, 1, 0, 0, 0]}
    fit(repo, rows, WoE())
    # Shares of 3/4 and 1/4, and a WoE of ln(4/2) and its negative.
    assert repo.encodings.live("risk").information_value == {"k_x": pytest.approx(math.log(2))}


@pytest.mark.parametrize("scheme", [KFold, LeaveOneOut, Ordered])
def test_noise_is_gaussian_seeded_by_row_id_and_for_training_rows_only(repo, scheme):
    random, n = np.random.default_rng(0), 4_000
    frame = repo.write(
        {"k": random.integers(0, 9, n), "y": random.random(n), "event_timestamp": [START] * n}
    )
    statistics = {"m": Mean(prior=0.5), "again": Mean(prior=0.5), "n": Count()}
    clean = repo.apply(name="clean", scheme=scheme("id"), statistics=statistics)
    noisy = repo.apply(scheme=scheme("id", noise=0.1), statistics=statistics)
    repo.materialize()
    names = ["k_m", "k_again", "k_n"]
    noise = repo.offline(frame, noisy)[names] - repo.offline(frame, clean)[names]
    assert (noise.k_m.mean(), noise.k_m.std()) == pytest.approx((0, 0.1), abs=0.005)
    assert (noise.k_m.abs() < 0.1).mean() == pytest.approx(0.683, abs=0.025)
    assert abs(noise.k_m.corr(noise.k_again)) < 0.05
    assert not noise.k_n.any()
    assert_identical(repo.offline(frame[::-7], noisy).k_m, repo.offline(frame, noisy).k_m[::-7])
    strangers = frame.assign(id=frame.id.where(frame.id < 5, -1))
    assert_identical(repo.offline(strangers, noisy).k_m[5:], repo.offline(strangers, clean).k_m[5:])
    assert repo.online({"k": [1]}, noisy) == repo.online({"k": [1]}, clean)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: Median(half_life=HOUR), "order has no weights. Use window="),
        (lambda: Min(half_life=HOUR), "Use window="),
        (lambda: Quantile(1.5), "q: "),
        (lambda: Mean("bayes"), "'bayes' is no rule.*james_stein"),
        (lambda: WoE(0), "regularization"),
        (lambda: Ordered("id", permutations=2, order_by="t"), "permutations must be 1"),
        (lambda: Expanding(DAY, noise=0.1), "noise: no such option"),
        (lambda: Target("y", positive="a", classes=["a", "b"]), "Keep one"),
        (lambda: Target("y", classes=["a", "a"]), "twice"),
        (lambda: Target("y", matures_after=DAY), "known_at="),
        (lambda: Key("a", parent="a"), "its own ancestor"),
    ],
)
def test_definitions_that_make_no_sense(define, message):
    with pytest.raises(DefinitionError, match=message):
        define()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"statistics": {"q": Median()}, "target": Target("y", weight="w", delay=DAY)},
            "weighted quantile",
        ),
        *(
            (
                {"statistics": {"x": statistic}, "target": Target("y", trials="n", delay=DAY)},
                "only their sum",
            )
            for statistic in (Std(), Median(), Min(), Mean("auto"))
        ),
        *(
            ({"statistics": {"x": Count(half_life=DAY)}, "scheme": scheme("id")}, "ignores time")
            for scheme in (KFold, LeaveOneOut, Ordered)
        ),
        ({"scheme": Ordered("id", order_by="y")}, "'y' is also order_by"),
        ({"keys": [Key("a", parent="y")]}, "'y' is also a key"),
        ({"keys": [Key("a", parent="b"), Key("b", parent="a")]}, "its own ancestor"),
    ],
)
def test_pairs_that_make_no_sense(repo, options, message):
    with pytest.raises(DefinitionError, match=f"'risk'.*{message}"):
        repo.view(**options)


@pytest.mark.parametrize(
    ("rows", "statistic", "target", "message"),
    [
        ({"y": [0, 2, 3]}, WoE(), {}, "'y' has 2 values that are neither 0 nor 1, such as 2"),
        ({"y": [0, 2, 3], "n": [1, 2, 2]}, WoE(), {"trials": "n"}, "1 values that are not between"),
        ({"y": [0, 2, 3], "n": [0, 0, 5]}, Mean(), {"trials": "n"}, "not 0 though their trials"),
        (
            {"y": [0, 1, 1], "w": [1, -4, -5]},
            Mean(),
            {"weight": "w"},
            "'w' has 2 .* negative, such as -4",
        ),
        (
            {"y": ["a", "c", None]},
            Mean(),
            {"classes": ["a", "b"]},
            "1 values that are not in classes, such as c",
        ),
    ],
)
def test_labels_that_do_not_fit(repo, rows, statistic, target, message):
    with pytest.raises(DataError, match=f"'risk'.*{message}"):
        fit(repo, {"k": ["a"] * 3, **rows}, statistic, **target)


def test_the_contributors_how_to_is_true(tmp_path):
    """The file from docs/contributing.md, put in a copy of the package, is a working statistic."""
    page = (Path(__file__).parent.parent / "docs/contributing.md").read_text()
    package = shutil.copytree(Path(feast_encodings.__file__).parent, tmp_path / "feast_encodings")
    (package / "definitions/statistics/rms.py").write_text(
        page.split("```python")[1].split("```")[0]
    )
    script = f"""
from repos import Repo, day
from feast_encodings import Expanding, KFold, LeaveOneOut, Ordered, RootMeanSquare
repo = Repo({str(tmp_path / "repo")!r})
frame = repo.write({{"k": list("aaa"), "y": [1, 7, 5], "fold": [0, 1, 2]}})
fitted = KFold("id", fold_column="fold"), LeaveOneOut("id"), Ordered("id", order_by="id")
for scheme in *fitted, Expanding(None):
    view = repo.apply(scheme=scheme, statistics={{"rms": RootMeanSquare()}})
    repo.materialize()
    assert repo.offline(frame, view).k_rms[2] == repo.online({{"k": ["a"]}}, view)["k_rms"][0] == 5
"""
    run(sys.executable, "-c", script, env={"PYTHONPATH": f"{tmp_path}:{Path(__file__).parent}"})
