"""Where a retrieval gets a view's labels: from its source, or from a version."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa

from feast_encodings.common.arrays import Floats
from feast_encodings.common.database import Database
from feast_encodings.definitions.clock import FIRST_INSTANT
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.execute.executor import Executor
from feast_encodings.keys.kinds import Kind
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.lifecycle.recent import RecentLabels
from feast_encodings.lifecycle.recipe import Recipe
from feast_encodings.plan.encoder import Encoder
from feast_encodings.plan.large_request import LargeRequest
from feast_encodings.plan.membership import RollCall
from feast_encodings.plan.rows import Rows
from feast_encodings.plan.vocabulary import numbered_keys
from feast_encodings.serving.reader import lacking_feature
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import Version


@dataclass(frozen=True)
class Training:
    """When `frozen`, `version` answers. Otherwise it only saves reading an unchanged source."""

    encoding: Encoding
    kinds: Mapping[str, Kind]
    feeds: Sequence[Feed]
    #: Gives all the labels, or None if they are more than the number passed.
    read: Callable[[int], Labels | None]
    archive: Archive
    vocabularies: Mapping[Columns, pa.Table]
    version: Version | None = None
    frozen: bool = False
    #: Of the source, if it answers and can tell when it has changed.
    fingerprint: str | None = None
    roll_call: RollCall | None = None

    @classmethod
    def of_source(cls, recipe: Recipe, archive: Archive) -> "Training":
        numbered = (
            archive.vocabularies(archive.newest())
            if numbered_keys(recipe.encoding.features)
            else {}
        )
        return cls(
            recipe.encoding,
            recipe.intake.kinds,
            recipe.feeds,
            recipe.read,
            archive,
            numbered,
            fingerprint=recipe.fingerprint,
        )

    @classmethod
    def of_version(cls, version: Version, archive: Archive, *, frozen: bool) -> "Training":
        def read(most: int) -> Labels | None:
            return archive.labels(version) if version.label_count <= most else None

        tables = ((table, FIRST_INSTANT) for table in archive.label_tables(version))
        feeds = archive.feeds(tables, version.kinds, version.definition.target)
        return cls(
            version.definition,
            version.kinds,
            feeds,
            read,
            archive,
            archive.vocabularies(version),
            version,
            frozen,
        )

    @property
    def version_id(self) -> str | None:
        return self.version.id if self.version and self.frozen else None

    def asked_with(self, aliased: Collection[str]) -> "Training":
        """For one request, which fills these key columns from others."""
        scheme = self.encoding.scheme
        if isinstance(scheme, Expanding):
            return self
        names = [n for n in self.encoding.key_columns if self.encoding.column_for(n) in aliased]
        return replace(self, roll_call=RollCall(scheme.row_id, names))

    def features(self, names: Sequence[str]) -> list[Feature]:
        known = {feature.name: feature for feature in self.encoding.features}
        if self.version and (lacking := set(names) - known.keys()):
            raise lacking_feature(self.archive.view, self.version.id, min(lacking))
        return [known[name] for name in names]

    def in_memory(
        self, rows: Rows, names: Sequence[str], most: int, database: Database, recent: RecentLabels
    ) -> dict[str, Floats] | None:
        """None if there are more than `most` labels."""
        view, identity = (
            self.archive.folder.path,
            (self.fingerprint, self.encoding.model_dump_json()),
        )

        @cache
        def labels() -> Labels:
            found = recent.get(view, identity) if self.fingerprint else None
            if found is None and (found := self.read(most)) is None:
                raise _TooLarge
            return resolved(found)

        encoder = replace(
            self._encoder(database), load_labels=labels, keeps_state=bool(self.fingerprint)
        )
        try:
            values = encoder.encode(rows, self.features(names), self.roll_call)
        except _TooLarge:
            return None
        if self.fingerprint:
            recent.put(view, identity, labels())
        return values

    def in_parts(
        self, names: Sequence[str], executor: Executor, database: Database
    ) -> LargeRequest:
        features = self.features(names)
        return self._encoder(database).large_request(features, self.feeds, executor, self.roll_call)

    def _encoder(self, database: Database) -> Encoder:
        nothing = Labels.empty(self.kinds, self.encoding.target)
        encoder = Encoder.of(self.encoding, nothing, database, self.vocabularies)
        final = self.archive.final(self.version) if self.version else None
        return replace(encoder, final=final, frozen=self.frozen)


class _TooLarge(Exception):
    pass
