"""From names and paths, as people type them, to a training set on disk."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from feast import FeatureService, FeatureStore
from feast.base_feature_view import BaseFeatureView
from feast.errors import SavedDatasetLocationAlreadyExists
from feast.feature_view import DUMMY_ENTITY_ID
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage

from feast_encodings.errors import RequestError
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.historical.entity_frame import EntityStream
from feast_encodings.plugin.historical.retrieval import EncodingJob
from feast_encodings.plugin.readers import key_columns
from feast_encodings.plugin.source import declaration_of, workspace_of
from feast_encodings.sources.interface import Source

#: Opens an encoding view by its name, if the caller may read it.
Opener = Callable[[str], AbstractContextManager[LiveView | PinnedView]]


class Written(dict[str, str | None]):
    """For each view, the version that answered, or None where its source did."""

    def __init__(self, job: EncodingJob) -> None:
        super().__init__(job.encoding_versions)
        self.membership = job.membership


def write_training_set(
    store: FeatureStore,
    opener: Opener,
    names: Sequence[str],
    entities: str | Path,
    output: Path,
    full_names: bool,
    overwrite: bool,
    csv_options: Mapping[str, Any] | None,
    pin: bool,
) -> Written:
    features = _features(store, names)
    keys = _keys(store, opener, features)
    with _rows(store, names[0], str(entities), keys, csv_options) as rows:
        job = store.get_historical_features(rows, features, full_names)
        if not isinstance(job, EncodingJob):
            raise RequestError("none of these features is an encoding. Use Feast's own retrieval.")
        with refusing_to_overwrite(output):
            job.persist(SavedDatasetFileStorage(str(output.absolute())), overwrite, pin=pin)
    return Written(job)


@contextmanager
def refusing_to_overwrite(output: str | Path) -> Iterator[None]:
    try:
        yield
    except SavedDatasetLocationAlreadyExists:
        raise RequestError(f"{output} exists. Name another file, or pass --overwrite.") from None


def is_query(text: str) -> bool:
    return bool(re.match(r"\s*(select|from|with)\s", text, re.I))


def stream_of(source: Source) -> EntityStream:
    names = source.schema.names
    return EntityStream(lambda: (t for piece in source.pieces for t in piece.batches(names)))


@contextmanager
def _rows(
    store: FeatureStore,
    view: str,
    entities: str,
    keys: Sequence[str],
    csv_options: Mapping[str, Any] | None,
) -> Iterator[Any]:
    """SQL as it is, and files in a form that the engine reads piece by piece."""
    if is_query(entities):
        yield entities
        return
    workspace = workspace_of(store.provider, view)
    source = workspace.sources.entities(entities, keys, csv_options)
    if workspace.settings.engine == "spark":
        with workspace.spark() as executor:
            from feast_encodings.sources.spark_table import distributed

            yield distributed(source, executor)
    else:
        yield stream_of(source)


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


def _keys(store: FeatureStore, opener: Opener, features: list[str] | FeatureService) -> list[str]:
    """The columns that the views match rows by, as the entity file names them."""
    views = {view.name: view for view in store.list_all_feature_views()}
    if isinstance(features, FeatureService):
        asked = [(each.name, each.join_key_map) for each in features.feature_view_projections]
    else:
        asked = [(name, {}) for name in {ref.partition(":")[0] for ref in features}]
    keys = set()
    for name, join_key_map in asked:
        # An on-demand view matches rows through the views that it reads.
        sources = getattr(views[name], "source_feature_view_projections", {}).values()
        for each, mapped in [(name, join_key_map), *((s.name, s.join_key_map) for s in sources)]:
            keys |= {mapped.get(key, key) for key in _keys_of(opener, views[each])}
    return sorted(keys)


def _keys_of(opener: Opener, view: BaseFeatureView) -> list[str]:
    if declaration_of(view):
        with opener(view.name) as opened:
            # Under a fitted scheme, it is the live version's definition that answers.
            live = opened.live()
            encodings = [opened.encoding, *([live.definition] if live else [])]
        return [column for encoding in encodings for column in key_columns(encoding)]
    return [c.name for c in getattr(view, "entity_columns", []) if c.name != DUMMY_ENTITY_ID]
