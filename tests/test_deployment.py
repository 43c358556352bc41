"""Feast's split deployment, on its real servers, and processes that lack the provider."""

import inspect
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime
from importlib.metadata import version

import pandas as pd
import pytest
import requests
from feast import FeatureService, FeatureView, Field, FileSource, PushSource
from feast.errors import FeastPermissionError
from feast.feast_object import ALL_RESOURCE_TYPES
from feast.feature_logging import LoggingConfig
from feast.infra.offline_stores.file_source import FileLoggingDestination
from feast.monitoring.monitoring_service import MonitoringService
from feast.permissions import security_manager
from feast.permissions.action import AuthzedAction
from feast.permissions.permission import Permission
from feast.permissions.policy import RoleBasedPolicy
from feast.permissions.user import User
from feast.types import Int64

from feast_encodings import (
    HORIZONS,
    Count,
    DefinitionError,
    Encodings,
    RequestError,
    VersionError,
)
from identities import identity_provider
from repos import BIN, DAY, Repo, day, ours
from servers import feast_serve, free_port, listening, on_redis

ROWS = {"k": list("abab"), "y": [1, 0, 1, 1]}
ROLES = {"DESCRIBE", "READ_OFFLINE", "READ_ONLINE", "WRITE_OFFLINE", "WRITE_ONLINE"}
LOGS = LoggingConfig(destination=FileLoggingDestination(path="logs"))


def filled(repo, **options):
    rows, view = repo.write(ROWS), repo.apply(statistics=HORIZONS | {"n": Count()}, **options)
    for end in (2, 9):
        repo.materialize(day(end))
    return rows, view


def permissions():
    """Each action is for the role of its name."""
    return [
        Permission(n, ALL_RESOURCE_TYPES, actions=[AuthzedAction[n]], policy=RoleBasedPolicy([n]))
        for n in ROLES
    ]


@contextmanager
def three_servers(repo):
    """Gives the settings of their clients."""
    with ExitStack() as stack:
        registry, offline = free_port(), free_port()
        for command, port in (
            (["serve_registry", "--port", registry], registry),
            (["serve_offline", "--host", "127.0.0.1", "--port", offline], offline),
        ):
            stack.enter_context(listening([BIN / "feast", *command], port, stop=9, cwd=repo.path))
        yield {
            "registry": {"registry_type": "remote", "path": f"127.0.0.1:{registry}"},
            "offline_store": {"type": "remote", "host": "127.0.0.1", "port": offline},
            "online_store": {"type": "remote", "path": stack.enter_context(feast_serve(repo.path))},
        }


@pytest.mark.slow
def test_a_client_of_the_three_servers_needs_no_file(repo, tmp_path):
    rows, view = filled(repo)
    alias = view.with_name("other").with_join_key_map({"k": "j"})
    repo.store.apply(
        [service := FeatureService(name="model", features=[view.with_name("own"), alias])]
    )
    with three_servers(repo) as remote:
        client = Repo(tmp_path / "client", **remote)
        rows = rows.assign(j="b")
        for features, full in ((view, False), (service, True)):
            found, expected = (
                each.offline(rows, features, full_feature_names=full) for each in (client, repo)
            )
            pd.testing.assert_frame_equal(found, expected)
        own = client.store.get_historical_features(features=["risk:k_n"], start_date=day(2))
        assert own.to_df().k_n.tolist() == [1, 1]

        response = client.store.get_online_features(["risk:k_n"], [{"k": "a"}])
        assert response.to_dict()["k_n"] == [2]
        if not version("feast").startswith("0.66."):  # whose server does not pass them on
            assert response.encoding_versions == {"risk": "v2"}
        for call in ("live", "versions", "rollback", "audit"):
            with pytest.raises(RequestError, match="Run this where their feature_store.yaml is"):
                getattr(client.encodings, call)("risk")
        with pytest.raises(RequestError, match="Run this where their feature_store.yaml is"):
            client.encodings.training_set(["risk"], repo.path / "events.parquet", tmp_path / "out")
    assert [path.name for path in client.path.iterdir()] == ["feature_store.yaml"]


@pytest.mark.slow
def test_the_servers_deny_encodings_to_a_user_without_the_permission(repo, tmp_path):
    events = FileSource(path="events.parquet", timestamp_field="event_timestamp")
    rows, view = filled(repo, source=PushSource(name="labels", batch_source=events))
    repo.store.apply([pin := view.pin("v1"), *permissions()])
    keys, pushed = {"k": ["a"]}, {"k": ["a"], "y": [1], "event_timestamp": [day(1).isoformat()]}
    calls = [
        ("READ_OFFLINE", lambda repo: repo.offline(rows, view).k_n.tolist()),
        ("READ_OFFLINE", lambda repo: repo.offline(rows, pin).k_n.tolist()),
        (
            "READ_OFFLINE",
            lambda repo: repo.store.get_historical_features(None, ["risk:k_n"]).to_df().y.tolist(),
        ),
        ("READ_ONLINE", lambda repo: repo.online(keys, view)),
    ]
    expected = [call(repo) for _, call in calls]
    with identity_provider() as (auth, user):
        repo.configure(auth=auth)
        with three_servers(repo) as remote:

            def client(*roles):
                return Repo(tmp_path / "client", auth=user(*roles), **remote)

            for (role, call), values in zip(calls, expected, strict=True):
                with pytest.raises(FeastPermissionError, match=f"{role}.* to FeatureView:risk"):
                    call(client(*ROLES - {role}))
                assert call(client("DESCRIBE", role)) == values
            with pytest.raises(FeastPermissionError, match="DESCRIBE"):
                client(*ROLES - {"DESCRIBE"}).store.get_feature_view("risk")

            for roles, status in ((ROLES - {"WRITE_ONLINE"}, 403), (["WRITE_ONLINE"], 200)):
                answer = requests.post(
                    f"{remote['online_store']['path']}/push",
                    json={"push_source_name": "labels", "df": pushed},
                    headers={"Authorization": f"Bearer {user(*roles)['token']}"},
                    timeout=60,
                )
                assert answer.status_code == status, answer.text
    later = {"k": ["a"], "event_timestamp": datetime.now(UTC) + 2 * DAY}
    assert repo.offline(later, view).k_n.tolist() == [3]


def test_each_call_checks_the_permission_that_feast_checks_for_its_like(repo, tmp_path):
    rows, view = filled(repo)
    service = FeatureService(name="model", features=[view], logging_config=LOGS)
    repo.store.apply([service, *permissions()])
    calls = {
        "DESCRIBE": "live versions show status history verify",
        "READ_OFFLINE": "export explain replay diff drift suggest rank tune audit report "
        "training_set",
        "WRITE_ONLINE": "build promote rollback copy take_over gc follow",
        "WRITE_OFFLINE": "log",
    }
    public = {name for name, _ in inspect.getmembers(Encodings) if not name.startswith("_")}
    assert set(" ".join(calls.values()).split()) == public - {"views"}
    arguments = {
        "explain": (view, {"k": "a"}),
        "replay": (view, rows),
        "diff": (view, "v1", "v2"),
        "drift": (view, rows),
        "report": (view, tmp_path / "report.html"),
        "training_set": (["risk"], repo.path / "events.parquet", tmp_path / "train.parquet"),
        "promote": (view, "v1"),
        "copy": (view, "v1", repo.path / "data/encodings"),
        "log": (service, repo.store.get_online_features(service, {"k": ["a"]})),
    }
    manager = security_manager.SecurityManager("shop", repo.store.registry)
    security_manager.set_security_manager(manager)
    try:
        for role, names in calls.items():
            manager.set_current_user(User("someone", list(ROLES - {role})))
            for name in names.split():
                with pytest.raises(FeastPermissionError, match=role):
                    getattr(repo.encodings, name)(*arguments.get(name, [view]))
            manager.set_current_user(User("someone", [role]))
            first = names.split()[0]
            getattr(repo.encodings, first)(*arguments.get(first, [view]))
    finally:
        security_manager.no_security_manager()


def test_a_process_on_another_provider_is_told_the_line(tmp_path, redis):
    config = {"project": "left_behind", **on_redis(redis)}
    rows, view = filled(repo := Repo(tmp_path, **config))
    repo.configure(**config, provider="local")
    for call in (
        lambda: repo.online({"k": ["a"]}, view),
        lambda: repo.offline(rows, view),
        repo.materialize,
    ):
        with pytest.raises(DefinitionError, match="provider: feast_encodings.EncodingProvider"):
            call()


def test_feasts_monitoring_passes_over_an_encoding_view_and_refuses_it_by_name(repo):
    filled(repo)
    monitoring, span = MonitoringService(repo.store), (date(2020, 1, 1), date(2020, 1, 9))
    assert monitoring.compute_metrics("shop", None, None, *span)["computed_features"] == 0
    with pytest.raises(RequestError, match="'risk' is an encoding view"):
        monitoring.compute_metrics("shop", "risk", None, *span)
    with pytest.raises(RequestError, match="'risk' is an encoding view"):
        monitoring.compute_transient("shop", "risk", None, *span)


def test_feasts_monitoring_measures_ordinary_views_and_logged_encodings(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    _, view = filled(repo)
    events = FileSource(path="events.parquet", timestamp_field="event_timestamp")
    plain = FeatureView(name="plain", source=events, schema=[Field(name="y", dtype=Int64)])
    service = FeatureService(name="model", features=[view[["k_n"]]], logging_config=LOGS)
    repo.store.apply([plain, service])
    monitoring = MonitoringService(repo.store)
    (job,) = monitoring.submit_baseline_for_new_features("shop")  # as `feast apply` does
    assert monitoring.get_job(job)["feature_view_name"] == "plain"
    assert monitoring.auto_compute("shop")["computed_feature_views"] == 1

    repo.encodings.log(service, repo.store.get_online_features(service, {"k": ["a", "new"]}))
    today = datetime.now(UTC).date()
    monitoring.compute_log_metrics("shop", "model", today - DAY, today + DAY)
    (logged,) = monitoring.get_feature_metrics("shop", feature_view_name="risk")
    assert (logged["feature_name"], logged["mean"]) == ("k_n", 1)


def test_a_copied_version_is_the_same_under_the_same_pin(tmp_path):
    staging, production = Repo(tmp_path / "staging"), Repo(tmp_path / "production", project="prod")
    rows, view = filled(staging)
    production.write({"k": ["z"], "y": [0]})
    production.store.apply([view])
    production.materialize()
    command = (
        "-c",
        production.path,
        "copy",
        "risk",
        "--from",
        staging.path / "data/encodings",
        "--project",
        "shop",
    )
    assert "v1 means other values here" in ours(*command, "v1", code=2)
    assert "has no 'v9'" in ours(*command, "v9", code=2)

    table = staging.encodings.show("risk", "v2").values[0].files[0]
    file = staging.path / f"data/encodings/shop/risk/tables/{table.sha256}.parquet"
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    assert "checksum differs" in ours(*command, "v2", code=2)
    with pytest.raises(VersionError):
        production.encodings.show("risk", "v2")
    file.write_bytes(whole)

    for _ in range(2):
        assert "v2 was copied" in ours(*command, "v2")
    for repo in (staging, production):
        repo.store.apply([pin := view.pin("v2")])
    pd.testing.assert_frame_equal(production.offline(rows, pin), staging.offline(rows, pin))
    assert production.online({"k": ["a"]}, pin) == staging.online({"k": ["a"]}, pin)
    assert production.encodings.verify("risk").ok
    assert production.encodings.build("risk").id == "v3"
