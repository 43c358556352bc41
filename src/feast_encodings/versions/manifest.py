"""What a version is."""

from datetime import datetime

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.engine.kinds import Kind
from feast_encodings.versions.record import Part, Record


class StoredTable(Part):
    """A Parquet file. It is named after its checksum, so versions share what they have alike."""

    sha256: str
    rows: int


class StoredCategories(StoredTable):
    columns: tuple[str, ...]


class StoredValues(StoredCategories):
    fallbacks: dict[str, float | None]


class SourceIdentity(Part):
    name: str
    fingerprint: str | None


class RowCounts(Part):
    read: int
    used: int
    skipped: dict[str, int]


class Version(Record):
    """The manifest of an immutable version: the values at `cutoff`, and the labels behind them."""

    view: str
    id: str
    cutoff: datetime
    fingerprint: str
    created_at: datetime
    definition: Encoding
    source: SourceIdentity
    rows: RowCounts
    kinds: dict[str, Kind]
    hash_algorithm: str
    labels: tuple[StoredTable, ...]
    values: tuple[StoredValues, ...]
    #: For ordinal codes: every category numbered so far, in order.
    vocabularies: tuple[StoredCategories, ...] = ()
    #: Of each WoE feature.
    information_value: dict[str, float] = {}  # noqa: RUF012


def number_of(version_id: str) -> int:
    return int(version_id.removeprefix("v"))
