"""What each call means for a view that follows its source, and for one pinned to a version."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from feast_encodings.definitions.clock import as_utc, nanoseconds
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.engine.arrays import Floats
from feast_encodings.engine.history import Final, History, Rows
from feast_encodings.errors import VersionError
from feast_encodings.lifecycle.publisher import Publisher
from feast_encodings.lifecycle.recipe import Recipe
from feast_encodings.lifecycle.settings import Settings
from feast_encodings.serving.reader import lacking_feature
from feast_encodings.versions.manifest import Version


@dataclass(frozen=True)
class View:
    name: str
    publisher: Publisher
    settings: Settings

    def _encode(self, history: History, rows: Rows, names: Sequence[str]) -> dict[str, Floats]:
        features = [feature for feature in history.encoding.features if feature.name in names]
        return history.encode(rows, features)

    def _history(self, version: Version, names: Sequence[str], *, frozen: bool) -> History:
        archive, definition = self.publisher.archive, version.definition
        if lacking := set(names) - {feature.name for feature in definition.features}:
            raise lacking_feature(self.name, version.id, min(lacking))

        stored = {values.columns: values for values in version.values}
        return History(
            definition,
            version.kinds,
            lambda: archive.labels(version),
            self.settings.database(),
            archive.vocabularies(version),
            Final(nanoseconds(version.cutoff), lambda columns: archive.values(stored[columns])),
            frozen,
        )


@dataclass(frozen=True)
class PinnedView(View):
    version_id: str

    def live(self) -> Version:
        return self.publisher.archive.get(self.version_id)

    def materialize(self, end: datetime) -> Version:
        self.publisher.promote(version := self.live())
        return version

    def encode(self, rows: Rows, names: Sequence[str]) -> tuple[dict[str, Floats], str | None]:
        history = self._history(self.live(), names, frozen=True)
        return self._encode(history, rows, names), self.version_id


@dataclass(frozen=True)
class LiveView(View):
    recipe: Recipe

    def live(self) -> Version | None:
        return self.publisher.live()

    def build(self, cutoff: datetime | None = None) -> Version:
        now = datetime.now(UTC)
        at = self.recipe.rounded(cutoff) if cutoff else self.recipe.cutoff_at(now)
        return self._commit(self._draft(at), until_now=cutoff is None or as_utc(cutoff) >= now)

    def materialize(self, end: datetime) -> Version:
        """Build and promote, but never go back in time or to values that were rolled back."""
        archive, cutoff, live = self.publisher.archive, self.recipe.cutoff_at(end), self.live()
        if live is None or live.cutoff <= cutoff:
            draft = self._draft(cutoff)
            rejected = map(archive.get, self.publisher.ledger.head().rejected)
            if not any(self._same_answers(draft, version) for version in rejected):
                version = self._commit(draft, until_now=as_utc(end) >= draft.created_at)
                self.publisher.promote(version, forward_only=True)
                return self.live() or version
        self.publisher.restore()
        return self.live() or draft

    def encode(self, rows: Rows, names: Sequence[str]) -> tuple[dict[str, Floats], str | None]:
        """The features, and the version that answered: None if the source itself did."""
        live, encoding = self.live(), self.recipe.encoding
        if not isinstance(encoding.scheme, Expanding):
            if live is None:
                raise VersionError(
                    f"{encoding.scheme.type} values come from the live version, and there is "
                    f"none. Run `feast materialize-incremental` or `feast-encodings build "
                    f"{self.name} --promote`."
                )
            return self._encode(self._history(live, names, frozen=True), rows, names), live.id
        if live and self.recipe.gave(live):
            history = self._history(live, names, frozen=False)
        else:
            database, archive = self.settings.database(), self.publisher.archive
            kinds = self.recipe.intake(database).kinds
            history = History(
                encoding,
                kinds,
                lambda: self.recipe.read(database)[0],
                database,
                archive.vocabularies(archive.newest()),
            )
        return self._encode(history, rows, names), None

    def _draft(self, cutoff: datetime) -> Version:
        archive, progress = self.publisher.archive, self.publisher.progress
        return self.recipe.draft(archive, cutoff, self.settings.database(), progress)

    def _commit(self, draft: Version, *, until_now: bool) -> Version:
        """A fitted scheme ignores time, so "now" is no new version unless it has new labels."""
        archive = self.publisher.archive
        if until_now and not isinstance(draft.definition.scheme, Expanding):
            newest = archive.newest()
            if newest and self._same_answers(draft, newest):
                return newest
        return archive.commit(draft)

    @staticmethod
    def _same_answers(one: Version, other: Version) -> bool:
        if isinstance(one.definition.scheme, Expanding):
            return one.fingerprint == other.fingerprint
        return (one.definition, one.labels, one.rows) == (
            other.definition,
            other.labels,
            other.rows,
        )
