"""A pinned view never changes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from feast import FeatureService

from feast_encodings import Count, Expanding, KFold, Mean, RequestError, Std, VersionError
from repos import DAY, HOUR, START, Repo, assert_identical, day

FIXTURE = Path(__file__).parent / "stored/format-1"


def events(seed):
    random, n = np.random.default_rng(seed), 500
    times = [START + int(h) * HOUR for h in random.integers(0, 240, n)]
    return {
        "k": random.choice(list("abcdef"), n),
        "y": random.normal(size=n),
        "event_timestamp": times,
    }


@pytest.mark.parametrize("scheme", [KFold("id"), Expanding(DAY)])
def test_a_pin_is_served_beside_the_live_view_whatever_happens_to_it(deployed, scheme):
    repo = deployed()
    rows = repo.write(events(0))
    decay = {"half_life": DAY} if isinstance(scheme, Expanding) else {}
    view = repo.apply(scheme=scheme, statistics={"m": Mean(**decay), "s": Std()})
    repo.materialize(day(20))
    trained, served = repo.offline(rows, view), repo.online({"k": ["a", "new"]}, view)

    repo.write(events(1))
    view = repo.view(keys=["k"], statistics={"m": Mean(1), "n": Count()})
    pinned = view.pin("v1")
    repo.store.apply(
        [view, pinned, FeatureService(name="both", features=[view, pinned[["k_m", "k_s"]]])]
    )
    repo.materialize(day(30))
    both = repo.online(
        {"k": ["a", "new"]}, repo.store.get_feature_service("both"), full_feature_names=True
    )
    assert both["risk_v1__k_m"] == served["k_m"] != both["risk__k_m"]

    (repo.path / "events.parquet").unlink()
    repo.store.apply([pinned := view.pin("v1")], objects_to_delete=[view], partial=False)
    repo.store = repo.fresh_store()
    repo.materialize(day(40))
    pd.testing.assert_frame_equal(repo.offline(rows, pinned), trained, check_exact=True)
    assert repo.online({"k": ["a", "new"]}, pinned) == served
    with pytest.raises(RequestError, match="pinned to v1 and never changes"):
        repo.encodings.build("risk_v1")


def test_a_pin_to_a_missing_version_fails_at_apply(repo):
    repo.write(events(0))
    view = repo.apply()
    repo.materialize()
    with pytest.raises(VersionError, match="'risk_v7'.*'risk' has no version 'v7'"):
        repo.store.apply([view.pin("v7")])
    assert [view.name for view in repo.fresh_store().list_feature_views()] == ["risk"]


def test_a_repo_stored_in_format_1_opens_whole(tmp_path):
    """Its registry, online store and versions. No release may rewrite these files."""
    repo = Repo(shutil.copytree(FIXTURE, tmp_path / "repo"))
    for view in ("timed_v1", "fitted"):
        expected = pd.read_parquet(repo.path / f"{view}.parquet")
        names = [feature.name for feature in repo.store.get_feature_view(view).features]
        rows, refs = expected.drop(columns=names), [f"{view}:{name}" for name in names]
        pd.testing.assert_frame_equal(repo.offline(rows, refs), expected, rtol=1e-12)
        new = rows.id.isna()
        served = repo.online(rows[new][["k", "j"]].to_dict("list"), refs)
        for name in names:
            assert_identical(served[name], expected[name][new])
        assert repo.encodings.verify(view).ok
    assert repo.encodings.rollback("fitted").id == "v1"
