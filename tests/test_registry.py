"""What Feast's registry holds of a view, and shows to people with and without the plugin."""

import json
import shutil
import sys

import pandas as pd
import pytest
import requests
import yaml
from feast import FeatureView, FileSource
from feast.protos.feast.core.Registry_pb2 import Registry

from feast_encodings import DefinitionError
from repos import BIN, Repo, day, run
from servers import free_port, listening
from test_pins import FIXTURE

FEATURES = """
from feast import *
from feast.types import Float64
from feast_encodings import *

events = FileSource(name="events", path="events.parquet", timestamp_field="event_timestamp")
pushed = PushSource(name="pushed", batch_source=events)
table = lambda: CsvSource(name="table", path="events.csv", timestamp_field="event_timestamp")
common = dict(target=Target("y", delay="1h"), scheme=Expanding("1d"), listable={listable})

risk = EncodingView(name="risk", source=events, keys=["k", ("k", "j")], **common)
live = EncodingView(name="live", source=pushed, keys=["k"], **common)
text = EncodingView(name="text", source=table(), keys=["k"], description="Mine.", **common)
folds = EncodingView(name="folds", source=events, keys=["k"], **common | dict(scheme=KFold("id")))
model = FeatureService(name="model", features=[risk[["k_mean"]], text])

shop = Entity(name="k", value_type=ValueType.STRING)
plain = FeatureView(
    name="plain", entities=[shop], schema=[Field(name="y", dtype=Float64)], source=events
)
"""
VIEWS = {"risk", "live", "text", "folds", "plain", "risk_v1"}
#: Makes any import of the package fail, as if it were not installed.
WITHOUT = "import sys; sys.modules['feast_encodings'] = None\n"
CLI = "from feast.cli.cli import cli; cli()"


def applied(path, listable):
    repo = Repo(path)
    # A reader that took `k_mean` for the feature would be served this column.
    rows = {"k": list("abab"), "j": list("xxyy"), "y": [1.0, 0, 1, 1], "k_mean": [7.0] * 4}
    repo.write(rows).to_csv(path / "events.csv", index=False)
    (path / "features.py").write_text(code := FEATURES.format(listable=listable))
    repo.run("feast", "apply")
    # Not `plain`: Feast plans a change to any ordinary view that was materialized.
    repo.run("feast", "materialize-incremental", day(9).isoformat(), "-v", "risk", "-v", "text")
    (path / "features.py").write_text(f"{code}pin = risk.pin('v1')")
    repo.run("feast", "apply")
    repo.configure()
    return repo


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return applied(tmp_path_factory.mktemp("usual"), listable=False)


@pytest.fixture(scope="module")
def listable(tmp_path_factory):
    return applied(tmp_path_factory.mktemp("listable"), listable=True)


@pytest.fixture(params=["usual", "listable"])
def either(request):
    return request.getfixturevalue(request.param)


def python(repo, code, *args, check=True):
    return run(sys.executable, "-c", code, *args, cwd=repo.path, check=check)


def assert_plain(text):
    """Feast shows a custom source's `configuration` in base64."""
    for word in ("__encoding", "__dummy", "configuration"):
        assert word not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("view", "source", "keys"),
    [("risk", "events", "k, k x j"), ("text", "table", "k"), ("risk_v1", "risk@v1", "k, k x j")],
)
def test_describe_shows_the_source_keys_target_and_scheme(usual, view, source, keys):
    assert_plain(text := usual.run("feast", "feature-views", "describe", view).stdout)
    spec = yaml.safe_load(text)["spec"]
    assert (spec["batchSource"]["name"], spec["entities"][0]) == (source, "k (encoded)")
    assert spec["tags"]["encoding.keys"] == keys
    assert spec["tags"]["encoding.target"] == "Target(column='y', delay=timedelta(hours=1))"
    assert spec["tags"]["encoding.scheme"] == "Expanding(every=timedelta(days=1))"
    assert max(map(len, spec["tags"]["encoding.definition"].split())) < 80  # so the UI wraps it


@pytest.mark.slow
def test_the_ui_and_its_lineage_lead_from_the_real_source(usual):
    port = free_port()
    command = [BIN / "feast", "ui", "--host", "127.0.0.1", "--port", port]
    with listening(command, port, cwd=usual.path):
        view, lineage, sources = (
            requests.get(f"http://127.0.0.1:{port}/api/v1/{page}?project=shop", timeout=60).json()
            for page in ("feature_views/risk", "lineage/registry", "data_sources")
        )
    assert_plain(json.dumps([view, lineage]))
    assert "Encodes k, k x j from events, against Target(" in view["spec"]["description"]
    edges = {(e["source"]["name"], e["target"]["name"]) for e in lineage["relationships"]}
    assert {("events", "risk"), ("j (encoded)", "risk"), ("table", "text")} <= edges
    assert {each["name"] for each in sources["dataSources"]} == {"events", "pushed", "table"}


@pytest.mark.slow
def test_apply_is_quiet_and_leaves_nothing_to_plan(either):
    assert "feast_encodings" not in either.run("feast", "apply").stderr
    plan = either.run("feast", "--log-level", "info", "plan")
    assert "No changes to registry\nNo changes to infrastructure" in plan.stdout
    assert "INFO:feast_encodings:Read the labels" in plan.stderr


@pytest.mark.slow
def test_a_process_that_never_imports_the_plugin_is_told_the_provider_line(usual, tmp_path):
    repo = Repo(shutil.copytree(usual.path, tmp_path / "repo"), provider="local")
    read = "import feast; feast.FeatureStore().get_online_features(['risk:k_mean'], {'k': ['a']})"
    assert "provider: feast_encodings.EncodingProvider" in python(repo, read, check=False).stderr


@pytest.mark.slow
def test_without_the_plugin_listable_views_are_listed_and_described(listable):
    listed = python(listable, WITHOUT + CLI, "feature-views", "list").stdout
    assert {line.split()[0] for line in listed.splitlines()[1:]} == VIEWS
    assert_plain(
        text := python(listable, WITHOUT + CLI, "feature-views", "describe", "text").stdout
    )
    assert "encoding.scheme: Expanding(" in text


@pytest.mark.slow
def test_without_the_plugin_other_views_stop_only_what_loads_them(usual):
    refusal = python(usual, WITHOUT + CLI, "feature-views", "list", check=False)
    assert "Could not import module 'feast_encodings" in refusal.stderr
    assert "model" in python(usual, WITHOUT + CLI, "feature-services", "list").stdout
    assert (
        "name: plain" in python(usual, WITHOUT + CLI, "feature-views", "describe", "plain").stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize("offline_store", ["file", "duckdb"])
def test_without_the_plugin_ordinary_views_are_read_and_encodings_fail(
    listable, tmp_path, offline_store
):
    path = shutil.copytree(listable.path, tmp_path / "repo")
    repo = Repo(path, provider="local", offline_store={"type": offline_store})
    script = """
import feast, pandas as pd
store, end = feast.FeatureStore("."), pd.Timestamp("2020-01-09", tz="UTC")
rows = pd.DataFrame({"k": ["a"], "j": "x", "event_timestamp": end})
for view, name in (("plain", "y"), ("risk", "k_mean")):
    for call in (
        lambda: store.get_historical_features(rows, [f"{view}:{name}"]).to_df()[name][0],
        lambda: store.materialize(end.replace(day=1), end, [view]),
        lambda: store.get_online_features([f"{view}:{name}"], [{"k": "a"}]).to_dict()[name][0],
    ):
        try:
            print("=", call())
        except Exception as error:
            print("=", "refused" if "(encoded)" in str(error) else repr(error))
"""
    lines = python(repo, WITHOUT + script).stdout.splitlines()
    found = [line[2:] for line in lines if line.startswith("= ")]
    assert found == ["1.0", "None", "1.0", *["refused"] * 3]


@pytest.mark.slow
def test_listable_views_are_served_and_pushed_to_once_the_plugin_is_imported(listable, tmp_path):
    repo, port = Repo(shutil.copytree(listable.path, tmp_path / "repo")), free_port()
    command = [sys.executable, "-c", f"import feast_encodings.plugin; {CLI}", "serve_offline"]
    client = Repo(
        tmp_path / "client",
        registry=str(repo.path / "data/registry.db"),
        offline_store={"type": "remote", "host": "127.0.0.1", "port": port},
    )
    rows = {"k": ["a", "new"], "event_timestamp": pd.Timestamp.now("UTC") + pd.Timedelta("2D")}
    before = repo.offline(rows, "live:k_mean")
    push = "{'k': ['new'], 'y': 0.0, 'event_timestamp': pd.Timestamp(2020, 1, 5, tz='UTC')}"
    python(
        repo,
        "import feast, feast_encodings.plugin, pandas as pd\n"
        f"feast.FeatureStore('.').push('pushed', pd.DataFrame({push}))",
    )
    with listening([*command, "--host", "127.0.0.1", "--port", port], port, stop=9, cwd=repo.path):
        after = client.offline(rows, "live:k_mean")
    pd.testing.assert_frame_equal(after, repo.offline(rows, "live:k_mean"))
    assert after.k_mean[1] < before.k_mean[1]


@pytest.mark.slow
def test_applying_over_a_registry_of_the_first_release_keeps_what_is_served(tmp_path):
    repo = Repo(shutil.copytree(FIXTURE, tmp_path / "repo"))
    (repo.path / "features.py").write_text("""
from feast import FileSource
from feast_encodings import *

timed = EncodingView(
    name="timed",
    source=FileSource(path="events.parquet", timestamp_field="event_timestamp"),
    keys=[Key("k", parent="j"), ("k", "j")],
    target=Target("y", delay="0s"),
    scheme=Expanding("1d"),
    statistics={"m": Mean(2, half_life="2d")},
)
pin = timed.pin("v1")
""")
    keys = pd.read_parquet(repo.path / "timed_v1.parquet")[["k", "j"]].to_dict("list")
    served = [repo.online(keys, f"{view}:k_m") for view in ("timed", "timed_v1")]
    repo.run("feast", "apply", "--skip-source-validation")

    repo.configure()
    assert [repo.online(keys, f"{view}:k_m") for view in ("timed", "timed_v1")] == served
    stored = Registry.FromString((repo.path / "data/registry.db").read_bytes())
    assert_plain(str([*stored.feature_views, *stored.data_sources]))
    assert "No changes to registry" in repo.run("feast", "plan", "--skip-source-validation").stdout


def test_the_real_source_is_registered_once_and_gives_way_to_an_ordinary_views(repo):
    def source(**options):
        return FileSource(path="events.parquet", timestamp_field="event_timestamp", **options)

    repo.write({"k": ["a"], "y": [1]})
    renamed = source(field_mapping={"k": "j"})
    views = [repo.view(), repo.view(name="second", source=renamed, keys=["j"])]
    repo.store.apply(views)
    assert repo.fresh_store().list_data_sources() == [source()]

    theirs = source(s3_endpoint_override="http://127.0.0.1:1")
    repo.store.apply([*views, FeatureView(name="plain", source=theirs)])
    assert repo.fresh_store().list_data_sources() == [theirs]


def test_a_view_with_the_tags_of_an_encoding_is_refused(repo):
    repo.write({"k": ["a"], "y": [1]})
    risk = repo.apply(tags={"team": "risk"})
    source = FileSource(path="events.parquet", timestamp_field="event_timestamp")
    with pytest.raises(DefinitionError, match="'plain' has the tag 'encoding.definition'"):
        repo.store.apply([FeatureView(name="plain", source=source, tags=risk.tags)])
    repo.apply(name="second", keys=["id"], tags=risk.tags)
    assert repo.store.get_feature_view("second").tags["encoding.keys"] == "id"


def test_the_definition_of_a_listable_view_can_change_and_stay(repo):
    repo.write({"k": ["a"], "y": [1]})
    for keys in (["k"], ["k"], ["id"]):
        view = repo.apply(keys=keys, listable=True)
        assert repo.fresh_store().get_feature_view("risk").features == view.features
    assert len(repo.store.registry.list_feature_view_versions("risk", "shop")) == 2
