"""What each call means for a view that follows its source, and for one pinned to a version."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from typing import get_args

from feast_encodings.definitions.clock import as_utc, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.errors import DriftError, EncodingError, RequestError, VersionError
from feast_encodings.execute.executor import Executor
from feast_encodings.lifecycle.builder import Builder
from feast_encodings.lifecycle.publisher import Publisher
from feast_encodings.lifecycle.pushing import WithPushed
from feast_encodings.lifecycle.recipe import Recipe, cutoff_at, rounded
from feast_encodings.lifecycle.settings import Engine, Settings
from feast_encodings.lifecycle.training import Training
from feast_encodings.sources import interface as source
from feast_encodings.sources.interface import Source
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.leases import Lease
from feast_encodings.versions.ledger import Entry
from feast_encodings.versions.manifest import AFTER_CUTOFF, Version, number_of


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
    #: What the version held when the pin was applied. Pins of format 1 did not record it.
    content: str | None = None

    @property
    def encoding(self) -> Encoding:
        return self.live().definition

    def live(self) -> Version:
        if self.content is None:
            return self.archive.get(self.version_id)
        version = self.archive.find(self.version_id)
        if version is None or version.content != self.content:
            raise VersionError(
                f"it is pinned to a {self.version_id} that {self.archive.folder.path} does not "
                f"have{'; the one there holds other values' if version else ''}. Set `path` under "
                "`encodings` to the shared folder that the pin was made from, or restore that "
                "folder. To pin other values, remove this pin or give the new one another name."
            )
        return version

    def materialize(self, end: datetime) -> Version:
        with self.archive.leases.writing() as lease:
            version = self.live()
            self.publisher.check_online()
            if self.archive.pins.read(self.name) != version.id.encode():
                self.archive.pins.replace(self.name, version.id.encode())
            self.publisher.promote(version, lease)
        return version

    def checked(self) -> Version:
        """Its version, after asking the online store if nothing else shows that it is the one."""
        if self.content is None and not self.archive.pins.has(self.name):
            self.publisher.check_online()
        return self.live()

    def training(self, executor: Executor | None = None, pinned: Version | None = None) -> Training:
        return Training.of_version(self.checked(), self.archive, frozen=True)

    def hiding_late_rows(self) -> "PinnedView":
        if _hiding_late_rows(self.encoding).created_column != self.encoding.created_column:
            raise RequestError(
                "its version was built as a backfill, and does not know when rows were created. "
                "Pin one with created='hide', or drop filter_by_created_timestamp."
            )
        return self


@dataclass(frozen=True)
class LiveView(View):
    encoding: Encoding
    #: A source can spread itself over the executor that will read it.
    open_source: Callable[[Executor | None], Source]
    open_executor: Callable[[Engine], Executor]
    max_drift: float | None
    #: Raises if a candidate is further than this from the live version.
    hold_back: Callable[[Archive, Version, Version, float], None]
    ttl: timedelta | None = None

    @cached_property
    def recipe(self) -> Recipe:
        return self._recipe(None)

    def _recipe(self, executor: Executor | None) -> Recipe:
        rows = self.open_source(executor)
        rows = WithPushed(rows, self.archive.pushed) if self.encoding.push_source else rows
        return Recipe(self.encoding, rows, self.settings.database())

    def live(self) -> Version | None:
        return self.publisher.live()

    def build(self, cutoff: datetime | None = None, engine: Engine | None = None) -> Version:
        now = datetime.now(UTC)
        at = (
            rounded(self.encoding.scheme, cutoff)
            if cutoff
            else cutoff_at(self.encoding.scheme, now)
        )
        with self.archive.leases.writing() as lease:
            draft = self._draft(at, engine, is_thorough=True)
            newest = self.archive.newest()
            # A fitted scheme ignores time, so "now" is no new version unless it has new labels.
            if (
                (cutoff is None or as_utc(cutoff) >= now)
                and newest
                and _same_answers(draft, newest)
            ):
                return newest
            return self._commit(draft, lease)

    def promote(self, version_id: str, max_drift: float | None = None) -> Version:
        with self.archive.leases.writing() as lease:
            version = self.archive.get(version_id)
            self.publisher.check_online()
            self.publisher.promote(version, lease, self._guard(version, max_drift))
        return version

    def rollback(self) -> Version:
        with self.archive.leases.writing() as lease:
            return self.publisher.rollback(lease)

    def materialize(self, end: datetime, *, unless_set_back: bool = False) -> Version:
        """Build and promote, but never go back in time or undo a rollback. With `unless_set_back`,
        not even a newer version follows one."""
        self.publisher.check_online()
        with self.archive.leases.writing() as lease:
            try:
                self._refresh(cutoff_at(self.encoding.scheme, end), lease, unless_set_back)
            except EncodingError:
                with suppress(EncodingError):  # the live version must not expire meanwhile
                    self.publisher.restore(lease)
                raise
        live = self.live()
        if live is None:
            raise VersionError("the view was removed during the materialize. Apply it again.")
        return live

    def _refresh(self, cutoff: datetime, lease: Lease, unless_set_back: bool) -> None:
        start, live = self.publisher.ledger.head(), self.live()

        def is_ahead(other: Version | None, number: float = math.inf) -> bool:
            """By its cutoff, and then by its number. A new definition goes live in any case."""
            if not other or other.definition != self.encoding:
                return False
            return (other.cutoff, number_of(other.id)) > (cutoff, number)

        if is_ahead(live):
            return self.publisher.restore(lease)
        draft = self._draft(cutoff, None)
        rejected = filter(None, map(self.archive.find, start.rejected))
        if any(_same_answers(draft, version) for version in [*filter(None, [live]), *rejected]):
            return self.publisher.restore(lease)
        newest = self.archive.newest()
        is_built = newest and _same_answers(draft, newest)
        version = newest if newest and is_built else self._commit(draft, lease)
        passes = self._guard(version, None)

        def admits(head: Entry) -> bool:
            rolled_back = not set(head.rejected) <= set(start.rejected)
            rolled_back |= unless_set_back and head.is_set_back
            now_live = self.archive.get(head.live.version) if head.live else None
            # A number settles only a race: data that is as it once was gets its old number back.
            is_race = head.live != start.live
            is_overtaken = is_ahead(now_live, number_of(version.id) if is_race else math.inf)
            return not rolled_back and not is_overtaken and passes(head)

        return self.publisher.promote(version, lease, admits, is_refresh=True)

    def _guard(self, version: Version, max_drift: float | None) -> Callable[[Entry], bool]:
        """Raises DriftError if the version must not replace the live one of a ledger entry."""
        most = self.max_drift if max_drift is None else max_drift

        @cache
        def passes(live_id: str) -> bool:
            live = self.archive.get(live_id)
            if most != math.inf:
                _hold_back_losses(live, version)
            if most is not None:
                self.hold_back(self.archive, live, version, most)
            return True

        return lambda head: not head.live or passes(head.live.version)

    def hiding_late_rows(self) -> "LiveView":
        """As Feast's filter_by_created_timestamp asks."""
        return replace(self, encoding=_hiding_late_rows(self.encoding))

    def training(self, executor: Executor | None = None, pinned: Version | None = None) -> Training:
        """With `pinned`, from that version's labels in place of the source or the live one."""
        live, scheme = self.live(), self.encoding.scheme
        if pinned:
            return Training.of_version(
                pinned, self.archive, frozen=not isinstance(scheme, Expanding)
            )
        if isinstance(scheme, Expanding):
            if live and self.recipe.gave(live):
                training = Training.of_version(live, self.archive, frozen=False)
                return replace(training, fingerprint=live.source.fingerprint)
            is_spread = executor and self.settings.engine == "spark"
            return Training.of_source(
                self._recipe(executor) if is_spread else self.recipe, self.archive
            )
        if live is None:
            raise VersionError(
                f"{scheme.type} values come from the live version, and there is none. Run "
                f"`feast materialize-incremental` or `feast-encodings build {self.name} --promote`."
            )
        return Training.of_version(live, self.archive, frozen=True)

    def _draft(self, cutoff: datetime, engine: Engine | None, is_thorough: bool = False) -> Version:
        engine, progress = engine or self.settings.engine, self.publisher.progress
        if engine not in get_args(Engine):
            raise RequestError(f"there is no engine {engine!r}. Pass 'duckdb' or 'spark'.")
        if self.encoding.push_source:
            self.archive.pushed.seal(nanoseconds(cutoff))
            self.archive.pushed.compact()
            vars(self).pop("recipe", None)  # it may have listed the pushes before the seal
        if engine == "duckdb":
            recipe = self.recipe
            most = min(source.ROWS_IN_BATCH, self.settings.rows_in_memory(self.encoding))
            if len(recipe.pieces) == 1 and recipe.rows is not None and recipe.rows <= most:
                return Builder(recipe, self.archive, cutoff, progress, is_thorough).in_memory(
                    recipe.pieces[0]
                )
        with self.open_executor(engine) as executor:
            recipe = self.recipe if engine == "duckdb" else self._recipe(executor)
            return Builder(recipe, self.archive, cutoff, progress, is_thorough).in_parts(executor)

    def _commit(self, draft: Version, lease: Lease) -> Version:
        self.archive.check_kept(draft, lease)
        version = self.archive.commit(draft, self.publisher.ledger.head().reserved)
        try:
            self.archive.check_kept(version, lease)
        except VersionError:
            self.archive.remove([version])
            raise
        return version


def _hiding_late_rows(encoding: Encoding) -> Encoding:
    """A fitted scheme ignores time, and so has no row that is late."""
    if not (encoding.created and isinstance(encoding.scheme, Expanding)):
        return encoding
    return encoding.with_(created=encoding.created.with_(late="hide"))


def _same_answers(one: Version, other: Version) -> bool:
    if isinstance(one.definition.scheme, Expanding):
        return one.inputs == other.inputs
    seen = [(v.labels_digest, v.rows.skipped.get(AFTER_CUTOFF), v.definition) for v in (one, other)]
    return seen[0] == seen[1]


def _hold_back_losses(live: Version, candidate: Version) -> None:
    """A source that is empty or has lost most of its files is far likelier broken than right."""
    if candidate.cutoff >= live.cutoff and candidate.definition == live.definition:
        before, after = live.rows.used, candidate.rows.used
    elif number_of(candidate.id) > number_of(live.id):
        before, after = live.label_count, candidate.label_count
    else:
        return  # an older version, named on purpose
    if after < before / 2 and (candidate.definition == live.definition or not after):
        raise DriftError(
            f"{candidate.id} was held back and {live.id} stays live, because it has "
            f"{f'only {after:,}' if after else 'no'} labels where {live.id} has {before:,}. Check "
            f"the source. If that is right, run `feast-encodings promote {live.view} "
            f"{candidate.id} --max-drift inf`."
        )
