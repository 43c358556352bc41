"""Wires declarations to a repo's artifacts, sources and online store."""

import importlib.util
import os
import sys
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from feast import RepoConfig
from feast.data_source import DataSource
from feast.infra.passthrough_provider import PassthroughProvider
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto

from feast_encodings.analysis.drift import hold_back
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.errors import DefinitionError, RequestError
from feast_encodings.execute.executor import Executor
from feast_encodings.execute.local import Local
from feast_encodings.labels.intake import Intake
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.lifecycle.publisher import Publisher
from feast_encodings.lifecycle.recent import RecentLabels
from feast_encodings.lifecycle.settings import Engine, Settings
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.online.online_stores import OnlineStores
from feast_encodings.plugin.online.online_table import FeastTable
from feast_encodings.plugin.readers import Sources
from feast_encodings.plugin.registration.declaration import Declaration, load_source
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.lookup import BucketName
from feast_encodings.serving.reader import Reader
from feast_encodings.sources.interface import Source
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.ledger import Ledger

if TYPE_CHECKING:
    from feast_encodings.execute.spark import Spark


class Workspace:
    def __init__(self, config: RepoConfig, provider: PassthroughProvider) -> None:
        self.config, self._provider = config, provider
        self.repo = Path(config.repo_path or ".").absolute()
        self.settings = _settings(config)
        self._cache: BucketCache[BucketName] = BucketCache(self.settings.online_cache)
        self._readers: dict[tuple[str, str | None], Reader] = {}
        self._intakes: dict[str, tuple[Declaration, Intake, float]] = {}

    # These two wait until they are needed, so that a server does not ask what memory there is.
    @cached_property
    def sources(self) -> Sources:
        memory = self.settings.memory
        return Sources(self.config, self.repo, memory, lambda: self._provider.offline_store)

    @cached_property
    def recent(self) -> RecentLabels:
        return RecentLabels(min(self.settings.memory // 8, 2**30))

    @cached_property
    def stores(self) -> OnlineStores:
        return OnlineStores(self.config)

    def check_is_local(self, *, reads_labels: bool) -> None:
        """A client of Feast's servers has neither the labels nor the ledger."""
        stores = [self.config.online_store, *[self.config.offline_store] * reads_labels]
        if any(getattr(store, "type", None) == "remote" for store in stores):
            raise RequestError(
                "this is a client of Feast's servers, and versions are kept on their side. Run "
                "this where their feature_store.yaml is. Here, a response's `encoding_versions` "
                "says which version is live."
            )

    def open(
        self,
        declaration: Declaration,
        project: str,
        progress: Progress = silent,
        tags: Mapping[str, str] = {},
    ) -> LiveView | PinnedView:
        """The view's `tags` pick its online store, under `hybrid`."""
        name, publisher = declaration.view, self.publisher(declaration, project, progress, tags)
        if pin := declaration.pin:
            return PinnedView(name, publisher, self.settings, pin.version, pin.content)
        encoding, source = declaration.encoding, declaration.source
        assert encoding
        assert source
        return LiveView(
            name,
            publisher,
            self.settings,
            encoding,
            lambda executor: self._source(load_source(source), encoding, name, project, executor),
            self.executor,
            declaration.max_drift,
            hold_back,
            declaration.ttl,
        )

    def intake(self, declaration: Declaration, project: str) -> Intake:
        """For pushes, which are too many to look at the batch source's columns for each."""
        kept = self._intakes.get(declaration.view)
        if not kept or kept[0] != declaration or kept[2] < time.monotonic():
            view = self.open(declaration, project)
            assert isinstance(view, LiveView)
            kept = self._intakes[view.name] = declaration, view.recipe.intake, time.monotonic() + 60
        return kept[1]

    def executor(self, engine: Engine) -> Executor:
        return self.spark() if engine == "spark" else Local(self.settings.memory)

    def spark(self) -> "Spark":
        """On the Spark offline store's session if the repo has one, and else the default one."""
        if not importlib.util.find_spec("pyspark"):
            raise DefinitionError(
                "the spark engine needs pyspark. Install this package's `spark` extra."
            )
        from pyspark.sql import SparkSession

        from feast_encodings.execute.spark import Spark

        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if self.config.offline_store.type != "spark":
            return Spark(SparkSession.builder.getOrCreate())
        from feast.infra.offline_stores.contrib.spark_offline_store import spark

        return Spark(
            spark.get_spark_session_or_start_new_with_repoconfig(self.config.offline_store)
        )

    def _source(
        self,
        source: DataSource,
        encoding: Encoding,
        view: str,
        project: str,
        executor: Executor | None,
    ) -> Source:
        if source.source_type() != DataSourceProto.BATCH_SPARK:
            note_folder = self.settings.folder(self.repo) / project / view
            return self.sources.open(source, encoding, note_folder)
        from feast_encodings.execute.spark import Spark
        from feast_encodings.sources.spark_table import SparkRows

        rows = self.spark().session.sql(f"SELECT * FROM {source.get_table_query_string()}")
        staging = self.settings.folder(self.repo) / project / view / "staging"
        renames, spark = source.field_mapping, executor if isinstance(executor, Spark) else None
        event_time = renames.get(source.timestamp_field, source.timestamp_field)
        return SparkRows(
            source.name, event_time, rows, renames, spark, (staging.filesystem, staging.path)
        )

    def publisher(
        self,
        declaration: Declaration,
        project: str,
        progress: Progress = silent,
        tags: Mapping[str, str] = {},
    ) -> Publisher:
        folder = self.settings.folder(self.repo) / project
        origin = declaration.pin.view if declaration.pin else declaration.view
        ledger = Ledger(folder / declaration.view / "ledger")
        return Publisher(
            declaration.view,
            Archive(origin, folder / origin),
            ledger,
            self.table(declaration.view, tags),
            progress,
            is_fixed=bool(declaration.pin and declaration.pin.content),
        )

    def table(self, view: str, tags: Mapping[str, str] = {}) -> FeastTable:
        return FeastTable(lambda: self.stores, view, tags)

    def reader(self, view: str, tags: Mapping[str, str] = {}) -> Reader:
        """Needs only the online store, not the artifacts."""
        key = view, tags.get(self.stores.routing_tag or "")
        if key not in self._readers:
            refresh = self.settings.online_refresh.total_seconds()
            self._readers[key] = Reader(view, self.table(view, tags), self._cache, refresh)
        return self._readers[key]


def _settings(config: RepoConfig) -> Settings:
    block = getattr(config, "encodings", None) or {}
    try:
        if not isinstance(block, dict):
            raise DefinitionError("it must be a mapping, such as {path: data/encodings}.")
        return Settings(**block)
    except DefinitionError as error:
        raise DefinitionError(f"`encodings` in feature_store.yaml is wrong. {error}") from None
