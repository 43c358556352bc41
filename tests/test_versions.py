"""Build, promote, roll back, materialize."""

import hashlib
import json
import shutil
import sqlite3
from datetime import UTC, datetime

import pandas as pd
import pytest

from feast_encodings import Count, Expanding, KFold, Mean, RequestError, VersionError
from repos import DAY, HOUR, Repo, day

ROWS = {"k": ["a"] * 10, "y": [1, 0] * 5}


@pytest.fixture
def view(repo):
    """One label a day, so that the count online tells the live version's cutoff."""
    repo.write(ROWS)
    return repo.apply(statistics={"n": Count()})


def served(repo, feature="risk:k_n"):
    return repo.online({"k": ["a"]}, feature)["k_n"][0]


def test_build_promote_and_roll_back(repo, view):
    encodings = repo.encodings
    assert (encodings.live("risk"), encodings.versions("risk")) == (None, [])
    built = [encodings.build("risk", cutoff=day(n)) for n in (2, 4, 6)]
    assert [(v.id, v.cutoff) for v in built] == [("v1", day(2)), ("v2", day(4)), ("v3", day(6))]
    assert (encodings.live("risk"), encodings.versions(view)) == (None, built)
    for version, count in (("v2", 4), ("v1", 2), ("v3", 6), ("v3", 6)):
        encodings.promote("risk", version)
        assert (encodings.live("risk").id, served(repo)) == (version, count)
    assert (encodings.rollback("risk").id, served(repo)) == ("v1", 2)
    assert (encodings.rollback("risk").id, served(repo)) == ("v2", 4)
    with pytest.raises(VersionError, match="nothing to roll back to"):
        encodings.rollback("risk")
    assert served(repo) == 4


def test_the_same_definition_data_and_cutoff_give_the_same_version(repo, view):
    first = repo.encodings.build("risk", day(5))
    repo.write(ROWS)
    repo.apply(statistics={"n": Count()}, description="new", tags={"team": "risk"})
    assert repo.encodings.build("risk", day(5) + HOUR) == first
    repo.write(ROWS | {"y": [0] * 10})
    assert repo.encodings.build("risk", day(5)).id == "v2"
    repo.apply(statistics={"n": Count(window=DAY)})
    assert repo.encodings.build("risk", day(5)).id == "v3"


def test_a_fitted_view_gets_no_new_version_from_the_mere_passing_of_time(repo):
    repo.write(ROWS)
    repo.apply(scheme=KFold("id"))
    first = repo.encodings.build("risk")
    assert repo.encodings.build("risk") == first
    repo.materialize(datetime(2100, 1, 1))
    assert repo.encodings.versions("risk") == [first]


def test_the_manifest_describes_its_files_and_they_never_change(repo, view):
    repo.write(ROWS | {"y": [None] + [1] * 9})
    repo.materialize(day(5))
    folder = repo.path / "data/encodings/shop/risk"
    files = {path: path.read_bytes() for path in folder.rglob("*.*")}
    manifest = json.loads(files[folder / "versions/v1.json"])
    assert manifest["format"] == 2
    assert manifest["definition"]["scheme"]["type"] == "Expanding"
    assert manifest["rows"] == {
        "read": 10,
        "used": 4,
        "skipped": {"no label": 1, "after the cutoff": 5},
    }
    assert manifest["source"]["fingerprint"]
    assert manifest["hash_algorithm"]
    (values,) = manifest["values"][0]["files"]
    for table in [*manifest["pieces"][0]["tables"], values]:
        content = files[folder / f"tables/{table['sha256']}.parquet"]
        assert hashlib.sha256(content).hexdigest() == table["sha256"]
    values = pd.read_parquet(folder / f"tables/{values['sha256']}.parquet")
    assert values[["k", "k_n"]].to_dict("list") == {"k": ["a"], "k_n": [4]}

    repo.write(ROWS)
    repo.materialize(day(8))
    repo.encodings.rollback("risk")
    assert {path: path.read_bytes() for path in files} == files


def test_materialize_ignores_start_applies_the_lag_and_caps_end_at_now(repo):
    repo.write(ROWS)
    repo.apply(scheme=Expanding(every=DAY, lag=2 * HOUR), statistics={"n": Count()})
    repo.store.materialize(day(4), day(5) + HOUR)
    assert (repo.encodings.live("risk").cutoff, served(repo)) == (day(4), 4)
    repo.materialize(datetime(2100, 1, 1))
    assert repo.encodings.live("risk").cutoff <= datetime.now(UTC)


def test_an_older_range_after_a_newer_leaves_the_newer_live(repo, view):
    repo.materialize(day(8))
    repo.store.materialize(day(0), day(3))
    assert (repo.encodings.live("risk").id, served(repo)) == ("v1", 8)


def test_a_late_row_is_served_after_the_next_materialize(repo, view):
    repo.materialize(day(10))
    times = [*map(day, range(10)), day(7)]
    repo.write({"k": ["a"] * 11, "y": [1] * 11, "event_timestamp": times})
    assert served(repo) == 10
    assert repo.offline({"k": ["a"], "event_timestamp": day(10)}, view).k_n[0] == 11
    repo.materialize(day(10))
    assert served(repo) == 11


def test_a_category_that_leaves_the_source_leaves_the_online_store(repo, view):
    repo.materialize(day(10))
    repo.write(ROWS | {"k": ["b"] * 10})
    repo.materialize(day(10))
    assert served(repo) == 0


def test_with_nothing_live_a_read_names_the_command(repo):
    frame = repo.write(ROWS)
    view = repo.apply(scheme=KFold("id"))
    with pytest.raises(VersionError, match=r"'risk'.*feast materialize"):
        repo.online({"k": ["a"]}, view)
    with pytest.raises(VersionError, match="feast-encodings build risk --promote"):
        repo.offline(frame, view)


def test_a_lost_row_is_an_error_and_materialize_restores_it(repo, view):
    repo.materialize(day(5))
    with sqlite3.connect(repo.path / "data/online.db") as online:
        (table,) = online.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchone()
        online.execute(f"DELETE FROM {table} WHERE hex(entity_key) NOT LIKE '%' || hex('live')")
    with pytest.raises(VersionError, match="lost rows of version v1"):
        served(repo)
    repo.materialize(day(5))
    assert served(repo) == 5


def test_the_job_and_the_response_say_which_version_answered(repo):
    frame = repo.write(ROWS)
    repo.store.apply(
        [repo.view(name="timed"), repo.view(scheme=KFold("id"), statistics={"n": Count()})]
    )
    repo.materialize(day(3))
    repo.materialize(day(6))
    features = ["risk:k_n", "timed:k_mean"]
    job = repo.store.get_historical_features(frame, features)
    assert job.encoding_versions == {"risk": "v2", "timed": None}
    response = repo.store.get_online_features(
        features, [{"k": "a"}], include_feature_view_version_metadata=True
    )
    assert response.encoding_versions == {"risk": "v2", "timed": "v2"}
    metadata = response.proto.metadata.feature_view_metadata
    assert [(view.name, view.version) for view in metadata] == [("risk", 2), ("timed", 2)]
    assert response.to_dict(include_event_timestamps=True)["k_n__ts"] == [day(6).timestamp()]


def test_after_a_definition_changes_the_live_version_serves_on(repo, view):
    repo.materialize(day(5))
    repo.apply(statistics={"n": Count(window=DAY), "m": Mean()})
    assert served(repo) == 5
    with pytest.raises(VersionError, match="v1, has no feature 'k_m'"):
        repo.online({"k": ["a"]}, "risk:k_m")
    repo.materialize(day(5))
    assert served(repo) == 1


def test_serving_needs_no_artifacts_and_no_source(repo, view):
    repo.materialize(day(5))
    shutil.rmtree(repo.path / "data/encodings")
    (repo.path / "events.parquet").unlink()
    repo.store = repo.fresh_store()
    assert served(repo) == 5


def test_a_removed_view_loses_its_online_rows_and_keeps_its_versions(repo, view):
    repo.materialize(day(5))
    assert served(repo) == 5
    repo.store.apply([], objects_to_delete=[view], partial=False)
    repo.apply(statistics={"n": Count()})
    assert repo.encodings.live("risk") is None
    with pytest.raises(VersionError, match="no version is online"):
        served(repo)
    repo.encodings.promote("risk", "v1")
    assert served(repo) == 5


def test_the_path_setting_and_a_repo_elsewhere_than_the_cwd(tmp_path):
    repo = Repo(tmp_path / "repo", encodings={"path": "../kept", "memory_limit": "1GB"})
    repo.write(ROWS)
    repo.apply(name="risk-v.2")
    repo.materialize()
    assert (tmp_path / "kept/shop/risk-v.2/versions/v1.json").exists()
    assert repo.online({"k": ["a"]}, "risk-v.2:k_mean")["k_mean"] == [0.5]


def test_unknown_names(repo, view):
    with pytest.raises(RequestError, match="'riks' is not an encoding view.*risk"):
        repo.encodings.build("riks")
    repo.materialize()
    for version in ("v7", "../v1", 1):
        with pytest.raises(VersionError, match="has no version.*latest are v1"):
            repo.encodings.promote("risk", version)
