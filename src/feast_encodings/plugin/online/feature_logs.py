"""Feast's feature logs, with each encoding's keys and version."""

import uuid
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from feast import FeatureService, FeatureStore
from feast.feature_logging import (
    LOG_DATE_FIELD,
    LOG_TIMESTAMP_FIELD,
    REQUEST_ID_FIELD,
    FeatureServiceLoggingSource,
    LoggingConfig,
)
from feast.infra.registry.base_registry import BaseRegistry
from feast.online_response import OnlineResponse

from feast_encodings.errors import RequestError
from feast_encodings.keys.kinds import Kind
from feast_encodings.plugin.source import declaration_of, workspace_of
from feast_encodings.plugin.workspace import Workspace


class LoggedService(FeatureServiceLoggingSource):
    """Feast logs only the keys that are an Entity's. Others are added as text, which matches a key
    of any type."""

    def __init__(self, service: FeatureService, project: str, workspace: Workspace) -> None:
        if service.logging_config is None:
            raise RequestError(f"feature service '{service.name}' has no logging_config. Add one.")
        super().__init__(service, project)
        self.service, self.project, self.workspace = service, project, workspace
        self.config: LoggingConfig = service.logging_config

    def get_schema(self, registry: BaseRegistry) -> pa.Schema:
        schema, added = super().get_schema(registry), []
        for projection in self.service.feature_view_projections:
            view = registry.get_any_feature_view(projection.name, self.project, allow_cache=True)
            if declaration := declaration_of(view):
                encoding = (
                    declaration.encoding or self.workspace.open(declaration, self.project).encoding
                )
                keys = map(encoding.column_for, encoding.key_columns)
                added += [projection.join_key_map.get(key, key) for key in keys]
                added.append(f"{projection.name_to_use()}__version")
        new = (name for name in dict.fromkeys(added) if name not in schema.names)
        return pa.schema([*schema, *(pa.field(name, pa.string()) for name in new)])


def log_response(store: FeatureStore, service: FeatureService, response: OnlineResponse) -> None:
    source = LoggedService(service, store.project, workspace_of(store.provider, service.name))
    schema, values, now = source.get_schema(store.registry), response.to_dict(), datetime.now(UTC)
    vectors = dict(
        zip(response.proto.metadata.feature_names.val, response.proto.results, strict=True)
    )
    count, time = len(next(iter(values.values()))), getattr(response, "served_at", now)
    columns: dict[str, Any] = {
        LOG_TIMESTAMP_FIELD: [time] * count,
        LOG_DATE_FIELD: [time.date()] * count,
        REQUEST_ID_FIELD: [uuid.uuid4().hex] * count,
    }
    for projection in service.feature_view_projections:
        alias = projection.name_to_use()
        version = getattr(response, "encoding_versions", {}).get(projection.name)
        columns[f"{alias}__version"] = [version] * count
        for feature in projection.features:
            full = f"{alias}__{feature.name}"
            if (name := full if full in values else feature.name) not in values:
                raise RequestError(f"the response has no '{full}'. Log one for '{service.name}'.")
            columns[full], columns[f"{full}__status"] = values[name], list(vectors[name].statuses)
            columns[f"{full}__timestamp"] = [
                t.ToDatetime(UTC) for t in vectors[name].event_timestamps
            ]
    for field in (field for field in schema if field.name not in columns):
        given = values.get(field.name, [None] * count)
        is_text = field.type == pa.string()
        columns[field.name] = list(map(Kind.TEXT.canonical, given)) if is_text else given
    store.write_logged_features(pa.table({n: columns[n] for n in schema.names}, schema), service)
