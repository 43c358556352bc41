"""Whether a build stores its changes from an anchor, or becomes one. See plan/anchors.py."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.keys import Columns
from feast_encodings.plan.anchors import MOST_ELAPSED, Anchor
from feast_encodings.plan.large_fit import Stored
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import (
    StoredState,
    StoredTable,
    StoredValues,
    Version,
    with_nulls,
)

#: Reading this many labels again counts as much as writing a category.
_LABELS_TO_A_CATEGORY = 20


@dataclass(frozen=True)
class Anchoring:
    archive: Archive
    #: The newest version, if its labels were read as this build's are.
    base: Version | None
    encoding: Encoding
    cutoff: int

    @cached_property
    def summarized(self) -> Version | None:
        """The base, or its anchor, which has the summaries."""
        if not (self.base and self.base.anchor):
            return self.base
        found = self.archive.find(self.base.anchor)
        # In a version that was copied from another archive, that id may mean something else.
        if not found or found.anchor or _files(found) != _files(self.base):
            return None
        return found if all(map(self.archive.tables.has, found.pages)) else None

    @cached_property
    def anchor(self) -> Anchor | None:
        """None if this build must store all of its categories."""
        found, tables = self.summarized, self.archive.tables
        if not (found and found.values[0].state and found.definition == self.encoding):
            return None
        cutoff, files = nanoseconds(found.cutoff), _files(found)
        is_whole = all(tables.has(file) for each in files.values() for file in each)
        if self._is_worn or not is_whole or not 0 <= self.cutoff - cutoff < MOST_ELAPSED:
            return None
        return Anchor(cutoff, {k: [partial(tables.get, f) for f in fs] for k, fs in files.items()})

    @property
    def _is_worn(self) -> bool:
        """Whether the changes have cost as much as a new anchor does."""
        return not self.base or self.base.spent >= sum(each.rows for each in self.base.values)

    def fields(self, stored: Stored[StoredTable]) -> dict[str, Any]:
        """Those of a manifest that has these values."""
        values = tuple(self._values(stored, key) for key in stored.values)
        if not (stored.anchor and self.base and self.summarized):
            return {"values": values}
        written = sum(file.rows for files in stored.values.values() for file in files)
        spent = self.base.spent + written + sum(stored.used) // _LABELS_TO_A_CATEGORY
        return {"values": values, "anchor": self.summarized.id, "spent": spent}

    def _values(self, stored: Stored[StoredTable], key: Columns) -> StoredValues:
        files, state = tuple(stored.values[key]), None
        if found := stored.states.get(key):
            nothing, shared = with_nulls(found.nothing), with_nulls(found.shared)
            state = StoredState(categories=found.categories, nothing=nothing, shared=shared)
        if state and stored.anchor and self.summarized:
            elapsed = self.cutoff - stored.anchor.cutoff
            state = state.model_copy(update={"elapsed": elapsed, "changes": files})
            files = _files(self.summarized)[key]
        fallbacks = with_nulls(stored.fallbacks[key])
        return StoredValues(columns=key, fallbacks=fallbacks, files=files, state=state)


def _files(version: Version) -> dict[Columns, tuple[StoredTable, ...]]:
    return {values.columns: values.files for values in version.values}
