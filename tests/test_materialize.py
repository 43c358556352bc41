"""Feast's materialize calls: one view's failure stops no other, and reads go on throughout."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import requests
from feast import Entity, FeatureView, FeatureViewState, Field, FileSource, ValueType
from feast.infra.common.materialization_job import MaterializationJobStatus
from feast.infra.compute_engines.local.compute import LocalComputeEngine, LocalComputeEngineConfig
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.types import Int64

from feast_encodings import Count, DriftError, EncodingError, Mean
from feast_encodings.lifecycle.views import LiveView
from repos import DAY, Repo, day, run
from servers import feast_serve

KEY = Entity(name="k", value_type=ValueType.STRING)


def source(name):
    return FileSource(name=name, path=f"{name}.parquet", timestamp_field="event_timestamp")


def ordinary(name, **options):
    schema = [Field(name="y", dtype=Int64)]
    return FeatureView(
        name=name, entities=[KEY], schema=schema, source=source(name), ttl=36_500 * DAY, **options
    )


def fill(repo, **options):
    """Every view has a source of its own, with a row each day. `risk` is first in Feast's order."""
    for name in ("risk", "later", "plain", "other"):
        repo.write({"k": ["a"] * 9, "y": range(9)}, name)
    statistics = {"n": Count(), "mean": Mean()}
    risk = repo.view(source=source("risk"), statistics=statistics, **options)
    later = repo.view(name="later", source=source("later"), statistics=statistics)
    repo.store.apply([KEY, risk, later, ordinary("plain"), ordinary("other")])
    repo.materialize(day(2))
    return repo


@pytest.fixture(params=["file", "sql"])
def either(request, tmp_path):
    sql = {"registry": {"registry_type": "sql", "path": f"sqlite:///{tmp_path}/registry.sql"}}
    return Repo(tmp_path / "repo", **sql if request.param == "sql" else {})


def served(repo, *views):
    """The day up to which each is materialized, as a new process sees it."""
    store = repo.fresh_store()
    refs = [f"{view}:{'k_n' if view in ('risk', 'later') else 'y'}" for view in views]
    found = store.get_online_features(refs, [{"k": "a"}], full_feature_names=True).to_dict()
    return [found[ref.replace(":", "__")][0] for ref in refs]


def trained(repo):
    rows = repo.write({"k": ["a"], "event_timestamp": [day(1)]}, "rows")
    return repo.fresh_store().get_historical_features(rows, ["risk:k_n"]).to_df()["k_n"][0]


def ends(repo, view):
    return [end for _, end in repo.fresh_store().get_feature_view(view).materialization_intervals]


def busy(repo):
    views = repo.fresh_store().list_feature_views()
    return [view.name for view in views if view.state == FeatureViewState.MATERIALIZING]


@pytest.mark.parametrize("incremental", [True, False])
def test_a_view_that_is_held_back_stops_no_other(either, incremental):
    store = fill(either, max_drift=0).store
    with pytest.raises(DriftError, match="'risk'"):
        store.materialize_incremental(day(5)) if incremental else store.materialize(day(0), day(5))
    assert served(either, "risk", "later", "plain", "other") == [2, 5, 5, 5]
    assert ends(either, "plain") == ends(either, "other") == [day(2), day(5)]
    assert ends(either, "later") == busy(either) == []


def test_several_failures_are_all_named(either):
    fill(either)
    for name in ("risk", "plain"):
        (either.path / f"{name}.parquet").unlink()
    with pytest.raises(EncodingError, match="2 views failed") as raised:
        either.materialize(day(5))
    assert "- risk: " in str(raised.value)
    assert "- plain: FileNotFoundError" in str(raised.value)
    assert served(either, "risk", "later", "plain", "other") == [2, 5, 2, 5]
    assert (ends(either, "plain"), ends(either, "other")) == ([day(2)], [day(2), day(5)])


def test_the_command_goes_on_and_fails(repo):
    fill(repo, max_drift=0)
    result = repo.run("feast", "materialize-incremental", day(5).isoformat(), check=False)
    assert result.returncode
    assert "DriftError" in result.stderr
    assert served(repo, "risk", "later", "plain") == [2, 5, 5]


def test_an_ordinary_view_is_unreadable_only_in_its_own_turn(repo):
    fill(repo)
    seen, materialize = [], LocalComputeEngine.materialize

    def watched(engine, registry, task):
        seen.append((task.feature_view.name, busy(repo)))
        if len(seen) == 1:
            raise OSError("down")
        return materialize(engine, registry, task)

    with (
        patch.object(LocalComputeEngine, "materialize", watched),
        pytest.raises(OSError, match="down"),
    ):
        repo.materialize(day(5))
    assert sorted(seen) == [("other", ["other"]), ("plain", ["plain"])]


def test_an_engine_that_takes_batches_gets_the_ordinary_views_as_one(repo):
    fill(repo)
    batches, materialize = [], LocalComputeEngine.materialize

    def watched(engine, registry, tasks):
        batches.append({task.feature_view.name for task in tasks})
        return materialize(engine, registry, tasks)

    with patch.multiple(LocalComputeEngine, materialize=watched, supports_batch=True):
        repo.materialize(day(5))
    assert batches == [{"plain", "other"}]
    assert served(repo, "risk", "plain") == [5, 5]
    assert ends(repo, "plain") == [day(2), day(5)]


class JobEngineConfig(LocalComputeEngineConfig):
    type: str


class JobEngine(LocalComputeEngine):
    """As Feast's engines on Kubernetes: one job takes all the views, and records what it did."""

    supports_batch = applies_materialization = True
    DRIVER = """
import sys, feast, pandas as pd, tqdm, yaml
config = yaml.safe_load(open("feature_store.yaml")) | {"batch_engine": "local"}
store, end = feast.FeatureStore(".", feast.RepoConfig(**config)), pd.Timestamp(sys.argv[1])
for view in map(store.get_feature_view, sys.argv[2:]):
    span = end.replace(day=1), end
    store.provider.materialize_single_feature_view(
        store.config, view, *span, store.registry, "shop", lambda n: tqdm.tqdm(total=n)
    )
    store.registry.apply_materialization(view, "shop", *span)
open("submitted", "a").write(" ".join(sorted(sys.argv[2:])) + ";")"""

    def materialize(self, registry, tasks, **options):
        names, repo = [task.feature_view.name for task in tasks], self.repo_config.repo_path
        run(sys.executable, "-c", self.DRIVER, tasks[0].end_time, *names, cwd=repo)
        return [LocalMaterializationJob(n, MaterializationJobStatus.SUCCEEDED) for n in names]


def test_an_engine_that_submits_whole_jobs_is_sent_no_encoding(repo):
    fill(repo).configure(batch_engine={"type": f"{__name__}.JobEngine"})
    repo.materialize(day(5))
    repo.store.materialize_incremental(day(6), ["risk"])
    assert (repo.path / "submitted").read_text() == "other plain;"
    assert served(repo, "risk", "later", "plain", "other") == [6, 5, 5, 5]
    assert (ends(repo, "plain"), busy(repo)) == ([day(2), day(5)], [])


def test_the_provider_still_materializes_a_single_view(repo):
    store = fill(repo).store
    for view in map(store.get_feature_view, ["risk", "plain"]):
        store.provider.materialize_single_feature_view(
            store.config, view, day(0), day(5), store.registry, "shop", None
        )
    assert served(repo, "risk", "plain") == [5, 5]
    assert ends(repo, "plain") == [day(2)]


def test_ordinary_views_keep_their_state(repo):
    store = fill(repo).store
    assert store.get_feature_view("plain").state == FeatureViewState.AVAILABLE_ONLINE
    store.set_feature_view_state("plain", FeatureViewState.MATERIALIZING)
    with pytest.raises(ValueError, match="MATERIALIZING"):
        served(repo, "plain")


def test_two_threads(either):
    store, together, materialize = fill(either).store, threading.Barrier(2), LiveView.materialize

    def in_step(view, end):
        live = materialize(view, end)
        together.wait(60)
        return live

    with patch.object(LiveView, "materialize", in_step), ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda v: store.materialize_incremental(day(5), [v]), ["risk", "later"]))
    either.materialize(day(6))
    assert served(either, "risk", "later") == [6, 6]
    assert ends(either, "risk") == ends(either, "later") == []
    assert ends(either, "plain") == [day(2), day(6)]


@pytest.mark.parametrize("state", ["MATERIALIZING", "GENERATED", "AVAILABLE_ONLINE", "CREATED"])
def test_a_state_left_in_the_registry_stops_nothing(repo, state):
    path = fill(repo).path / "data/registry.db"
    stored = Registry.FromString(path.read_bytes())
    (risk,) = (view for view in stored.feature_views if view.spec.name == "risk")
    risk.meta.state = FeatureViewState[state].to_proto()
    path.write_bytes(stored.SerializeToString())
    assert (served(repo, "risk"), trained(repo)) == ([2], 1)
    repo.fresh_store().materialize_incremental(day(5), ["risk"])
    assert served(repo, "risk") == [5]
    assert path.read_bytes() == stored.SerializeToString()


def test_reads_go_on_after_a_kill(repo):
    fill(repo).materialize(day(3))
    script = """
import datetime, os, feast
from feast_encodings.plugin.online.online_table import FeastTable
FeastTable.write = lambda *_: os.kill(os.getpid(), 9)
feast.FeatureStore(".").materialize_incremental(datetime.datetime(2020, 1, 6))"""
    assert (
        run(sys.executable, "-c", script, cwd=repo.path, check=False).returncode == -signal.SIGKILL
    )
    assert (served(repo, "risk", "plain", "other"), trained(repo)) == ([3, 5, 5], 1)


@pytest.mark.server
def test_the_servers_endpoints(either):
    fill(either)
    with feast_serve(either.path) as url, requests.Session() as session:
        session.trust_env = False
        session.headers["Connection"] = "close"  # as the server does after an error

        def post(path, end, **body):
            body |= {"start_ts": day(0).isoformat(), "end_ts": day(end).isoformat()}
            return session.post(f"{url}/{path}", json=body, timeout=60)

        def wait_for(count, view="risk"):
            body = {"features": [f"{view}:k_n"], "entities": {"k": ["a"]}}
            for _ in range(600):
                response = session.post(f"{url}/get-online-features", json=body, timeout=60)
                assert response.ok, response.text
                if response.json()["results"][1]["values"] == [count]:
                    return
                time.sleep(0.05)
            pytest.fail(f"{view} never reached {count}")

        for end, path in enumerate(["materialize-incremental"] * 2 + ["materialize"], 3):
            assert post(f"{path}?async=true", end).status_code == 202
            wait_for(end)
            wait_for(end, "later")
            assert served(either, "risk", "plain", "other") == [end] * 3
        assert ends(either, "plain") == list(map(day, range(2, 6)))

        os.remove(either.path / "risk.parquet")
        response = post("materialize-incremental", 6)
        assert (response.status_code, "'risk'" in response.text) == (500, True)
        assert post("materialize-incremental?async=true", 7).status_code == 202
        wait_for(7, "later")
        wait_for(5)
        assert served(either, "risk", "plain", "other") == [5, 7, 7]
        assert post("materialize?async=true", 8, feature_views=["risk"]).status_code == 202
