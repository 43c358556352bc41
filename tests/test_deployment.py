"""Feast's split deployment, on its real servers, and processes that lack the provider."""

from contextlib import ExitStack
from datetime import date

import pandas as pd
import pytest
from feast import FeatureService
from feast.errors import FeastPermissionError
from feast.feature_view import FeatureView
from feast.monitoring.monitoring_service import MonitoringService
from feast.permissions import security_manager
from feast.permissions.action import AuthzedAction
from feast.permissions.permission import Permission
from feast.permissions.policy import RoleBasedPolicy
from feast.permissions.user import User

from feast_encodings import HORIZONS, Count, DefinitionError, RequestError, VersionError
from repos import BIN, Repo, day, ours
from servers import feast_serve, free_port, listening, on_redis

ROWS = {"k": list("abab"), "y": [1, 0, 1, 1]}


def filled(repo, **options):
    rows, view = repo.write(ROWS), repo.apply(statistics=HORIZONS | {"n": Count()}, **options)
    for end in (2, 9):
        repo.materialize(day(end))
    return rows, view


@pytest.mark.slow
def test_a_client_of_the_three_servers_needs_no_file(repo, tmp_path):
    rows, view = filled(repo)
    alias = view.with_name("other").with_join_key_map({"k": "j"})
    repo.store.apply(
        [service := FeatureService(name="model", features=[view.with_name("own"), alias])]
    )
    with ExitStack() as stack:
        registry, offline = free_port(), free_port()
        for command, port in (
            (["serve_registry", "--port", registry], registry),
            (["serve_offline", "--host", "127.0.0.1", "--port", offline], offline),
        ):
            stack.enter_context(listening([BIN / "feast", *command], port, stop=9, cwd=repo.path))
        client = Repo(
            tmp_path / "client",
            registry={"registry_type": "remote", "path": f"127.0.0.1:{registry}"},
            offline_store={"type": "remote", "host": "127.0.0.1", "port": offline},
            online_store={"type": "remote", "path": stack.enter_context(feast_serve(repo.path))},
        )
        rows = rows.assign(j="b")
        for features, full in ((view, False), (service, True)):
            found, expected = (
                each.offline(rows, features, full_feature_names=full) for each in (client, repo)
            )
            pd.testing.assert_frame_equal(found, expected)
        own = client.store.get_historical_features(features=["risk:k_n"], start_date=day(2))
        assert own.to_df().k_n.tolist() == [1, 1]

        response = client.store.get_online_features(["risk:k_n"], [{"k": "a"}])
        assert (response.to_dict()["k_n"], response.encoding_versions) == ([2], {"risk": "v2"})
        for call in ("live", "versions", "rollback", "audit"):
            with pytest.raises(RequestError, match="Run this where their feature_store.yaml is"):
                getattr(client.encodings, call)("risk")
    assert [path.name for path in client.path.iterdir()] == ["feature_store.yaml"]


def test_each_call_checks_the_permission_that_feast_checks_for_its_like(repo):
    _, view = filled(repo)
    roles = {
        action.name: action
        for action in (
            AuthzedAction.DESCRIBE,
            AuthzedAction.READ_OFFLINE,
            AuthzedAction.WRITE_ONLINE,
        )
    }
    repo.store.apply(
        [
            Permission(n, [FeatureView], actions=[a], policy=RoleBasedPolicy([n]))
            for n, a in roles.items()
        ]
    )
    calls = {
        "DESCRIBE": ["live", "versions", "status", "history"],
        "READ_OFFLINE": ["export", "rank", "audit"],
        "WRITE_ONLINE": ["build", "gc", "rollback"],
    }
    manager = security_manager.SecurityManager("shop", repo.store.registry)
    security_manager.set_security_manager(manager)
    try:
        for role, names in calls.items():
            for name in names:
                manager.set_current_user(User("someone", list(roles.keys() - {role})))
                with pytest.raises(FeastPermissionError):
                    getattr(repo.encodings, name)(view)
                manager.set_current_user(User("someone", [role]))
                getattr(repo.encodings, name)(view)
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
