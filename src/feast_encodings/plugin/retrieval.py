"""A training set that includes encodings."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from feast import FeatureView, FileSource, OnDemandFeatureView
from feast.data_format import ParquetFormat
from feast.errors import SavedDatasetLocationAlreadyExists
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.saved_dataset import SavedDatasetStorage
from pyarrow import fs

from feast_encodings.errors import EncodingError, RequestError, about
from feast_encodings.plugin.entity_frame import EntityFrame
from feast_encodings.plugin.ordinary import Retrieve, ordinary_features
from feast_encodings.plugin.references import check_unversioned, column_name
from feast_encodings.plugin.source import declaration_of
from feast_encodings.plugin.workspace import Workspace


@dataclass(eq=False)
class EncodingJob(RetrievalJob):
    """The entity frame's rows, order, duplicates and columns, with the features after them."""

    workspace: Workspace
    project: str
    entities: EntityFrame
    refs: list[str]
    views: list[FeatureView]
    on_demand: list[OnDemandFeatureView]
    full_names: bool
    retrieve: Retrieve
    on_persist: Callable[[str, list[str]], None]

    def __post_init__(self) -> None:
        self._versions: dict[str, str | None] = {}
        names = {column_name(ref, self.full_names) for ref in self.refs}
        if taken := sorted(names & set(self.entities.frame.columns)):
            raise RequestError(
                f"the entity frame already has a column '{taken[0]}', which is also a requested "
                "feature. Drop or rename it, or pass full_feature_names=True."
            )

    @property
    def encoding_versions(self) -> dict[str, str | None]:
        """The version behind the last export, for each encoding view; None where its source was."""
        if not self._versions:
            self._compute()
        return self._versions

    @property
    def full_feature_names(self) -> bool:
        return self.full_names

    @property
    def on_demand_feature_views(self) -> list[OnDemandFeatureView]:
        # They have run already, each on its own inputs. Feast would mix up same-named ones.
        return []

    @property
    def metadata(self) -> RetrievalMetadata:
        frame, time = self.entities.frame, self.entities.time_column
        keys = [name for name in frame.columns if name != time]
        if time is None or frame.empty:
            return RetrievalMetadata(self.refs, keys)
        times = self.entities.times()
        first, last = (pd.Timestamp(t, tz="UTC").floor("us") for t in (times.min(), times.max()))
        return RetrievalMetadata(self.refs, keys, first.to_pydatetime(), last.to_pydatetime())

    def to_df(self, validation_reference: Any = None, timeout: int | None = None) -> pd.DataFrame:
        if validation_reference:
            self.to_arrow(validation_reference, timeout)
        return self._to_df_internal(timeout)

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        # Feast has copied the user's frame already, and copying strings again is slow.
        columns = [column for _, column in self.entities.frame.items()]
        columns += [
            pd.Series(values, name=name, copy=False)
            for name, values in self._features(timeout).items()
        ]
        frame = pd.DataFrame(
            dict(enumerate(columns)), copy=not self.workspace.config.coerce_tz_aware
        )
        frame.columns = [column.name for column in columns]
        return frame

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        table = pa.Table.from_pandas(self.entities.frame, preserve_index=False)
        for name, column in self._features(timeout).items():
            table = table.append_column(name, pa.array(column, from_pandas=True))
        return table

    def persist(
        self,
        storage: SavedDatasetStorage,
        allow_overwrite: bool = False,
        timeout: int | None = None,
    ) -> None:
        options = storage.file_options if isinstance(storage, SavedDatasetFileStorage) else None
        if options is None or not isinstance(options.file_format, ParquetFormat | None):
            raise RequestError(
                "a training set with encodings can be saved only as Parquet. Pass a "
                "SavedDatasetFileStorage, or write to_arrow() to your warehouse."
            )
        uri = FileSource.get_uri_for_file_path(self.workspace.repo, options.uri)
        filesystem, path = FileSource.create_filesystem_and_path(uri, options.s3_endpoint_override)
        filesystem = filesystem or fs.LocalFileSystem()
        exists = filesystem.get_file_info(path).type != fs.FileType.NotFound
        if exists and not allow_overwrite:
            raise SavedDatasetLocationAlreadyExists(location=options.uri)
        table = self.to_arrow(timeout=timeout)
        file = path if path.endswith(".parquet") else f"{path}/part-0.parquet"
        filesystem.create_dir(file.rsplit("/", 1)[0])
        pq.write_table(table, file, filesystem=filesystem)
        if file != path:
            for earlier in filesystem.get_file_info(fs.FileSelector(path)):
                if earlier.extension == "parquet" and earlier.base_name != "part-0.parquet":
                    filesystem.delete_file(earlier.path)
        self.on_persist(options.uri, self.metadata.keys)

    def _features(self, timeout: int | None) -> dict[str, Any]:
        if timeout is None:
            return self._compute()
        worker = ThreadPoolExecutor(1)
        try:
            return worker.submit(self._compute).result(timeout)
        except TimeoutError:
            raise EncodingError(
                f"the retrieval took over {timeout} s. Raise the timeout."
            ) from None
        finally:
            worker.shutdown(wait=False)

    def _compute(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        versions = {}
        for view in self.views:
            alias = view.projection.name_to_use()
            names = list(
                dict.fromkeys(n for v, _, n in (r.partition(":") for r in self.refs) if v == alias)
            )
            if declaration := declaration_of(view):
                rows = EntityFrame(self.entities.frame, view.projection.join_key_map)
                with about(view.name):
                    check_unversioned(view)
                    opened = self.workspace.open(declaration, self.project)
                    values, versions[view.name] = opened.encode(rows, names)
                found |= {f"{alias}__{name}": column for name, column in values.items()}
            else:
                refs = [f"{alias}:{name}" for name in names]
                found |= dict(ordinary_features(self.retrieve, view, refs, self.entities).items())
        for on_demand in self.on_demand:
            found |= self._transform(on_demand, found)
        features: dict[str, Any] = {}
        for ref in self.refs:
            # Feast lists the inputs of on-demand views last, so a requested feature keeps its name.
            features.setdefault(column_name(ref, self.full_names), found[column_name(ref, True)])
        self._versions = versions
        return features

    def _transform(self, view: OnDemandFeatureView, found: dict[str, Any]) -> dict[str, Any]:
        sources = view.source_feature_view_projections.values()
        features = {f"{s.name}__{f.name}": f.name for s in sources for f in s.features}
        inputs = self.entities.frame.drop(columns=list(features.values()), errors="ignore")
        inputs = inputs.assign(**{name: found[name] for name in features})
        result = view.transform_arrow(pa.Table.from_pandas(inputs, preserve_index=False), True)
        names = [f"{view.projection.name_to_use()}__{feature.name}" for feature in view.features]
        return {name: result[name].to_pandas() for name in names}
