"""A training set that includes encodings."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
from feast import FeatureView, OnDemandFeatureView
from feast.data_format import ParquetFormat
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.saved_dataset import SavedDatasetStorage

from feast_encodings.definitions.clock import FIRST_INSTANT
from feast_encodings.errors import EncodingError, RequestError, about
from feast_encodings.execute.executor import Executor
from feast_encodings.lifecycle.pinning import reproducing
from feast_encodings.lifecycle.training import Training
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plan.membership import Membership, RollCall
from feast_encodings.plugin.historical.entity_frame import EntityFrame, EntityStream
from feast_encodings.plugin.historical.ordinary import Retrieve, ordinary_features
from feast_encodings.plugin.historical.own_rows import OwnRows
from feast_encodings.plugin.historical.saving import check_free, reader_of, save_parquet, save_parts
from feast_encodings.plugin.historical.streaming import Asked, Batches
from feast_encodings.plugin.references import check_unversioned, column_name
from feast_encodings.plugin.registration.declaration import Declaration
from feast_encodings.plugin.registration.view import pin_of
from feast_encodings.plugin.source import declaration_of
from feast_encodings.plugin.workspace import Workspace
from feast_encodings.versions.manifest import Version

Columns = dict[str, Any]
#: The name under which a saved training set records its versions.
PINS = "feast_encodings.pins"


@dataclass(eq=False)
class EncodingJob(RetrievalJob):
    """The entity frame's rows, order, duplicates and columns, with the features after them."""

    workspace: Workspace
    project: str
    entities: EntityFrame | EntityStream
    refs: list[str]
    views: list[FeatureView]
    on_demand: list[OnDemandFeatureView]
    full_names: bool
    retrieve: Retrieve
    #: Given where it was saved, its keys, and its tags.
    on_persist: Callable[[str, list[str], dict[str, str]], None]
    hides_late_rows: bool = False
    #: If they are what `entities` gives.
    own_rows: OwnRows | None = None

    def __post_init__(self) -> None:
        self._trainings: dict[str, Training] = {}
        self._pinned: dict[str, Version] = {}
        self._roll_calls: dict[str, RollCall] = {}
        if isinstance(self.entities, EntityFrame):
            self.check_names(self.entities)

    @property
    def encoding_versions(self) -> dict[str, str | None]:
        """The version behind the last export, for each view; None where its source was, until
        `pins` is called."""
        if not self._trainings:
            self.asked()
        versions = {name: training.version_id for name, training in self._trainings.items()}
        return versions | {name: version.id for name, version in self._pinned.items()}

    def pins(self) -> list[FeatureView]:
        """For each encoding view, a pin that gives this training set again. Apply them to keep it.

        Where no version holds the labels yet, it builds one, which does not go live. Later exports
        of this job use the same labels, whatever happens to the source.
        """
        pins = {}
        for view, declaration in self._encodings:
            with about(view.name):
                if view.name not in self._pinned:
                    opened, used = self._open(declaration), self._trainings.get(view.name)
                    self._pinned[view.name] = reproducing(opened, used, self._last_time)
                version = self._pinned[view.name]
                pins[view.name] = pin_of(
                    view, version.id, view.name if declaration.pin else None, of=version.view
                )
        return list(pins.values())

    @property
    def membership(self) -> dict[str, Membership]:
        """For each fitted view, how many rows of the last export were held out, and how many
        were not in its version."""
        return {view: each.found for view, each in self._roll_calls.items() if each.found}

    @property
    def full_feature_names(self) -> bool:
        return self.full_names

    @property
    def on_demand_feature_views(self) -> list[OnDemandFeatureView]:
        # They have run already, each on its own inputs. Feast would mix up same-named ones.
        return []

    @property
    def metadata(self) -> RetrievalMetadata:
        entities = self._whole()
        keys = [name for name in entities.frame.columns if name != entities.time_column]
        if entities.time_column is None or not len(entities):
            return RetrievalMetadata(self.refs, keys)
        times = entities.times()
        first, last = (pd.Timestamp(t, tz="UTC").floor("us") for t in (times.min(), times.max()))
        return RetrievalMetadata(self.refs, keys, first.to_pydatetime(), last.to_pydatetime())

    def to_df(self, validation_reference: Any = None, timeout: int | None = None) -> pd.DataFrame:
        if validation_reference:
            self.to_arrow(validation_reference, timeout)
        return self._to_df_internal(timeout)

    def to_arrow_reader(self) -> pa.RecordBatchReader:
        """The rows in order, batch by batch. From SQL or an Arrow dataset, they need not fit in
        memory."""
        return reader_of(self._tables())

    def to_spark_df(self) -> Any:
        """Rows that came as SQL or as a Spark DataFrame stay on the cluster."""
        spark = self.workspace.spark()
        from feast_encodings.plugin.historical.spark_retrieval import on_cluster
        from feast_encodings.sources.spark_table import as_spark_holds

        if self._on_spark is None:
            return spark.session.createDataFrame(as_spark_holds(self.to_arrow()))
        if self.on_demand:
            name = self.on_demand[0].name
            raise RequestError(f"on-demand view '{name}' runs only in this process. Use to_df().")
        return on_cluster(self, self._on_spark)

    def persist(
        self,
        storage: SavedDatasetStorage,
        allow_overwrite: bool = False,
        timeout: int | None = None,
        *,
        pin: bool = True,
    ) -> None:
        """With `pin`, the versions of `pins` are recorded in the file and the dataset's tags."""
        options = storage.file_options if isinstance(storage, SavedDatasetFileStorage) else None
        if options is None or not isinstance(options.file_format, ParquetFormat | None):
            raise RequestError(
                "a training set with encodings can be saved only as Parquet. Pass a "
                "SavedDatasetFileStorage, or write to_arrow() to your warehouse."
            )
        uri = options.uri.rstrip("/")
        filesystem, path = self.workspace.sources.locate(uri, storage.to_data_source())  # type: ignore[arg-type]
        check_free(filesystem, path, allow_overwrite)
        tags = {}
        if pin:
            self._trainings = {}  # this is a new export
            self.pins()
            named = {v.view: {"version": v.id, "content": v.content} for v in self._pinned.values()}
            tags[PINS] = json.dumps(named)
        if self._on_spark is not None and timeout is None:
            from feast_encodings.execute.spark import explained

            def write(suffix: str) -> None:
                with explained():
                    self.to_spark_df().write.parquet((uri if "://" in uri else path) + suffix)

            save_parts(write, filesystem, path, allow_overwrite, tags)
            names = list(self._on_spark.columns)
        else:

            def read() -> pa.RecordBatchReader:
                return (
                    self.to_arrow(timeout=timeout).to_reader()
                    if timeout is not None
                    else self.to_arrow_reader()
                )

            names = save_parquet(read, filesystem, path, allow_overwrite, tags)
        others = {"event_timestamp", *(column_name(ref, self.full_names) for ref in self.refs)}
        self.on_persist(options.uri, [name for name in names if name not in others], tags)

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        entities, features = _within(timeout, self._compute)
        # Feast has copied the user's frame already, and copying strings again is slow.
        columns = [column for _, column in entities.to_pandas().items()]
        columns += [pd.Series(values, name=name, copy=False) for name, values in features.items()]
        frame = pd.DataFrame(
            dict(enumerate(columns)), copy=not self.workspace.config.coerce_tz_aware
        )
        frame.columns = [column.name for column in columns]
        return frame

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return _as_table(*_within(timeout, self._compute))

    @property
    def _on_spark(self) -> Any:
        return self.entities.on_spark if isinstance(self.entities, EntityStream) else None

    def _whole(self) -> EntityFrame:
        return self.entities if isinstance(self.entities, EntityFrame) else self.entities.whole()

    def _tables(self) -> Iterator[pa.Table]:
        settings = self.workspace.settings
        if isinstance(self.entities, EntityFrame) or settings.engine == "spark":
            yield self.to_arrow()
            return
        tables, views, held = self.entities.tables(), self.asked(), []
        most = min(settings.rows_in_memory(v.training.encoding) for v in views)
        for table in tables:
            held.append(table)
            if sum(map(len, held)) > most:
                self.check_names(EntityFrame.of_table(table))
                del table
                rest = chain((held.pop(0) for _ in range(len(held))), tables)
                with self.workspace.executor(settings.engine) as executor:
                    batches = Batches(views, executor, settings.database())
                    for entities, encoded in batches.of_stream(rest):
                        yield _as_table(entities, self._completed(entities, encoded))
                return
        yield _as_table(*self._compute(EntityFrame.of_table(pa.concat_tables(held))))

    def _compute(self, entities: EntityFrame | None = None) -> tuple[EntityFrame, Columns]:
        entities = self._whole() if entities is None else entities
        self.check_names(entities)
        return entities, self._completed(entities, self._encode(entities))

    def _encode(self, entities: EntityFrame) -> Columns:
        settings = self.workspace.settings
        database, large = settings.database(), []
        encoded: Columns = {}
        with self.workspace.executor(settings.engine) as executor:
            for asked in self.asked(executor):
                rows, values = entities.mapped(asked.join_key_map), None
                if settings.engine != "spark":
                    most, recent = (
                        settings.rows_in_memory(asked.training.encoding),
                        self.workspace.recent,
                    )
                    with about(asked.view):
                        values = asked.training.in_memory(rows, asked.names, most, database, recent)
                large += [asked] * (values is None)
                encoded |= {f"{asked.alias}__{name}": v for name, v in (values or {}).items()}
            return encoded | (
                Batches(large, executor, database).of_frame(entities) if large else {}
            )

    def asked(self, executor: Executor | None = None) -> list[Asked]:
        found, trainings = [], {}
        for view, declaration in self._encodings:
            with about(view.name):
                check_unversioned(view)
                if view.name not in trainings:  # so that aliases get one version
                    opened, pinned = self._open(declaration), self._pinned.get(view.name)
                    training = opened.training(executor, pinned)
                    own = self.own_rows
                    trainings[view.name] = own.sharing(view.name, training) if own else training
            projection = view.projection
            aliased = [own for own, other in projection.join_key_map.items() if own != other]
            found.append(
                Asked(
                    view.name,
                    projection.name_to_use(),
                    self._names(view),
                    projection.join_key_map,
                    trainings[view.name].asked_with(aliased),
                )
            )
        self._trainings = trainings
        self._roll_calls = {a.alias: a.training.roll_call for a in found if a.training.roll_call}
        return found

    @property
    def _encodings(self) -> list[tuple[FeatureView, Declaration]]:
        return [(view, found) for view in self.views if (found := declaration_of(view))]

    def _open(self, declaration: Declaration) -> LiveView | PinnedView:
        opened = self.workspace.open(declaration, self.project)
        return opened.hiding_late_rows() if self.hides_late_rows else opened

    def _last_time(self) -> int | None:
        """None if only reading the rows can tell."""
        is_known = isinstance(self.entities, EntityFrame)
        return int(self._whole().times().max(initial=FIRST_INSTANT)) if is_known else None

    def _names(self, view: FeatureView) -> list[str]:
        refs = (ref.partition(":") for ref in dict.fromkeys(self.refs))
        return [name for alias, _, name in refs if alias == view.projection.name_to_use()]

    def refs_of(self, view: FeatureView) -> list[str]:
        return [f"{view.projection.name_to_use()}:{name}" for name in self._names(view)]

    def _completed(self, entities: EntityFrame, found: Columns) -> Columns:
        """With ordinary and on-demand features, in the request's order and under its names."""
        for view in (view for view in self.views if not declaration_of(view)):
            ordinary = ordinary_features(self.retrieve, view, self.refs_of(view), entities)
            found |= dict(ordinary.items())
        for on_demand in self.on_demand:
            found |= _transformed(on_demand, entities, found)
        features: Columns = {}
        for ref in self.refs:
            # Feast lists the inputs of on-demand views last, so a requested feature keeps its name.
            features.setdefault(column_name(ref, self.full_names), found[column_name(ref, True)])
        return features

    def check_names(self, entities: EntityFrame) -> None:
        names = {column_name(ref, self.full_names) for ref in self.refs}
        if taken := sorted(names & set(entities.frame.columns)):
            raise RequestError(
                f"the entity frame already has a column '{taken[0]}', which is also a requested "
                "feature. Drop or rename it, or pass full_feature_names=True."
            )


def _transformed(view: OnDemandFeatureView, entities: EntityFrame, found: Columns) -> Columns:
    sources = view.source_feature_view_projections.values()
    features = {f"{s.name}__{f.name}": f.name for s in sources for f in s.features}
    inputs = _as_table(entities, {name: found[name] for name in features})
    shadowed = [name for name in features.values() if name in inputs.column_names]
    result = view.transform_arrow(inputs.drop_columns(shadowed), True)
    names = [f"{view.projection.name_to_use()}__{feature.name}" for feature in view.features]
    return {name: result[name].to_pandas() for name in names}


def _as_table(entities: EntityFrame, features: Columns) -> pa.Table:
    table = entities.to_arrow()
    for name, column in features.items():
        table = table.append_column(name, pa.array(column, from_pandas=True))
    return table


def _within(
    timeout: int | None, compute: Callable[[], tuple[EntityFrame, Columns]]
) -> tuple[EntityFrame, Columns]:
    if timeout is None:
        return compute()
    worker = ThreadPoolExecutor(1)
    try:
        return worker.submit(compute).result(timeout)
    except TimeoutError:
        raise EncodingError(f"the retrieval took over {timeout} s. Raise the timeout.") from None
    finally:
        worker.shutdown(wait=False)
