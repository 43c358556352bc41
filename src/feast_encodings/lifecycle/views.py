"""What each call means for a view that follows its source, and for one pinned to a version."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import get_args

from feast_encodings.definitions.clock import as_utc
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.engine.tables.backend import Backend
from feast_encodings.errors import RequestError, VersionError
from feast_encodings.lifecycle.builder import Builder
from feast_encodings.lifecycle.publisher import Publisher
from feast_encodings.lifecycle.recipe import Recipe, cutoff_at, rounded
from feast_encodings.lifecycle.settings import Engine, Settings
from feast_encodings.lifecycle.training import Training
from feast_encodings.sources import source
from feast_encodings.sources.source import Source
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import Version


@dataclass(frozen=True)
class View:
    name: str
    publisher: Publisher
    settings: Settings

    @property
    def archive(self) -> Archive:
        return self.publisher.archive


@dataclass(frozen=True)
class PinnedView(View):
    version_id: str

    @property
    def encoding(self) -> Encoding:
        return self.live().definition

    def live(self) -> Version:
        return self.archive.get(self.version_id)

    def materialize(self, end: datetime) -> Version:
        with self.archive.leases.writing():
            version = self.live()
            self.archive.pins.replace(self.name, version.id.encode())
        self.publisher.promote(version.id)
        return version

    def training(self, backend: Backend | None = None) -> Training:
        return Training.of_version(self.live(), self.archive, frozen=True)


@dataclass(frozen=True)
class LiveView(View):
    encoding: Encoding
    #: A source can spread itself over the backend that will read it.
    open_source: Callable[[Backend | None], Source]
    open_backend: Callable[[Engine], Backend]
    max_drift: float | None
    #: Raises if a candidate is further than this from the live version.
    hold_back: Callable[[Archive, Version, Version, float], None]

    @cached_property
    def recipe(self) -> Recipe:
        return self._recipe(None)

    def _recipe(self, backend: Backend | None) -> Recipe:
        return Recipe(self.encoding, self.open_source(backend), self.settings.database())

    def live(self) -> Version | None:
        return self.publisher.live()

    def build(self, cutoff: datetime | None = None, engine: Engine | None = None) -> Version:
        now = datetime.now(UTC)
        at = (
            rounded(self.encoding.scheme, cutoff)
            if cutoff
            else cutoff_at(self.encoding.scheme, now)
        )
        with self.archive.leases.writing():
            return self._commit(
                self._draft(at, engine), until_now=cutoff is None or as_utc(cutoff) >= now
            )

    def promote(
        self, version_id: str, max_drift: float | None = None, *, forward_only: bool = False
    ) -> Version:
        most, live = self.max_drift if max_drift is None else max_drift, self.live()
        if most is not None and live and live.id != version_id:
            self.hold_back(self.archive, live, self.archive.get(version_id), most)
        return self.publisher.promote(version_id, forward_only=forward_only)

    def materialize(self, end: datetime) -> Version:
        """Build and promote, but never go back in time or to values that were rolled back."""
        cutoff, live = cutoff_at(self.encoding.scheme, end), self.live()
        if live and live.cutoff > cutoff:
            self.publisher.restore()
            return live
        with self.archive.leases.writing():
            draft = self._draft(cutoff, None)
            rejected = map(self.archive.get, self.publisher.ledger.head().rejected)
            if live and any(_same_answers(draft, version) for version in rejected):
                self.publisher.restore()
                return live
            version = self._commit(draft, until_now=as_utc(end) >= draft.created_at)
            self.promote(version.id, forward_only=True)
        return self.live() or version

    def training(self, backend: Backend | None = None) -> Training:
        live, scheme = self.live(), self.encoding.scheme
        if isinstance(scheme, Expanding):
            if live and self.recipe.gave(live):
                training = Training.of_version(live, self.archive, frozen=False)
                return replace(training, fingerprint=live.source.fingerprint)
            return Training.of_source(
                self._recipe(backend) if backend else self.recipe, self.archive
            )
        if live is None:
            raise VersionError(
                f"{scheme.type} values come from the live version, and there is none. Run "
                f"`feast materialize-incremental` or `feast-encodings build {self.name} --promote`."
            )
        return Training.of_version(live, self.archive, frozen=True)

    def _draft(self, cutoff: datetime, engine: Engine | None) -> Version:
        engine, progress = engine or self.settings.engine, self.publisher.progress
        if engine not in get_args(Engine):
            raise RequestError(f"there is no engine {engine!r}. Pass 'duckdb' or 'spark'.")
        if engine == "duckdb":
            recipe = self.recipe
            most = min(source.ROWS_IN_BATCH, self.settings.rows_in_memory(self.encoding))
            if len(recipe.pieces) == 1 and recipe.rows is not None and recipe.rows <= most:
                return Builder(recipe, self.archive, cutoff, progress).in_memory(recipe.pieces[0])
        with self.open_backend(engine) as backend:
            recipe = self.recipe if engine == "duckdb" else self._recipe(backend)
            return Builder(recipe, self.archive, cutoff, progress).in_tables(backend)

    def _commit(self, draft: Version, *, until_now: bool) -> Version:
        """A fitted scheme ignores time, so "now" is no new version unless it has new labels."""
        if until_now and not isinstance(draft.definition.scheme, Expanding):
            newest = self.archive.newest()
            if newest and _same_answers(draft, newest):
                return newest
        return self.archive.commit(draft)


def _same_answers(one: Version, other: Version) -> bool:
    if isinstance(one.definition.scheme, Expanding):
        return one.fingerprint == other.fingerprint
    labels = [sorted(piece.digest for piece in version.pieces) for version in (one, other)]
    return (
        one.definition == other.definition
        and labels[0] == labels[1]
        and one.rows.used == other.rows.used
    )
