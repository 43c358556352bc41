"""The private parts of Feast that plugin/internals.py leans on are as it expects."""

import inspect
import re
from pathlib import Path

import pytest
from feast import FeatureStore, FeatureView, feature_store, utils
from feast.cli.cli import apply_total_command, plan_command
from feast.feature_view import FeatureViewState
from feast.infra.online_stores.hybrid_online_store.hybrid_online_store import HybridOnlineStore
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.online_stores.postgres_online_store.postgres import PostgreSQLOnlineStore
from feast.infra.online_stores.redis import RedisOnlineStore
from feast.monitoring.monitoring_service import MonitoringService

import feast_encodings
from feast_encodings.plugin import internals
from repos import day

READ = "self config grouped_refs join_key_values entity_name_to_join_key_map"
READ += " online_features_response full_feature_names include_feature_view_version_metadata"


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (utils._get_cached_request_context, "registry project features full_feature_names"),
        (
            utils._prepare_entities_to_read_from_online_store,
            "registry project features entity_values full_feature_names native_entity_values",
        ),
        (
            utils._augment_response_with_on_demand_transforms,
            "online_features_response feature_refs requested_on_demand_feature_views "
            "full_feature_names feature_types",
        ),
        (OnlineStore._read_features_per_fv, READ),
        (OnlineStore._read_features_per_fv_async, READ),
        (OnlineStore._check_versioned_read_support, "self grouped_refs"),
        (OnlineStore._build_feature_types, "grouped_refs"),
        (utils._get_entity_maps, "registry project feature_views"),
        (
            feature_store.update_feature_views_with_inferred_features_and_entities,
            "provider fvs entities config",
        ),
        (
            FeatureStore._make_inferences,
            "self data_sources_to_update entities_to_update views_to_update odfvs_to_update "
            "sfvs_to_update feature_services_to_update lvs_to_update",
        ),
        (
            MonitoringService._get_features_without_baseline,
            "self project feature_view feature_names",
        ),
    ],
)
def test_signatures(function, parameters):
    assert list(inspect.signature(function).parameters) == parameters.split()


def test_the_request_context_has_its_parts_in_order(repo):
    repo.write({"k": ["a"], "y": [1]})
    repo.apply()
    resolution = internals.resolve(repo.store.registry, "shop", ["risk:k_mean"], False)
    assert resolution.refs == ["risk:k_mean"]
    assert [(view.name, names) for view, names in resolution.views] == [("risk", ["k_mean"])]
    assert (resolution.on_demand, resolution.request_data) == ([], set())
    assert resolution.join_keys == {"__dummy": "__dummy_id"}


@pytest.mark.parametrize("command", [apply_total_command, plan_command])
def test_the_flag_that_skips_source_checks(command):
    assert "skip_source_validation" in [parameter.name for parameter in command.params]


def test_materializing_never_touches_the_registry(repo):
    repo.write({"k": ["a"], "y": [1]})
    repo.apply()
    before = (repo.path / "data/registry.db").read_bytes()
    repo.materialize(day(1))
    repo.materialize(day(2))
    assert (repo.path / "data/registry.db").read_bytes() == before
    assert repo.store.get_feature_view("risk").state == FeatureViewState.STATE_UNSPECIFIED


def test_the_methods_that_are_locked():
    """PostgreSQL reads in `_read_features_per_fv` without calling `online_read`."""
    assert set(internals.CONNECTED_METHODS) <= set(dir(PostgreSQLOnlineStore))


def test_the_stores_behind_a_hybrid_and_the_redis_client(repo):
    redis = {"type": "redis", "conf": {"connection_string": "127.0.0.1:1"}}
    repo.configure(online_store={"type": "hybrid", "online_stores": [redis]})
    store, config = internals.hybrid_routes(HybridOnlineStore(), repo.store.config)["redis"]
    assert config.project == "shop"
    assert int(internals.redis_client(store, config).get_connection_kwargs()["port"]) == 1


def test_the_field_of_a_feature_in_redis():
    view = FeatureView(name="view")
    _, fields = RedisOnlineStore()._generate_hset_keys_for_features(view, ["feature"])
    assert internals.redis_field(view, "feature") == fields[0]
    assert inspect.iscoroutinefunction(RedisOnlineStore._get_client_async)


def test_imports_go_one_way():
    layers = [
        "errors",
        "common",
        "definitions",
        "keys",
        "labels",
        "kernel",
        "execute",
        "plan",
        "sources",
        "versions",
        "serving",
        "lifecycle",
        "analysis",
        "plugin",
        "cli",
    ]
    root = Path(feast_encodings.__file__).parent
    for rank, layer in enumerate(layers):
        for path in (root / layer).rglob("*.py"):
            text = path.read_text()
            used = re.findall(r"^ *from feast_encodings\.(\w+)", text, re.MULTILINE)
            assert set(used) <= set(layers[: rank + 1]), path
            if rank < layers.index("plugin"):
                assert not re.search(r"^ *(from|import) feast\b", text, re.MULTILINE), path


def test_no_two_modules_share_a_name():
    paths = Path(feast_encodings.__file__).parent.rglob("[!_]*.py")
    names = [path.name for path in paths if path.parent.name != "starter"]
    assert sorted(names) == sorted(set(names))
