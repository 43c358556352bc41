"""From names and paths, as people type them, to a training set on disk."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feast import FeatureService, FeatureStore
from feast.errors import SavedDatasetLocationAlreadyExists
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage

from feast_encodings.errors import RequestError
from feast_encodings.plugin.entity_frame import EVENT_TIME, EntityStream
from feast_encodings.plugin.retrieval import EncodingJob
from feast_encodings.plugin.source import workspace_of


def write_training_set(
    store: FeatureStore,
    names: Sequence[str],
    entities: str | Path,
    output: Path,
    full_names: bool,
    overwrite: bool,
) -> dict[str, str | None]:
    with _rows(store, names[0], str(entities)) as rows:
        job = store.get_historical_features(rows, _features(store, names), full_names)
        if not isinstance(job, EncodingJob):
            raise RequestError("none of these features is an encoding. Use Feast's own retrieval.")
        try:
            job.persist(SavedDatasetFileStorage(str(output.absolute())), overwrite)
        except SavedDatasetLocationAlreadyExists:
            raise RequestError(
                f"{output} exists. Name another file, or pass --overwrite."
            ) from None
    return job.encoding_versions


@contextmanager
def _rows(store: FeatureStore, view: str, entities: str) -> Iterator[Any]:
    """SQL as it is, and files in a form that the engine reads piece by piece."""
    if re.match(r"\s*(select|from|with)\s", entities, re.I):
        yield entities
        return
    workspace = workspace_of(store.provider, view)
    source = workspace.sources.rows(entities, EVENT_TIME)
    if workspace.settings.engine == "spark":
        with workspace.spark() as backend:
            from feast_encodings.sources.spark import distributed

            yield distributed(source, backend)
    else:
        yield EntityStream(
            lambda: (t for piece in source.pieces for t in piece.batches(source.schema.names))
        )


def _features(store: FeatureStore, names: Sequence[str]) -> list[str] | FeatureService:
    services = {service.name: service for service in store.list_feature_services()}
    if len(names) == 1 and names[0] in services:
        return services[names[0]]
    views = {
        v.name: [f"{v.name}:{f.name}" for f in v.features] for v in store.list_all_feature_views()
    }
    known = views | {ref: [ref] for refs in views.values() for ref in refs}
    if unknown := [name for name in names if name not in known]:
        raise RequestError(
            f"'{unknown[0]}' is not a view, a view:feature or a feature service. The registry has: "
            f"{', '.join([*views, *services])}."
        )
    return [ref for name in names for ref in known[name]]
