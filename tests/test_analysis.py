"""audit, explain, tune, rank, diff and drift. Each fault is planted, and must be caught."""

import math
from datetime import UTC, datetime, timedelta  # noqa: F401
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import requests

from feast_encodings import (
    Count,
    DriftError,
    Expanding,
    Key,
    KFold,
    LeaveOneOut,
    Mean,
    Ordered,
    Std,
)
from feast_encodings.kernel.visibility import Timeline
from feast_encodings.serving import writer
from repos import DAY, HOUR, START, day, ours
from servers import feast_serve


def events(n=4_000, categories=40, m=60, seed=0):
    """Beta-binomial with a true smoothing of m; `noise` has no signal."""
    random = np.random.default_rng(seed)
    k, rates = random.integers(0, categories, n), random.beta(0.3 * m, 0.7 * m, categories)
    return pd.DataFrame(
        {
            "k": k,
            "noise": random.integers(0, 5, n),
            "y": (random.random(n) < rates[k]).astype(int),
            "event_timestamp": pd.Timestamp(START) + pd.to_timedelta(random.random(n) * 30, "D"),
        }
    )


def findings(repo, code):
    report = ours("-c", repo.path, "audit", "risk", "--samples", 4, "--json", code=code)
    return [check["name"] for check in report["checks"] if check["result"] == "finding"]


@pytest.mark.parametrize("scheme", [Expanding(DAY), KFold("id"), Ordered("id", permutations=2)])
def test_a_sound_view_passes_the_audit(repo, scheme):
    repo.write(events())
    repo.apply(keys=["k"], scheme=scheme, statistics={"m": Mean(), "n": Count(), "s": Std()})
    repo.materialize(datetime.now(UTC))
    assert findings(repo, 0) == []
    assert "kept every bit" in ours("-c", repo.path, "audit", "risk", "--samples", 1)


def test_the_audit_catches_an_engine_that_shows_the_future(repo):
    repo.write(events())
    repo.apply()
    slot = Timeline.slot
    with patch.object(Timeline, "slot", lambda *args: f"{slot(*args)} - 1"):
        assert findings(repo, 1) == ["label flips"]


def test_the_audit_fails_leave_one_out(repo):
    repo.write(events())
    repo.apply(scheme=LeaveOneOut("id"))
    assert findings(repo, 1) == ["label read-back"]


def test_the_audit_catches_skew_staleness_and_a_key_set_after_the_outcome(repo):
    repo.write(events().assign(status=lambda rows: rows.y))
    repo.apply(keys=["k", "status"])
    packed = writer.packed
    with patch.object(writer, "packed", lambda keys, rows, at: packed(keys, rows * 0, at)):
        repo.materialize(day(40))
    assert findings(repo, 1) == ["keys that leak", "online equals offline", "freshness"]
    assert "not an encoding view" in ours("-c", repo.path, "audit", "other", code=2)


def test_the_audit_shows_what_in_sample_encoding_would_claim(repo):
    repo.write(events(categories=2_000, m=1e6))
    repo.apply(scheme=KFold("id"))
    (score,) = repo.encodings.audit("risk", samples=1).overstatements
    assert score.naive > 0.85
    assert score.held_out == pytest.approx(0.5, abs=0.04)


def test_explain(repo):
    repo.write({"city": list("aaab"), "state": list("xxxy"), "y": [1, 1, 0, 0]})
    view = repo.apply(
        keys=["state", Key("city", parent="state")], statistics={"m": Mean(2, min_count=2)}
    )
    repo.materialize(day(3))
    repo.materialize(day(9))

    def explained(*args):
        return ours("-c", repo.path, "explain", "risk", *args, "--json")

    found = explained("state=x", "city=a")
    state, city = found["features"]
    assert (found["version"], found["cutoff"]) == ("v2", "2020-01-10T00:00:00Z")
    expected = {
        "value": 0.6,
        "count": 3,
        "sum": 2,
        "raw_mean": 2 / 3,
        "prior": 0.5,
        "shrinkage": 0.4,
    }
    assert {name: state[name] for name in expected} == pytest.approx(expected)
    assert (city["parent"], city["prior"], city["fallback"]) == ("state=x", state["value"], None)
    assert [city["value"]] == repo.online({"state": ["x"], "city": ["a"]}, view)["city_m"]
    assert explained("state=y")["features"][0]["fallback"] == "too few labels"
    assert explained("state")["features"][0]["fallback"] == "unseen category"
    assert explained("state=x", "--version", "v1")["features"][0]["prior"] == pytest.approx(2 / 3)
    then = explained("state=x", "--at", "2020-01-03T12:00")
    assert (then["version"], then["features"][0]["count"]) == (None, 2)
    assert "raw mean" in ours("-c", repo.path, "explain", "risk", "state=x")
    assert "out of: state, city" in ours("-c", repo.path, "explain", "risk", "town=a", code=2)


@pytest.mark.parametrize("scheme", [KFold("id"), LeaveOneOut("id"), Expanding(DAY)])
@pytest.mark.parametrize("m", [4, 40])
def test_tune_finds_the_true_smoothing(repo, scheme, m):
    repo.write(events(60_000, 1_500, m))
    repo.apply(scheme=scheme)
    (key,) = repo.encodings.tune("risk", half_lives=[None]).keys
    assert m / 2 <= key.best.smoothing <= m * 2
    assert len(key.curve) == 20


def test_tune_finds_decay_and_prints_a_definition_that_works(repo):
    rows, random = events(20_000, 10), np.random.default_rng(1)
    moods = random.random((10, 31))[rows.k, rows.event_timestamp.dt.day - 1]
    repo.write(rows.assign(y=(random.random(len(rows)) < moods).astype(int)))
    repo.apply(
        keys=["k", "noise"], scheme=Expanding(HOUR), statistics={"rate": Mean(), "n": Count()}
    )
    printed = ours("-c", repo.path, "tune", "risk")
    keys = eval(printed[printed.index("keys=") + 5 :])
    assert keys[0].statistics["rate"] == Mean()
    assert keys[0].statistics["tuned"].half_life <= 4 * HOUR
    as_json = ours("-c", repo.path, "tune", "risk", "--smoothing", 5, "--half-life", 1, "--json")
    assert "Mean(half_life=timedelta(hours=1), smoothing=5.0)" in as_json["definition"]
    assert [f.name for f in repo.apply(keys=keys).features][:3] == ["k_rate", "k_n", "k_tuned"]


def test_tune_says_when_it_ends_at_the_edge_and_keeps_a_mean_at_its_own_horizon(repo):
    repo.write(events(m=2_000))
    view = repo.apply(statistics={"rate_3h": Mean(half_life=3 * HOUR), "rate": Mean(prior=0.3)})
    (key,) = repo.encodings.tune(view, smoothings=[1, 2], memories=[None, 1]).keys
    assert key.at_edge == ["smoothing"]
    assert eval(key.definition).statistics == view.encoding.statistics | {
        "rate": Mean(2, prior=0.3)
    }
    printed = ours("-c", repo.path, "tune", "risk", "--memory", 1, "--memory", 2, "--smoothing", 5)
    assert "the best memory is at the edge of the grid" in printed


def test_rank_goes_by_held_out_gain_at_the_best_horizon(repo):
    rows, random = events(20_000, 3), np.random.default_rng(1)
    moods = 0.5 + 0.3 * (-1.0) ** (rows.k + rows.event_timestamp.dt.day)
    y = (random.random(len(rows)) < moods).astype(int)
    repo.write(rows.assign(y=y, noise=random.integers(0, 4_000, len(rows))))
    view = repo.view(keys=["noise", "k"], scheme=Expanding(HOUR))
    first, last = repo.encodings.rank(view)
    assert (first.key, first.band, last.band) == ("k", "strong", "useless")
    assert first.horizon != "all history"
    assert first.information_value < 0.02 < 0.3 < last.information_value
    assert repo.encodings.audit(view, samples=1).ok


LEAKS = {
    "the label with noise": lambda y, random: y ^ (random.random(len(y)) < 0.05),
    "set for some positives": lambda y, random: y * (random.random(len(y)) < 0.4),
    "one of many reasons": lambda y, random: y * random.integers(1, 30, len(y)),
}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("scheme", [Expanding(DAY), KFold("id")])
def test_a_key_that_is_set_after_the_outcome_is_suspect_and_a_strong_one_is_not(repo, leak, scheme):
    rows = events(m=2)
    repo.write(rows.assign(status=LEAKS[leak](rows.y, np.random.default_rng(1))))
    view = repo.view(keys=["k", "status"], scheme=scheme)
    (finding,) = repo.encodings.audit(view, samples=1).findings
    assert finding.detail.startswith("'status'")
    bands = {each.key: each.band for each in repo.encodings.rank(view)}
    assert bands == {"k": "strong", "status": "suspect a leak"}


def test_a_key_cut_from_a_numeric_label_is_suspect_and_one_that_explains_most_of_it_is_not(repo):
    rows = events()
    y = rows.k + np.random.default_rng(1).normal(0, 3, len(rows))
    repo.write(rows.assign(y=y, tier=y // 10))
    (finding,) = repo.encodings.audit(repo.view(keys=["k", "tier"]), samples=1).findings
    assert finding.detail.startswith("'tier'")


def test_a_key_of_fractional_numbers_is_pointed_to_bins(repo):
    rows = events()
    repo.write(
        rows.assign(
            amount=np.random.default_rng(1).lognormal(3, 1, len(rows)),
            id_=rows.index * 1.0,
            half=rows.k / 2,
        )
    )
    view = repo.view(keys=["amount", "id_", "half", Key("amount", name="cut", bins=[20])])
    (advice,) = [each.advice for each in repo.encodings.rank(view) if each.advice]
    assert eval(advice[advice.index("Key(") :]).bins == {"amount": pytest.approx([10, 20, 39], 0.1)}
    assert [
        c.detail for c in repo.encodings.audit(view, samples=1).checks if "bins" in c.detail
    ] == [advice]


def test_the_tools_use_the_view_that_they_are_given(repo):
    repo.write(events())
    repo.apply()
    repo.materialize(day(40))
    edited, encodings = repo.view(keys=["noise"]), repo.encodings
    for view, key in ((edited, "noise"), ("risk", "k")):
        assert [each.key for each in encodings.rank(view)] == [key]
        assert [each.key for each in encodings.tune(view, half_lives=[None]).keys] == [key]
        assert [each.key for each in encodings.audit(view, samples=1).overstatements] == [key]
    assert "noise_mean over time" in encodings.report(edited, repo.path / "page.html").read_text()


def test_rank(repo):
    rows = events(categories=300, m=5)
    repo.write(rows)
    repo.apply(keys=["noise", "k"], scheme=KFold("id"))
    strong, weak = ours("-c", repo.path, "rank", "risk", "--json")
    assert (strong["key"], strong["categories"], weak["band"]) == ("k", 300, "useless")
    assert strong["rare_share"] == (rows.k.value_counts() < 10).mean()
    repo.write(rows.assign(y=rows.k * 1.5))
    strong, weak = repo.encodings.rank("risk")
    assert (strong.key, strong.information_value) == ("k", None)
    assert strong.loss_reduction > 0.5 > 0.01 > weak.loss_reduction
    assert "loss reduction" in ours("-c", repo.path, "rank", "risk")


def test_diff_and_drift(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    repo.write({"k": list("aaaabbbb"), "y": [1, 1, 1, 1, 0, 0, 0, 0]})
    repo.apply(statistics={"m": Mean(0), "n": Count()})
    repo.materialize()
    later = repo.write({"k": [*"aabbbbbc", None, None], "y": [1, 0, 0, 0, 0, 0, 0, 1, 0, 0]})
    repo.encodings.build("risk")
    psi = sum((q - p) * math.log(q / p) for p, q in [(0.5, 0.2), (1e-4, 0.1), (1e-4, 0.2)])

    later.to_csv("later.csv", index=False)
    results = [
        repo.encodings.diff("risk", "v1", "v2"),
        *(repo.encodings.drift("risk", data) for data in (later, "later.csv")),
    ]
    for result in results:
        (key,) = result.keys
        assert (key.psi, key.unseen_rate, *key.null_rate) == pytest.approx((psi, 0.3, 0, 0.2))
        assert (result.priors, key.movers[0].category) == (([0.5], [0.2]), "a")
    (feature,) = results[0].keys[0].features
    assert feature.change == pytest.approx(0.2 * 0.5 + 0.1 * 0.5 + 0.2 * 0.5)
    assert {mover.category for mover in feature.movers} == {"a", "c", "(null)"}
    assert results[1].keys[0].features[0].change == pytest.approx(0.5 - 0.35)

    assert "the PSI of 'k' is" in ours("diff", "risk", "v1", "v2", code=1)
    ours("diff", "risk", "v1", "v1")
    ours("drift", "risk", "--data", "later.csv", "--max-psi", 9)
    reasons = ours(
        "drift",
        "risk",
        "--data",
        "events.parquet",
        "--max-psi",
        9,
        "--max-unseen",
        0.1,
        "--json",
        code=1,
    )["reasons"]
    assert reasons == ["the unseen rate of 'k' is 0.3, over 0.1"]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda y: 1 - y, "relative change in 'k_mean'"),
        (lambda y: y * 0, "relative change"),
        (lambda y: y * np.nan, "no labels"),
    ],
)
def test_a_bad_version_is_held_back(repo, damage, reason):
    repo.write(rows := events())
    repo.apply(max_drift=0.3)
    for end in (28, 29):
        repo.materialize(day(end))
    repo.write(rows.assign(y=damage(rows.y)))
    with pytest.raises(DriftError, match=f"v3 was held back and v2 stays live.*{reason}"):
        repo.materialize(day(30))
    repo.apply()
    assert reason in ours("-c", repo.path, "promote", "risk", "v3", "--max-drift", 0.3, code=1)
    assert repo.encodings.live("risk").id == "v2"
    ours("-c", repo.path, "promote", "risk", "v3", "--max-drift", "inf")


def test_metrics_of_feast_serve(repo):
    repo.write(events())
    repo.apply()
    repo.materialize(day(40))
    body = {"features": ["risk:k_mean"], "entities": {"k": [1, 2, 3, 999]}}
    with feast_serve(repo.path, "--metrics") as url:
        requests.post(f"{url}/get-online-features", json=body, timeout=60).raise_for_status()
        lines = requests.get("http://127.0.0.1:8000/metrics", timeout=60).text.splitlines()
    series = {
        line.split("{")[0]: float(line.split()[-1])
        for line in lines
        if line.startswith("feast_encodings")
    }
    assert series == {
        "feast_encodings_lookups_total": 4,
        "feast_encodings_unseen_total": 1,
        "feast_encodings_unseen_rate": 0.25,
        "feast_encodings_version_age_seconds": pytest.approx(
            (datetime.now(UTC) - day(40)).total_seconds(), abs=120
        ),
    }
