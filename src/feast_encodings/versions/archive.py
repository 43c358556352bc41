"""The versions of one view."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.target import Target
from feast_encodings.engine.final import ValueTable
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.tables.layout import Feed
from feast_encodings.errors import VersionError
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.leases import Leases
from feast_encodings.versions.manifest import (
    StoredCategories,
    StoredLabels,
    StoredTable,
    StoredValues,
    Version,
    number_of,
)
from feast_encodings.versions.tables import Tables

VERSION_ID = r"v[1-9][0-9]*"


@dataclass(frozen=True)
class Archive:
    view: str
    folder: Folder

    @property
    def tables(self) -> Tables:
        return Tables(self.folder / "tables")

    @property
    def _manifests(self) -> Folder:
        return self.folder / "versions"

    @property
    def _fingerprints(self) -> Folder:
        return self.folder / "fingerprints"

    @property
    def pins(self) -> Folder:
        """A file for each pinned view, with the id of its version."""
        return self.folder / "pins"

    @property
    def leases(self) -> Leases:
        return Leases(self.folder / "leases")

    def ids(self) -> list[str]:
        """Oldest first."""
        names = (re.fullmatch(rf"({VERSION_ID})\.json", name) for name in self._manifests.names())
        return sorted((name[1] for name in names if name), key=number_of)

    def get(self, version_id: str) -> Version:
        name = f"{version_id}.json"
        valid = re.fullmatch(VERSION_ID, str(version_id))
        if not valid or (content := self._manifests.read(name)) is None:
            newest = ", ".join(self.ids()[-10:])
            raise VersionError(
                f"'{self.view}' has no version {version_id!r}. "
                + (f"Its latest are {newest}." if newest else "It has none yet.")
                + f" Build one with `feast-encodings build {self.view}`."
            )
        return Version.parse(content, self._manifests.locate(name))

    def newest(self) -> Version | None:
        ids = self.ids()
        return self.get(ids[-1]) if ids else None

    def vocabularies(self, version: Version | None) -> dict[Columns, pa.Table]:
        return {v.columns: self.tables.get(v) for v in version.vocabularies} if version else {}

    def put_vocabulary(self, table: pa.Table) -> StoredCategories:
        return StoredCategories(**dict(self.tables.put(table)), columns=table.column_names)

    def commit(self, draft: Version) -> Version:
        """Give a draft the next id, unless a version with its fingerprint exists."""
        while True:
            ids = self.ids()
            newest = self.get(ids[-1]) if ids else None
            if newest and newest.fingerprint == draft.fingerprint:
                return newest
            known = (self._fingerprints.read(draft.fingerprint) or b"").decode()
            if known in ids:
                return self.get(known)
            if newest:  # so every version but the newest is in the index, whoever crashes
                self._fingerprints.replace(newest.fingerprint, newest.id.encode())
            version = draft.model_copy(update={"id": f"v{number_of(ids[-1]) + 1 if ids else 1}"})
            if self._manifests.create(f"{version.id}.json", version.to_bytes()):
                return version

    def remove(self, versions: Sequence[Version]) -> None:
        self._manifests.remove(f"{version.id}.json" for version in versions)
        self._fingerprints.remove(version.fingerprint for version in versions)

    def feed(self, stored: StoredLabels, kinds: Mapping[str, Kind], target: Target) -> Feed:
        tables = self.tables
        return lambda: [Labels(tables.get(stored), kinds, target)]

    def labels(self, version: Version) -> Labels:
        kinds, target = version.kinds, version.definition.target
        tables = in_parallel(self.tables.get, version.labels)
        if not tables:
            return Labels.empty(kinds, target)
        return Labels.concatenated([Labels(table, kinds, target) for table in tables])

    def put_values(self, values: ValueTable) -> StoredValues:
        return stored_values(values.columns, values.fallbacks, [self.tables.put(values.table)])

    def values(self, stored: StoredValues) -> ValueTable:
        fallbacks = {name: math.nan if v is None else v for name, v in stored.fallbacks.items()}
        return ValueTable(
            stored.columns, pa.concat_tables(map(self.tables.get, stored.files)), fallbacks
        )


def stored_values(
    columns: Columns, fallbacks: Mapping[str, float], files: Sequence[StoredTable]
) -> StoredValues:
    known = {name: None if math.isnan(value) else value for name, value in fallbacks.items()}
    return StoredValues(columns=columns, fallbacks=known, files=tuple(files))
