"""The versions of one view."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Mask
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.target import Target
from feast_encodings.errors import VersionError
from feast_encodings.kernel.finisher import Finisher
from feast_encodings.kernel.formulas import formulas_of
from feast_encodings.keys.kinds import Kind
from feast_encodings.labels.feeds import Feed, bundled
from feast_encodings.labels.labels import Labels
from feast_encodings.plan.anchors import finished, with_changes
from feast_encodings.plan.final import Final, ValueTable, final_terms
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.leases import Lease, Leases
from feast_encodings.versions.manifest import (
    StoredCategories,
    StoredLabels,
    StoredTable,
    StoredValues,
    Version,
    number_of,
)
from feast_encodings.versions.numbered import Numbered
from feast_encodings.versions.pages import Pages
from feast_encodings.versions.pushed import PushLog
from feast_encodings.versions.tables import Tables

VERSION_ID = r"v[1-9][0-9]*"


@dataclass(frozen=True)
class Archive:
    """Open one for each call: it remembers the manifests that it has read."""

    view: str
    folder: Folder
    _opened: dict[str, Version] = field(default_factory=dict, compare=False)

    @property
    def tables(self) -> Tables:
        return Tables(self.folder / "tables")

    @cached_property
    def pages(self) -> Pages:
        return Pages(self.tables)

    @property
    def _manifests(self) -> Numbered:
        return Numbered(self.folder / "versions", "v{}.json")

    @property
    def _fingerprints(self) -> Folder:
        return self.folder / "fingerprints"

    @property
    def pins(self) -> Folder:
        """A file for each pinned view, with the id of its version."""
        return self.folder / "pins"

    @property
    def staging(self) -> Folder:
        """Where Spark copies a source while it builds."""
        return self.folder / "staging"

    @property
    def pushed(self) -> PushLog:
        return PushLog(self.folder / "pushed")

    @property
    def leases(self) -> Leases:
        return Leases(self.folder / "leases")

    def ids(self) -> list[str]:
        """Oldest first."""
        return [f"v{number}" for number in self._manifests.numbers()]

    def find(self, version_id: str) -> Version | None:
        if version_id not in self._opened:
            valid = re.fullmatch(VERSION_ID, str(version_id))
            if not valid or (content := self._manifests.read(number_of(version_id))) is None:
                return None
            self._open(number_of(version_id), content)
        return self._opened[version_id]

    def get(self, version_id: str) -> Version:
        if version := self.find(version_id):
            return version
        newest = ", ".join(self.ids()[-10:])
        raise VersionError(
            f"'{self.view}' has no version {version_id!r}. "
            + (f"Its latest are {newest}." if newest else "It has none yet.")
            + f" Build one with `feast-encodings build {self.view}`."
        )

    def newest(self) -> Version | None:
        last = self._manifests.last()
        return last and (self._opened.get(f"v{last[0]}") or self._open(*last))

    def _open(self, number: int, content: bytes) -> Version:
        version = Version.parse(content, self._manifests.folder.locate(f"v{number}.json"))
        if not version.content:  # format 1 did not store it
            version = version.identified(version.pieces)
        self._opened[f"v{number}"] = version
        return version

    def label_tables(self, version: Version) -> list[StoredLabels]:
        return [table for piece in self.pages.pieces(version) for table in piece.tables]

    def tables_of(self, version: Version) -> list[StoredTable]:
        labels = (
            t for each in self.pages.by_name(version).values() for p in each for t in p.tables
        )
        return [*version.pages, *labels, *version.derived_tables]

    def check_kept(self, version: Version, lease: Lease) -> None:
        """Raise if `gc` took a paused writer for dead, and removed its version's files."""
        if lease.has_lapsed() and not self._is_whole(version):
            raise VersionError(
                "this process was paused for so long that `gc` removed files which it needs. The "
                "live version stays. Run it again."
            )

    def _is_whole(self, version: Version) -> bool:
        present = self.tables.checksums()
        return (
            (not version.id or self._manifests.folder.has(f"{version.id}.json"))
            and all(page.sha256 in present for page in version.pages)
            and all(table.sha256 in present for table in self.tables_of(version))
        )

    def vocabularies(self, version: Version | None) -> dict[Columns, pa.Table]:
        return {v.columns: self.tables.get(v) for v in version.vocabularies} if version else {}

    def put_vocabulary(self, table: pa.Table) -> StoredCategories:
        return StoredCategories(**dict(self.tables.put(table)), columns=table.column_names)

    def commit(self, draft: Version, reserved: int = 0) -> Version:
        """Give a draft the next id above `reserved`, unless a version has the same inputs."""

        def stands_for_draft(version: Version) -> bool:
            same_files = (version.content, version.pages) == (draft.content, draft.pages)
            return version.inputs == draft.inputs and (same_files or self._is_whole(version))

        while True:
            newest = self.newest()
            known = self.find((self._fingerprints.read(draft.inputs) or b"").decode())
            if existing := next(filter(stands_for_draft, filter(None, [newest, known])), None):
                return existing
            if newest:  # so every version but the newest is in the index, whoever crashes
                self._fingerprints.replace(newest.inputs, newest.id.encode())
            number = max(number_of(newest.id) if newest else 0, reserved) + 1
            version = draft.model_copy(update={"id": f"v{number}"})
            if self._manifests.create(number, version.to_bytes()):
                self._opened[version.id] = version
                return version

    def adopt(self, version: Version) -> Version:
        """Keep another archive's version under its own id. Gives whichever has that id now."""
        if newest := self.newest():
            self._fingerprints.replace(newest.inputs, newest.id.encode())
        self._manifests.create(number_of(version.id), version.to_bytes())
        return self.get(version.id)

    def remove(self, versions: Sequence[Version]) -> None:
        if newest := self.newest():
            self._manifests.mark(number_of(newest.id))
        self._manifests.folder.remove(f"{version.id}.json" for version in versions)
        self._fingerprints.remove({name for v in versions for name in (v.fingerprint, v.inputs)})

    def remove_scraps(self) -> None:
        """What a killed build left besides tables. Call it only while no writer is at work."""
        with suppress(FileNotFoundError):
            self.folder.filesystem.rm(self.staging.path, recursive=True)

    def feeds(
        self,
        chosen: Iterable[tuple[StoredLabels, int]],
        kinds: Mapping[str, Kind],
        target: Target,
        wanted: Callable[[Labels], Mask] | None = None,
    ) -> list[Feed]:
        """The labels in these files, each from a time on, or only the `wanted` ones."""
        tables = self.tables

        def read(stored: StoredLabels, since: int) -> list[Labels]:
            labels = Labels(tables.get(stored), kinds, target).since(since)
            return [labels.take(np.flatnonzero(wanted(labels))) if wanted else labels]

        return bundled(
            (partial(read, t, since), t.rows) for t, since in chosen if t.times[1] >= since
        )

    def labels(self, version: Version) -> Labels:
        kinds, target = version.kinds, version.definition.target
        tables = in_parallel(self.tables.get, self.label_tables(version))
        if not tables:
            return Labels.empty(kinds, target)
        return Labels.concatenated([Labels(table, kinds, target) for table in tables])

    def final(self, version: Version) -> Final:
        read = partial(_values, self.tables, version.definition)
        files = {
            values.columns: [partial(read, values, n) for n in range(len(values.files))]
            for values in version.values
        }
        fallbacks = {values.columns: values.unseen for values in version.values}
        return Final(nanoseconds(version.cutoff), files, fallbacks)

    def values(self, version: Version) -> Iterator[ValueTable]:
        """Each key's."""
        return map((final := self.final(version)).table, final.files)


def _values(tables: Tables, encoding: Encoding, values: StoredValues, number: int) -> pa.Table:
    table, key = tables.get(values.files[number]), values.columns
    if not (state := values.state):
        return table
    if state.changes:
        table = with_changes(table, tables.get(state.changes[number]), key)
    formulas = formulas_of(final_terms(encoding)[0], encoding.target)[key]
    finisher = Finisher(formulas, state.shared, state.elapsed)
    return finished(table, key, finisher, list(values.fallbacks))
