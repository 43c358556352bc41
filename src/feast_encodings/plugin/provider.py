"""The provider: it answers for encoding views, and hands everything else on untouched."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pandas as pd
import pyarrow as pa
from feast import Entity, FeatureService, FeatureStore, FeatureView, OnDemandFeatureView, RepoConfig
from feast.base_feature_view import BaseFeatureView
from feast.infra.infra_object import Infra
from feast.infra.offline_stores.offline_store import RetrievalJob
from feast.infra.passthrough_provider import PassthroughProvider
from feast.infra.registry.base_registry import BaseRegistry
from feast.online_response import OnlineResponse
from feast.protos.feast.core.Registry_pb2 import Registry as RegistryProto
from feast.saved_dataset import SavedDataset

from feast_encodings.definitions.clock import as_utc
from feast_encodings.errors import RequestError, about
from feast_encodings.plugin import internals
from feast_encodings.plugin.historical.entity_frame import EntityStream, as_entities
from feast_encodings.plugin.historical.own_rows import OwnRows
from feast_encodings.plugin.historical.retrieval import EncodingJob
from feast_encodings.plugin.internals import Features
from feast_encodings.plugin.online.feature_logs import LoggedService
from feast_encodings.plugin.online.materializer import Materializer
from feast_encodings.plugin.online.online_read import EntityRows, OnlineRequest, encodings_in
from feast_encodings.plugin.registration.declaration import load_source
from feast_encodings.plugin.source import declaration_of
from feast_encodings.plugin.workspace import Workspace


class EncodingProvider(PassthroughProvider):
    def __init__(self, config: RepoConfig) -> None:
        super().__init__(config)
        self.workspace = Workspace(config, self)
        #: By path: the keys and tags of a training set, until Feast makes it a saved dataset.
        self._persisted: dict[str, tuple[list[str], dict[str, str]]] = {}

    @property
    def online_store(self) -> Any:  # type: ignore[override]
        return self.workspace.stores.front.feast if self.repo_config.online_store else None

    @property
    def batch_engine(self) -> Any:
        return Materializer(super().batch_engine, self.workspace)

    def plan_infra(self, config: RepoConfig, desired_registry_proto: RegistryProto) -> Infra:
        """Feast records tables only under `provider: local`. Here, it would plan all of SQLite's
        anew each time, so this plans none, as for other stores."""
        return FeatureStore(str(self.workspace.repo), config).registry.get_infra(config.project)

    def update_infra(
        self,
        project: str,
        tables_to_delete: Sequence[BaseFeatureView],
        tables_to_keep: Sequence[BaseFeatureView],
        entities_to_delete: Sequence[Entity],
        entities_to_keep: Sequence[Entity],
        partial: bool,
    ) -> None:
        delete = self._withdraw(project, tables_to_delete, teardown=False)
        keep = list(map(self._kept, tables_to_keep))
        super().update_infra(project, delete, keep, entities_to_delete, entities_to_keep, partial)
        for view in tables_to_keep:
            if (declaration := declaration_of(view)) and declaration.pin and self.online_store:
                with about(view.name):
                    pinned = self.workspace.open(declaration, project, tags=view.tags)
                    pinned.materialize(datetime.now(UTC))

    def teardown_infra(
        self, project: str, tables: Sequence[FeatureView], entities: Sequence[Entity]
    ) -> None:
        super().teardown_infra(project, self._withdraw(project, tables, teardown=True), entities)

    def get_historical_features(
        self,
        config: RepoConfig,
        feature_views: list[FeatureView | OnDemandFeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | str | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool,
        **kwargs: Any,
    ) -> RetrievalJob:
        stock = super().get_historical_features
        if config.offline_store.type == "remote" or not any(map(declaration_of, feature_views)):
            return stock(
                config,
                feature_views,
                feature_refs,
                entity_df,
                registry,
                project,
                full_feature_names,
                **kwargs,
            )
        span = kwargs.pop("start_date", None), kwargs.pop("end_date", None)
        if others := kwargs.keys() - {"filter_by_created_timestamp"}:
            raise RequestError(f"encodings cannot honour {', '.join(others)}. Leave it out.")
        own = None
        if entity_df is None:
            found = filter(None, map(declaration_of, feature_views))
            own = OwnRows([self.workspace.open(each, project) for each in found], *span)
            entity_df = EntityStream(own.tables)

        def retrieve(view: FeatureView, refs: list[str], rows: pd.DataFrame) -> RetrievalJob:
            return stock(config, [view], refs, rows, registry, project, True, **kwargs)

        if self.workspace.settings.engine == "spark":
            session = self.workspace.spark().session
            rows: Any = session.sql(entity_df) if isinstance(entity_df, str) else entity_df
            if hasattr(rows, "sparkSession") and not isinstance(rows, pd.DataFrame):
                entity_df = EntityStream(lambda: iter([rows.toArrow()]), rows)
        declared = (
            each.source for each in map(declaration_of, feature_views) if each and each.source
        )
        beside = next(map(load_source, declared), None)
        return EncodingJob(
            self.workspace,
            project,
            as_entities(entity_df, lambda sql: self.workspace.sources.select(sql, beside)),
            [ref.replace("@latest:", ":") for ref in feature_refs],
            [view for view in feature_views if not isinstance(view, OnDemandFeatureView)],
            OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry),
            full_feature_names,
            retrieve,
            lambda path, keys, tags: self._persisted.update({path: (keys, tags)}),
            bool(kwargs.get("filter_by_created_timestamp")),
            own,
        )

    def retrieve_saved_dataset(self, config: RepoConfig, dataset: SavedDataset) -> RetrievalJob:
        # Feast keeps only the columns that are an Entity's, and an encoding's keys are not.
        path = getattr(dataset.storage.to_data_source(), "path", "")
        dataset.join_keys, tags = self._persisted.pop(path, (dataset.join_keys, {}))
        dataset.tags = {**dataset.tags, **tags}
        return super().retrieve_saved_dataset(config, dataset)

    def write_feature_service_logs(
        self,
        feature_service: FeatureService,
        logs: pa.Table | str,
        config: RepoConfig,
        registry: BaseRegistry,
    ) -> None:
        source = LoggedService(feature_service, config.project, self.workspace)
        self.offline_store.write_logged_features(config, logs, source, source.config, registry)

    def retrieve_feature_service_logs(
        self,
        feature_service: FeatureService,
        start_date: datetime,
        end_date: datetime,
        config: RepoConfig,
        registry: BaseRegistry,
    ) -> RetrievalJob:
        source = LoggedService(feature_service, config.project, self.workspace)
        time = source.get_log_timestamp_column()
        job: RetrievalJob = self.offline_store.pull_all_from_table_or_query(
            config=config,
            data_source=source.config.destination.to_data_source(),
            join_key_columns=[],
            feature_name_columns=[n for n in source.get_schema(registry).names if n != time],
            timestamp_field=time,
            start_date=as_utc(start_date),
            end_date=as_utc(end_date),
        )
        return job

    def get_online_features(
        self,
        config: RepoConfig,
        features: Features,
        entity_rows: EntityRows,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        include_feature_view_version_metadata: bool = False,
    ) -> OnlineResponse:
        call = (
            features,
            entity_rows,
            registry,
            project,
            full_feature_names,
            include_feature_view_version_metadata,
        )
        request = self._online_request(*call)
        if not request:
            return super().get_online_features(config, *call)
        if config.online_store.type == "remote":
            response = super().get_online_features(config, *call[:-1], True)
            has_versions = response.proto.metadata.feature_view_metadata  # from Feast 0.67
            return request.of_server(response) if has_versions else response
        return request.run()

    async def get_online_features_async(
        self,
        config: RepoConfig,
        features: Features,
        entity_rows: EntityRows,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        include_feature_view_version_metadata: bool = False,
    ) -> OnlineResponse:
        call = (
            features,
            entity_rows,
            registry,
            project,
            full_feature_names,
            include_feature_view_version_metadata,
        )
        request = self._online_request(*call)
        if not request:
            return await super().get_online_features_async(config, *call)
        if config.online_store.type == "remote":
            return await asyncio.to_thread(self.get_online_features, config, *call)
        return await request.run_async()

    def ingest_df(self, feature_view: BaseFeatureView, *args: Any, **kwargs: Any) -> None:
        _refuse_writes(feature_view)
        super().ingest_df(feature_view, *args, **kwargs)

    async def ingest_df_async(
        self, feature_view: BaseFeatureView, *args: Any, **kwargs: Any
    ) -> None:
        _refuse_writes(feature_view)
        await super().ingest_df_async(feature_view, *args, **kwargs)

    def ingest_df_to_offline_store(self, feature_view: FeatureView, table: pa.Table) -> None:
        _refuse_writes(feature_view)
        super().ingest_df_to_offline_store(feature_view, table)

    def _online_request(
        self,
        features: Features,
        entity_rows: EntityRows,
        registry: BaseRegistry,
        project: str,
        full_names: bool,
        with_versions: bool,
    ) -> OnlineRequest | None:
        """None if the request has no encodings."""
        resolution = internals.resolve(registry, project, features, full_names)
        if not (encodings := encodings_in(resolution)):
            return None
        return OnlineRequest(
            self.workspace,
            self.online_store,
            registry,
            project,
            features,
            resolution,
            encodings,
            entity_rows,
            full_names,
            with_versions,
        )

    def _kept(self, view: Any) -> Any:
        """The view as the online store knows it."""
        if declaration_of(view) and self.online_store:
            return self.workspace.table(view.name, view.tags).view
        return view

    def _withdraw(self, project: str, views: Sequence[Any], *, teardown: bool) -> list[Any]:
        """Take encodings offline, and give the tables that Feast is to delete."""
        tables = [view for view in views if not declaration_of(view)]
        for view in views:
            if declaration := declaration_of(view):
                publisher = self.workspace.publisher(declaration, project, tags=view.tags)
                publisher.withdraw()
                if declaration.pin:
                    publisher.archive.pins.remove([declaration.view])
                if self.online_store:
                    tables += self.workspace.table(view.name, view.tags).remove(teardown=teardown)
        return tables


def _refuse_writes(view: BaseFeatureView) -> None:
    if declaration_of(view):
        raise RequestError(
            f"'{view.name}' is an encoding view, whose values come only from its labels. Add rows "
            "to its source and materialize, or give it a PushSource."
        )
