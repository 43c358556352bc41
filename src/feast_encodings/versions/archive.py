"""The versions of one view."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from feast_encodings.definitions.keys import Columns
from feast_encodings.engine.final import ValueTable
from feast_encodings.engine.labels import Labels
from feast_encodings.errors import VersionError
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.manifest import (
    StoredCategories,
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
        compared: set[str] = set()
        while True:
            ids = self.ids()
            new = [version_id for version_id in ids if version_id not in compared]
            manifests = self._manifests.read_all([f"{version_id}.json" for version_id in new])
            for version_id, content in zip(new, manifests, strict=True):
                if content and draft.fingerprint.encode() in content:
                    return self.get(version_id)
            compared.update(new)
            version = draft.model_copy(update={"id": f"v{number_of(ids[-1]) + 1 if ids else 1}"})
            if self._manifests.create(f"{version.id}.json", version.to_bytes()):
                return version

    def put_labels(self, labels: Labels) -> Sequence[StoredTable]:
        return [self.tables.put(labels.table)]

    def labels(self, version: Version) -> Labels:
        return Labels(
            pa.concat_tables(map(self.tables.get, version.labels)),
            version.kinds,
            version.definition.target,
        )

    def put_values(self, values: ValueTable) -> StoredValues:
        fallbacks = {name: None if math.isnan(v) else v for name, v in values.fallbacks.items()}
        stored = self.tables.put(values.table)
        return StoredValues(**dict(stored), columns=values.columns, fallbacks=fallbacks)

    def values(self, stored: StoredValues) -> ValueTable:
        fallbacks = {name: math.nan if v is None else v for name, v in stored.fallbacks.items()}
        return ValueTable(stored.columns, self.tables.get(stored), fallbacks)
