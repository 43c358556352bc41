"""suggest, on data in which the right definition is planted."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from feast_encodings import Encodings, Expanding, KFold, RequestError, Target
from repos import DAY, HOUR, START, ours

N, DAYS = 6_000, 120


@pytest.fixture(autouse=True)
def _one_thread():
    """The model's threads crawl while other tests hold the cores."""
    with threadpool_limits(1, "openmp"):
        yield


def table(effect, *, binary=True):
    random = np.random.default_rng(0)
    days = np.sort(random.random(N)) * DAYS
    rows = pd.DataFrame(
        {
            "k": random.integers(0, 12, N),
            "other": random.integers(0, 12, N),
            "noise": random.integers(0, 2_000, N).astype(str),
            "amount": random.lognormal(3, 1, N),
            "event_timestamp": START + pd.to_timedelta(days, "D").round("s"),
        }
    )
    signal = effect(rows, days, random)
    y = random.random(N) < 1 / (1 + np.exp(-signal)) if binary else signal + random.normal(size=N)
    return rows.assign(y=y.astype(float))


def moods(rows, days, random):
    """Each category's rate changes every four days."""
    return random.normal(0, 1.5, (12, DAYS))[rows.k, (days // 4).astype(int)]


def test_it_finds_a_short_horizon_drops_noise_and_says_what_a_faster_refresh_gains(repo):
    repo.write(table(moods))
    given, steps = repo.view(keys=["k", "noise"], tags={"team": "risk"}, max_drift=5), []
    found = Encodings(repo.store, progress=lambda *step: steps.append(step)).suggest(given)
    evidence, encoding = found.evidence, found.view.encoding
    assert (evidence.metric, evidence.without_encodings) == ("AUC", 0.5)
    assert evidence.score > evidence.as_given + 0.1
    assert [key.prefix for key in encoding.keys] == ["k"]
    assert any(feature.statistic.horizon.decays for feature in encoding.features)
    assert evidence.faster[0].every == HOUR
    assert evidence.faster[0].score > evidence.score + 0.02
    assert len(steps) > len(evidence.trials)

    exec(found.code, pasted := {})
    assert pasted["risk"] == found.view
    assert pasted["risk"].tags["team"] == "risk"
    assert found.view.declaration.max_drift == 5
    repo.store.apply([found.view])
    repo.materialize()
    assert len(repo.online({"k": [1]}, found.view)) == 1 + len(encoding.features)


def test_it_finds_a_cross_and_bins(repo):
    def effect(rows, days, random):
        pairs = random.normal(0, 1, (12, 12))
        return pairs[rows.k, rows.other] - pairs.mean(1)[rows.k] + 1.5 * (rows.amount > 20)

    repo.write(table(effect))
    found = repo.encodings.suggest(repo.view(keys=["k", "other", "amount"]))
    keys = found.view.encoding.keys
    assert {"k", "other"} in [set(key.columns) for key in keys]
    assert {tuple(key.bins or ()) for key in keys if "amount" in key.columns} == {("amount",)}
    exec(found.code, pasted := {})
    assert pasted["risk"].encoding == found.view.encoding


def test_it_prefers_folds_where_a_running_mean_acts_as_a_clock(repo):
    def effect(rows, days, random):
        rows["season"] = 4 * np.sin(days / 9) + random.normal(0, 0.5, N)
        return 4 * np.sin(days / 9) + rows.k / 4

    repo.write(table(effect, binary=False))
    repo.apply(scheme=Expanding(7 * DAY))
    command = "-c", repo.path, "suggest", "risk", "--input", "season"
    assert "scheme=Expanding" in ours(*command)
    found = ours(*command, "--row-id", "id", "--json")
    assert "scheme=KFold(row_id='id')" in found["code"]
    assert found["metric"] == "RMSE"
    assert found["score"] < min(found["as_given"], found["without_encodings"])


def test_inputs_that_say_it_all_leave_one_feature(repo):
    repo.write(table(lambda rows, *_: rows.k / 2.0, binary=False))
    found = repo.encodings.suggest(repo.view(keys=["k", "other"]), inputs=["k", "noise"])
    assert len(found.view.features) == 1


@pytest.mark.parametrize(
    ("target", "metric"),
    [(Target("grade", classes=[0, 1, 2]), "log loss"), (Target("y", trials="trials"), "RMSE")],
)
def test_other_targets_and_a_short_time(repo, target, metric):
    rows = table(lambda rows, *_: rows.k / 3 - 2)
    repo.write(rows.assign(grade=rows.y + rows.k % 2, trials=3))
    view = repo.view(keys=["k", "other", "noise"], target=target, scheme=KFold("id"))
    found = repo.encodings.suggest(view, seconds=0.01).evidence
    assert (found.metric, len(found.trials)) == (metric, 1)
    assert found.score < found.without_encodings


def test_refusals(repo):
    repo.write(table(moods)[:50])
    view = repo.view(target=Target("y", delay=timedelta(0)))
    for options, message in [
        ({}, "a model needs 40 labels"),
        ({"inputs": ["y"]}, "not known before the label"),
        ({"inputs": ["amuont"]}, "Did you mean 'amount'"),
        ({"row_id": "k"}, "must be unique"),
    ]:
        with pytest.raises(ValueError, match=message):
            repo.encodings.suggest(view, **options)
    with pytest.raises(RequestError, match="above 0"):
        repo.encodings.suggest(view, seconds=0)
