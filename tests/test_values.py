"""Values that can be checked by hand."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from feast_encodings import Count, Expanding, KFold, Mean, Target
from feast_encodings.common.database import Database
from feast_encodings.keys.hashing import identities, seeded
from repos import DAY, HOUR, START, assert_close, day


def test_a_label_on_the_cutoff_is_hidden_and_one_just_before_is_seen(repo):
    midnight = pd.Timestamp(day(1))
    times = [midnight - pd.Timedelta(1, "ns"), midnight, midnight + pd.Timedelta(1, "ns")]
    repo.write(pd.DataFrame({"k": "a", "y": [1, 0, 0], "event_timestamp": times}))
    view = repo.apply(statistics={"n": Count()})
    readers = {"k": "a", "event_timestamp": [*times, day(2)]}
    assert list(repo.offline(readers, view).k_n) == [0, 1, 1, 3]
    view = repo.apply(statistics={"n": Count()}, scheme=Expanding(every=None))
    assert list(repo.offline(readers, view).k_n) == [0, 1, 2, 3]


def test_a_window_includes_its_start(repo):
    repo.write({"k": ["a"] * 4, "y": [1] * 4})
    view = repo.apply(statistics={"n": Count(window=2 * DAY)})
    readers = {"k": "a", "event_timestamp": list(map(day, range(8)))}
    assert list(repo.offline(readers, view).k_n) == [0, 1, 2, 2, 2, 1, 0, 0]


def test_with_no_visible_label_a_mean_is_null_or_the_fixed_prior(repo):
    repo.write({"k": ["a"], "y": [1]})
    view = repo.apply(statistics={"m": Mean(), "fixed": Mean(prior=0.3), "n": Count()})
    repo.materialize(START)
    expected = {"k": ["a"], "k_m": [None], "k_fixed": [0.3], "k_n": [0]}
    assert repo.online({"k": ["a"]}, view) == expected
    job = repo.store.get_historical_features(
        pd.DataFrame({"k": ["a"], "event_timestamp": [day(-1)]}),
        [f"risk:{f.name}" for f in view.features],
    )
    assert job.to_arrow().drop_columns("event_timestamp").to_pydict() == expected


@pytest.mark.parametrize("every", [None, HOUR, 40 * DAY])
def test_decay_is_exact_over_years_of_one_hour_half_lives(repo, every):
    random = np.random.default_rng(1)
    hours = np.sort(random.integers(0, 5 * 8760, 6_000))
    y = random.random(len(hours))
    repo.write(
        {"k": ["a"] * len(y), "y": y, "event_timestamp": [START + int(h) * HOUR for h in hours]}
    )
    statistics = {"n": Count(half_life=HOUR), "m": Mean(smoothing=0, half_life=HOUR)}
    view = repo.apply(scheme=Expanding(every=every), statistics=statistics)
    asked = random.integers(2_000, 6 * 8760, 3_000)
    actual = repo.offline(
        {"k": "a", "event_timestamp": [START + int(h) * HOUR for h in asked]}, view
    )

    step, since_epoch = (every or HOUR) // HOUR, int(START.timestamp()) // 3600
    counts, means = [], []
    for cutoff in (asked + since_epoch) // step * step - since_epoch:
        ages = (cutoff - hours)[hours < cutoff]
        counts.append(np.sum(0.5**ages))
        means.append(np.average(y[: len(ages)], weights=0.5 ** (ages - ages.min())))
    np.testing.assert_allclose(actual.k_n, counts, rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(actual.k_m, means, rtol=1e-12)


def test_where_picks_the_rows_and_reads_columns_of_any_case(repo):
    repo.write({"k": ["a"] * 4, "y": [1, 1, 0, 0], "Order Month": [1, 2, 3, None]})
    view = repo.apply(where='"order month" <= 2 -- the first two', statistics={"n": Count()})
    repo.materialize()
    assert repo.online({"k": ["a"]}, view)["k_n"] == [2]
    assert repo.encodings.live("risk").rows.skipped == {"where": 2}


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["fraud", "ok", None, "ok"], "fraud"),
        ([True, False, None, False], None),
        ([1.0, 0.0, float("nan"), 0.0], None),
        ([2, 1, None, 3], 2),
        (pa.array(["fraud", "ok", None, "ok"]).dictionary_encode(), "fraud"),
    ],
)
def test_target_types(repo, labels, positive):
    repo.write({"k": ["a"] * 4, "y": labels})
    target = Target("y", positive=positive, delay=timedelta(0))
    view = repo.apply(target=target, statistics={"m": Mean(smoothing=0), "n": Count()})
    repo.materialize()
    found = repo.online({"k": ["a"]}, view)
    assert_close(found["k_m"] + found["k_n"], [1 / 3, 3])


def test_folds_are_even_and_depend_on_the_seed(repo):
    frame = repo.write(
        {"k": ["a"] * 10_000, "y": [1] * 10_000, "event_timestamp": [START] * 10_000}
    )
    outside = []
    for seed in (0, 1):
        view = repo.apply(scheme=KFold("id", seed=seed), statistics={"n": Count()})
        repo.materialize()
        outside.append(repo.offline(frame, view).k_n)
        assert outside[-1].between(7_850, 8_150).all()
    assert abs(np.corrcoef(*outside)[0, 1]) < 0.05


def test_the_hashes_behind_folds_never_change():
    def hashes(values):
        return seeded(identities(pa.chunked_array([values]), Database()), 0).tolist()

    assert (
        hashes([0, 1, -1])
        == hashes([0.0, 1.0, -1.0])
        == [12035550249420947055, 627405149472732430, 3303439293501059696]
    )
    assert hashes(pa.array(["", "é"], pa.large_string())) == [
        5537948975013181129,
        6328483399895824107,
    ]
