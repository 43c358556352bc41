"""Every use of a private Feast name. tests/test_internals.py fails when Feast changes one."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import wraps
from typing import Any, NamedTuple, TypeAlias

import click
from feast import (
    FeatureService,
    FeatureStore,
    FeatureView,
    OnDemandFeatureView,
    RepoConfig,
    ValueType,
    feature_store,
    utils,
)
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import RetrievalJob
from feast.infra.online_stores.helpers import _mmh3
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry
from feast.monitoring.monitoring_service import MonitoringService
from feast.online_response import OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import GetOnlineFeaturesResponse

Features: TypeAlias = list[str] | FeatureService
ViewFeatures: TypeAlias = tuple[FeatureView, list[str]]


def source_validation_skipped() -> bool:
    """Whether this is `feast apply` or `feast plan` with --skip-source-validation."""
    command = click.get_current_context(silent=True)
    return bool(command and command.params.get("skip_source_validation"))


def before_applying(
    prepare: Callable[[FeatureStore, list[DataSource], list[FeatureView]], None],
    registered: Callable[[list[DataSource]], list[DataSource]],
) -> None:
    """From now on, `plan` and `apply` let `prepare` edit the sources and views that they register.

    Before that, only the sources that `registered` picks must have distinct names.
    """
    infer: Callable[..., None] = FeatureStore._make_inferences
    validate: Callable[..., None] = feature_store._validate_data_sources

    @wraps(infer)
    def prepared(store: FeatureStore, sources: Any, entities: Any, views: Any, *rest: Any) -> None:
        prepare(store, sources, views)
        infer(store, sources, entities, views, *rest)

    @wraps(validate)
    def validated(sources: list[DataSource], **options: Any) -> None:
        validate(registered(sources), **options)

    FeatureStore._make_inferences = prepared  # type: ignore[method-assign,assignment]
    feature_store._validate_data_sources = validated  # type: ignore[assignment]


def skip_entities_of(is_skipped: Callable[[FeatureView], bool]) -> None:
    """From now on, neither an online read nor `apply` looks for the entities of these views."""

    def skipping(stock: Callable[..., Any], place: int) -> Callable[..., Any]:
        @wraps(stock)
        def wrapper(*args: Any) -> Any:
            views = [view for view in args[place] if not is_skipped(view)]
            return stock(*args[:place], views, *args[place + 1 :])

        return wrapper

    for module, name, place in (
        (utils, "_get_entity_maps", 2),
        (feature_store, "update_feature_views_with_inferred_features_and_entities", 1),
    ):
        setattr(module, name, skipping(getattr(module, name), place))


class Resolution(NamedTuple):
    """What Feast makes of an online request's features."""

    refs: list[str]
    on_demand: list[OnDemandFeatureView]
    views: list[ViewFeatures]
    request_data: set[str]
    join_keys: dict[str, str]


def resolve(
    registry: BaseRegistry, project: str, features: Features, full_names: bool
) -> Resolution:
    context = utils._get_cached_request_context(registry, project, features, full_names)
    refs, on_demand, join_keys, _, _, views, _, request_data, _ = context
    return Resolution(refs, on_demand, views, request_data, join_keys)


class StockRead:
    """Feast's own online read, in steps, so that encodings can join in before on-demand views run.

    Columns have full names throughout: with short ones Feast mixes up same-named inputs.
    """

    def __init__(
        self,
        store: OnlineStore,
        config: RepoConfig,
        registry: BaseRegistry,
        project: str,
        features: Features,
        columns: Mapping[str, Sequence[Any]],
        is_ordinary: Callable[[FeatureView], bool],
        with_versions: bool,
    ) -> None:
        keys, views, key_names, self._on_demand, self._refs, _, response = (
            utils._prepare_entities_to_read_from_online_store(
                registry, project, features, columns, full_feature_names=True
            )
        )
        ordinary = [pair for pair in views if is_ordinary(pair[0])]
        store._check_versioned_read_support(ordinary)
        self.response: GetOnlineFeaturesResponse = response
        self.types: dict[str, ValueType] = store._build_feature_types(views)
        self._store = store
        self._arguments = (config, ordinary, keys, key_names, response, True, with_versions)

    def read(self) -> None:
        self._store._read_features_per_fv(*self._arguments)

    async def read_async(self) -> None:
        await self._store._read_features_per_fv_async(*self._arguments)

    def transform(self) -> None:
        names = self.response.metadata.feature_names.val
        for view in self._on_demand:
            first, prefix = len(names), f"{view.projection.name_to_use()}__"
            # Asked for full names, older releases drop the outputs of a Python transformation.
            is_full = view.mode != "python"
            utils._augment_response_with_on_demand_transforms(
                self.response, self._refs, [view], is_full, self.types
            )
            names[first:] = [name if is_full else prefix + name for name in names[first:]]


def before_stock_reads(check: Callable[[list[FeatureView]], None]) -> None:
    """From now on, every online store shows `check` the views that it is about to read."""
    stock: Callable[..., None] = OnlineStore._check_versioned_read_support

    @wraps(stock)
    def checked(store: OnlineStore, grouped_refs: list[ViewFeatures]) -> None:
        check([view for view, _ in grouped_refs])
        stock(store, grouped_refs)

    OnlineStore._check_versioned_read_support = checked  # type: ignore[method-assign]


class TypedResponse(OnlineResponse):
    """An `OnlineResponse` whose subclass decides when to build `proto`."""

    def __init__(self, types: dict[str, ValueType]) -> None:
        self._feature_types = types


#: The methods in which an online store uses its connection.
CONNECTED_METHODS = (
    "online_read",
    "online_write_batch",
    "update",
    "teardown",
    "_read_features_per_fv",
)


def hybrid_routes(hybrid: Any, config: RepoConfig) -> dict[str, tuple[OnlineStore, RepoConfig]]:
    """The stores behind a hybrid one, each with its config, by the tag's value that picks it."""
    hybrid._initialize_online_stores(config)
    return {
        name: (store, RepoConfig(**hybrid._prepare_repo_conf(config, name)))
        for name, store in hybrid.online_stores.items()
    }


def redis_client(store: Any, config: RepoConfig) -> Any:
    return store._get_client(config.online_store)


async def async_redis_client(store: Any, config: RepoConfig) -> Any:
    return await store._get_client_async(config.online_store)


def redis_field(view: FeatureView, feature: str) -> bytes:
    field: bytes = _mmh3(f"{view.name}:{feature}")
    return field


def postgres_connection(config: RepoConfig) -> Any:
    from feast.infra.utils.postgres.connection_utils import _get_conn

    return _get_conn(config.offline_store)


def trino_connection(config: RepoConfig) -> Any:
    from feast.infra.offline_stores.contrib.trino_offline_store.trino import _get_trino_client

    return _get_trino_client(config).get_cursor().connection


def rewrite(job: RetrievalJob, edit: Callable[[str], str]) -> bool:
    """Change the SQL that a job will run, and say whether it could be changed.

    It can for BigQuery, Snowflake, Redshift, Athena and Couchbase.
    """
    if not hasattr(job, "_query_generator"):
        return False
    with job._query_generator() as query:
        job._query_generator = lambda: nullcontext(edit(query))
    return True


def metrics_are_on() -> bool:
    metrics = sys.modules.get("feast.metrics")  # only a server imports it
    return bool(metrics and metrics._config.online_features)


def choose_monitored(choose: Callable[[list[FeatureView], bool], list[FeatureView]]) -> None:
    """From now on, `choose` picks among the views to monitor. It is told if one was named."""
    stock: Callable[..., list[FeatureView]] = MonitoringService._resolve_feature_views

    @wraps(stock)
    def chosen(
        service: Any, project: str, feature_view_name: str | None, *args: Any, **options: Any
    ) -> list[FeatureView]:
        return choose(
            stock(service, project, feature_view_name, *args, **options), bool(feature_view_name)
        )

    # These two take a view without asking for the list.
    transient: Callable[..., Any] = MonitoringService.compute_transient
    unmeasured: Callable[..., Any] = MonitoringService._get_features_without_baseline

    @wraps(transient)
    def checked(service: Any, project: str, feature_view_name: str, *args: Any, **kw: Any) -> Any:
        chosen(service, project, feature_view_name)
        return transient(service, project, feature_view_name, *args, **kw)

    @wraps(unmeasured)
    def wanted(service: Any, project: str, view: FeatureView, *args: Any) -> Any:
        return unmeasured(service, project, view, *args) if choose([view], False) else []

    MonitoringService._resolve_feature_views = chosen  # type: ignore[method-assign,assignment]
    MonitoringService.compute_transient = checked  # type: ignore[method-assign,assignment]
    MonitoringService._get_features_without_baseline = wanted  # type: ignore[method-assign]
