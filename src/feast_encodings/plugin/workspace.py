"""Wires declarations to a repo's artifacts, sources and online store."""

from pathlib import Path

from feast import RepoConfig
from feast.infra.passthrough_provider import PassthroughProvider

from feast_encodings.analysis.drift import hold_back
from feast_encodings.engine.tables.backend import Backend
from feast_encodings.engine.tables.duckdb import DuckDB
from feast_encodings.errors import DefinitionError
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.lifecycle.publisher import Publisher
from feast_encodings.lifecycle.settings import Engine, Settings
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.declaration import Declaration, load_source
from feast_encodings.plugin.online_table import FeastTable
from feast_encodings.plugin.readers import Sources
from feast_encodings.serving.cache import BucketCache
from feast_encodings.serving.reader import BucketName, Reader
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.ledger import Ledger


class Workspace:
    def __init__(self, config: RepoConfig, provider: PassthroughProvider) -> None:
        self.config, self._provider = config, provider
        self.repo = Path(config.repo_path or ".").absolute()
        self.settings = _settings(config)
        self.sources = Sources(
            config, self.repo, self.settings.memory, lambda: provider.offline_store
        )
        self._cache: BucketCache[BucketName] = BucketCache(self.settings.online_cache)
        self._readers: dict[str, Reader] = {}

    def open(
        self, declaration: Declaration, project: str, progress: Progress = silent
    ) -> LiveView | PinnedView:
        name, publisher = declaration.view, self.publisher(declaration, project, progress)
        if declaration.pin:
            return PinnedView(name, publisher, self.settings, declaration.pin.version)
        encoding, source = declaration.encoding, declaration.source
        assert encoding
        assert source
        return LiveView(
            name,
            publisher,
            self.settings,
            encoding,
            lambda: self.sources.open(load_source(source), encoding),
            self.backend,
            declaration.max_drift,
            hold_back,
        )

    def backend(self, engine: Engine) -> Backend:
        return DuckDB(self.settings.memory)

    def publisher(
        self, declaration: Declaration, project: str, progress: Progress = silent
    ) -> Publisher:
        folder = self.settings.folder(self.repo) / project
        origin = declaration.pin.view if declaration.pin else declaration.view
        ledger = Ledger(folder / declaration.view / "ledger")
        return Publisher(
            Archive(origin, folder / origin), ledger, self.table(declaration.view), progress
        )

    def table(self, view: str) -> FeastTable:
        return FeastTable(self._provider.online_store, self.config, view)

    def reader(self, view: str) -> Reader:
        """Needs only the online store, not the artifacts."""
        if view not in self._readers:
            refresh = self.settings.online_refresh.total_seconds()
            self._readers[view] = Reader(view, self.table(view), self._cache, refresh)
        return self._readers[view]


def _settings(config: RepoConfig) -> Settings:
    block = getattr(config, "encodings", None) or {}
    try:
        if not isinstance(block, dict):
            raise DefinitionError("it must be a mapping, such as {path: data/encodings}.")
        return Settings(**block)
    except DefinitionError as error:
        raise DefinitionError(f"`encodings` in feature_store.yaml is wrong. {error}") from None
