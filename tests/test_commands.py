"""The real `feast` and `feast-encodings` commands, on the repo that `init` writes."""

import json
import shutil
import sys
from datetime import UTC, datetime

import pytest
import requests
from feast import FeatureStore

from repos import BIN, day, ours, run
from servers import feast_serve

NOW = datetime.now(UTC).isoformat()


def feast(repo, *args, check=True):
    return run(BIN / "feast", "-c", repo, *args, check=check)


@pytest.fixture
def starter(tmp_path):
    ours("init", tmp_path / "starter")
    return tmp_path / "starter"


@pytest.mark.slow
def test_plan_apply_materialize_serve_and_teardown(starter):
    assert "Created feature view fraud_risk" in feast(starter, "plan").stdout
    feast(starter, "apply")
    feast(starter, "materialize", "2020-01-01", NOW, "--views", "fraud_oof")
    assert "fraud_risk: v1 is live" in feast(starter, "materialize-incremental", NOW).stdout
    assert "No changes to registry" in feast(starter, "plan").stdout
    ranks = ours("-c", starter, "rank", "fraud_risk", "--json")
    assert [rank["key"] for rank in ranks] == ["merchant", "merchant_country"]
    assert all(rank["loss_reduction"] > 0 for rank in ranks)
    ours("-c", starter, "audit", "fraud_risk")  # a first audit is clean

    entities = {"merchant": ["m1", "unseen", None], "country": ["DE"] * 3}
    store = FeatureStore(repo_path=str(starter))
    expected = store.get_online_features(store.get_feature_service("fraud_model"), entities)
    with feast_serve(starter) as url:
        post = lambda **body: requests.post(f"{url}/get-online-features", json=body, timeout=60)  # noqa: E731
        body = post(feature_service="fraud_model", entities=entities).json()
        by_name = post(features=["fraud_oof:merchant_mean"], entities=entities).json()
        refusal = post(features=["fraud_oof:merchant_mean"], entities={"country": ["DE"]})
    values = [result["values"] for result in body["results"]]
    assert dict(zip(body["metadata"]["feature_names"], values, strict=True)) == expected.to_dict()
    assert by_name["results"][1]["statuses"] == ["PRESENT"] * 3
    assert not refusal.ok
    assert "no 'merchant'" in refusal.text

    feast(starter, "teardown")
    assert not (starter / "data/online.db").exists()
    feast(starter, "apply")
    assert ours("-c", starter, "live", "fraud_risk", "--json") is None
    assert len(ours("-c", starter, "versions", "fraud_risk", "--json")) == 1


def test_without_the_provider_line_apply_prints_it(starter):
    config = starter / "feature_store.yaml"
    config.write_text(config.read_text().replace("feast_encodings.EncodingProvider", "local"))
    result = feast(starter, "apply", check=False)
    assert result.returncode != 0
    assert "\nprovider: feast_encodings.EncodingProvider\n" in result.stderr


@pytest.mark.slow
def test_source_checks_can_be_skipped(starter):
    shutil.rmtree(starter / "data")
    assert "no file at" in feast(starter, "apply", check=False).stderr
    feast(starter, "apply", "--skip-source-validation")


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_verbs(repo, monkeypatch):
    repo.write({"k": ["a"] * 9, "y": [1] * 9})
    repo.apply()
    monkeypatch.chdir(repo.path)
    assert "no version is live" in ours("live", "risk")
    assert (
        ours("build", "risk", "--cutoff", day(2).isoformat(), "--promote", "--json")["id"] == "v1"
    )
    assert "Read 9 rows; used 5; skipped 4" in ours("build", "risk", "--cutoff", "2020-01-06")
    assert "v2 is live" in ours("promote", "risk", "v2")
    listed = ours("versions", "risk", "--json")
    assert [(version["id"], version["live"]) for version in listed] == [("v1", False), ("v2", True)]
    assert ours("rollback", "risk", "--json")["id"] == ours("live", "risk", "--json")["id"] == "v1"
    assert ours("versions", "risk").splitlines()[1].split()[:3] == ["v1", "live", "2020-01-03"]
    assert "no version 'v9'" in ours("promote", "risk", "v9", code=2)
    assert "--cutoff" in ours("build", "risk", "--cutoff", "03/04/2020", code=2)


def test_a_build_shows_progress_on_a_terminal(repo):
    repo.write({"k": ["a"], "y": [1]})
    repo.apply()
    result = repo.run(
        "feast-encodings",
        "build",
        "risk",
        "--promote",
        "--json",
        env={"FORCE_COLOR": "1", "TERM": "xterm"},
    )
    assert "Writing v1 to the online store" in result.stderr
    assert json.loads(result.stdout)["id"] == "v1"


def test_mistakes_get_a_message(starter, tmp_path):
    assert "not empty" in ours("init", starter, code=2)
    assert "-c DIR" in ours("-c", tmp_path, "live", "risk", code=2)
    assert "feast apply" in ours("-c", starter, "live", "fraud_risk", code=2)


def test_help_imports_nothing_heavy():
    result = run(sys.executable, "-X", "importtime", BIN / "feast-encodings", "build", "--help")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"feast", "pandas", "pyarrow", "duckdb", "pydantic"}
