"""What a version is."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime

from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.keys.kinds import Kind
from feast_encodings.plan.final import PRIOR
from feast_encodings.sources.interface import digest
from feast_encodings.versions.record import Part, Record, StoredEncoding, as_stored

AFTER_CUTOFF, REPLACED = "after the cutoff", "replaced or withdrawn"


class StoredTable(Part):
    """A Parquet file. It is named after its checksum, so versions share what they have alike."""

    sha256: str
    rows: int


class StoredLabels(StoredTable):
    #: The least and the greatest label time, in nanoseconds.
    times: tuple[int, int]
    #: The same for row ids or event ids, if they are integers.
    ids: tuple[int, int] | None = None


class StoredPiece(Part):
    """The labels from one file of the source, or from a part of a large one."""

    name: str
    identity: str | None
    #: Of the labels, however they are cut into tables.
    digest: str
    read: int
    skipped: dict[str, int] = {}  # noqa: RUF012
    #: Some of the target's values, if `positive` is not among them.
    others: tuple[str, ...] | None = None
    tables: tuple[StoredLabels, ...]


class StoredCategories(StoredTable):
    columns: tuple[str, ...]


class StoredState(Part):
    """For files that hold state and not values. See plan/anchors.py."""

    categories: int
    nothing: dict[str, float | None]
    shared: dict[str, float | None]
    #: Nanoseconds since the anchor's cutoff, and for each of its files what has changed.
    elapsed: int = 0
    changes: tuple[StoredTable, ...] = ()


class StoredValues(Part):
    """File n holds the categories whose hash is n, modulo the number of files."""

    columns: tuple[str, ...]
    fallbacks: dict[str, float | None]
    files: tuple[StoredTable, ...]
    state: StoredState | None = None

    @property
    def rows(self) -> int:
        return self.state.categories if self.state else sum(file.rows for file in self.files)

    @property
    def changes(self) -> tuple[StoredTable, ...]:
        return self.state.changes if self.state else ()

    @property
    def unseen(self) -> dict[str, float]:
        """The fallbacks, with NaN for null."""
        return {name: math.nan if v is None else v for name, v in self.fallbacks.items()}


class SourceIdentity(Part):
    name: str
    fingerprint: str | None


class RowCounts(Part):
    read: int
    used: int
    skipped: dict[str, int]


class Version(Record):
    """The manifest of an immutable version: the values at `cutoff`, and the labels behind them."""

    main_fields = ("view", "id", "cutoff", "rows", "created_at")

    view: str
    id: str
    cutoff: datetime
    #: Of what it was built from: its definition, cutoff and labels.
    fingerprint: str
    #: Of all that it holds. An id names a version in one archive; this names it anywhere.
    content: str = ""
    created_at: datetime
    definition: StoredEncoding
    source: SourceIdentity
    rows: RowCounts
    kinds: dict[str, Kind]
    hash_algorithm: str
    #: Of the labels, however they are cut into tables.
    labels_digest: str = ""
    #: The source's pieces are those in `pages`, then `dropped` and `pieces`. See pages.py.
    pages: tuple[StoredTable, ...] = ()
    dropped: tuple[str, ...] = ()
    pieces: tuple[StoredPiece, ...] = ()
    values: tuple[StoredValues, ...]
    #: For ordinal codes: every category numbered so far, in order.
    vocabularies: tuple[StoredCategories, ...] = ()
    #: State at the cutoff, which the next build adds its new labels to.
    summaries: dict[str, tuple[StoredTable, ...]] = {}  # noqa: RUF012
    #: The version whose state and summaries stand for its own.
    anchor: str = ""
    #: The work since then that a newer anchor would have saved, in categories written.
    spent: int = 0
    #: Of each WoE feature.
    information_value: dict[str, float] = {}  # noqa: RUF012

    @property
    def priors(self) -> list[float | None]:
        """The mean label, or the share of each class."""
        return [
            v
            for each in self.values
            for name, v in each.fallbacks.items()
            if name.startswith(PRIOR)
        ]

    @property
    def label_count(self) -> int:
        """Of all that it stores, whether or not they count at its cutoff."""
        return self.rows.used + sum(self.rows.skipped.get(n, 0) for n in (AFTER_CUTOFF, REPLACED))

    @property
    def inputs(self) -> str:
        """The fingerprint as this release computes it."""
        return digest(as_stored(self.definition), nanoseconds(self.cutoff), self.labels_digest)

    @property
    def anchored(self) -> str:
        """The digest of its anchor's state, if it stores state."""
        parts = [(v.state.nothing, [f.sha256 for f in v.files]) for v in self.values if v.state]
        return (
            digest(as_stored(self.definition), sorted(self.kinds.items()), parts) if parts else ""
        )

    @property
    def derived_tables(self) -> list[StoredTable]:
        """All but the labels and the pages that list them."""
        groups = [*(v.files + v.changes for v in self.values), *self.summaries.values()]
        return [*self.vocabularies, *(table for group in groups for table in group)]

    def identified(self, pieces: Sequence[StoredPiece]) -> "Version":
        """With the digests that follow from its pieces."""
        content = digest(
            as_stored(self.definition),
            nanoseconds(self.cutoff),
            sorted(self.kinds.items()),
            sorted(table.sha256 for piece in pieces for table in piece.tables),
            [[list(v.fallbacks.items()), [file.sha256 for file in v.files]] for v in self.values],
            [vocabulary.sha256 for vocabulary in self.vocabularies],
            *(as_stored(values.state) for values in self.values if values.state),
        )
        labels = digest(sorted(piece.digest for piece in pieces if piece.tables))
        return self.model_copy(update={"content": content, "labels_digest": labels})


def number_of(version_id: str) -> int:
    return int(version_id.removeprefix("v"))


def with_nulls(values: Mapping[str, float]) -> dict[str, float | None]:
    """For JSON, which has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in values.items()}
