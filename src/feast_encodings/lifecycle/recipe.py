"""A definition with its source: what versions are built from."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from feast_encodings.definitions.clock import FIRST_INSTANT, as_utc, instant, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.engine import hashing
from feast_encodings.engine.database import Database
from feast_encodings.engine.final import final_values
from feast_encodings.engine.intake import Intake, check_row_ids
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.parallel import in_parallel, together
from feast_encodings.engine.vocabulary import vocabularies
from feast_encodings.errors import RequestError
from feast_encodings.lifecycle.progress import Progress
from feast_encodings.sources.source import Source
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import RowCounts, SourceIdentity, StoredValues, Version

# A `where` that may mention one of these can pick other rows from the same files.
_VOLATILE = re.compile(
    r"\b(now|today|ago|age|current_\w+|get_current\w+|localtime\w*|random)\b", re.I
)


@dataclass(frozen=True)
class Recipe:
    encoding: Encoding
    source: Source

    def check(self, database: Database) -> None:
        """Raise now what a build would raise later, as far as it can be known cheaply."""
        intake = self.intake(database)
        intake.labels(pa.schema(map(intake.schema.field, intake.columns)).empty_table())
        if not isinstance(self.encoding.scheme, Expanding):
            # Only the rows can show duplicate ids; the key columns need not be read for that.
            Recipe(self.encoding.model_copy(update={"keys": ()}), self.source).read(database)

    def intake(self, database: Database) -> Intake:
        return Intake(self.encoding, self.source.event_time, self.source.schema(), database)

    def read(self, database: Database) -> tuple[Labels, Counter[str]]:
        intake = self.intake(database)
        labels, skipped = intake.labels(self.source.read(intake.columns))
        check_row_ids(labels, self.encoding.scheme)
        return labels, skipped

    def fingerprint(self) -> str | None:
        return None if _VOLATILE.search(self.encoding.where or "") else self.source.fingerprint()

    def gave(self, version: Version) -> bool:
        """Whether the version's labels are those that reading the source now would give."""
        if version.definition != self.encoding or version.source.fingerprint is None:
            return False
        return version.source.fingerprint == self.fingerprint()

    def cutoff_at(self, time: datetime) -> datetime:
        """The cutoff of a reader at `time`, which is capped at now."""
        scheme, capped = self.encoding.scheme, min(as_utc(time), datetime.now(UTC))
        return self.rounded(capped - scheme.lag if isinstance(scheme, Expanding) else capped)

    def rounded(self, cutoff: datetime) -> datetime:
        """The latest cutoff that the scheme has, no later than this one or than now."""
        scheme, time = self.encoding.scheme, nanoseconds(min(as_utc(cutoff), datetime.now(UTC)))
        time -= time % (scheme.step if isinstance(scheme, Expanding) else 1)
        if time < FIRST_INSTANT:
            raise RequestError("the cutoff is before 1900, when no label is. Pass a later one.")
        return instant(time)

    def draft(
        self, archive: Archive, cutoff: datetime, database: Database, progress: Progress
    ) -> Version:
        """Write a version's tables. It exists once the archive commits its manifest."""
        progress("Reading labels", 0, None)
        read, fingerprint = together(lambda: self.read(database), self.fingerprint)
        labels, skipped = read
        progress(f"Computing statistics of {len(labels):,} labels", 0, None)

        earlier = archive.vocabularies(archive.newest())
        numbered = vocabularies(self.encoding.features, labels, earlier)
        every_vocabulary = earlier | {key: each.table for key, each in numbered.items()}

        def values() -> tuple[list[StoredValues], dict[str, float]]:
            tables, information = final_values(
                self.encoding, labels, nanoseconds(cutoff), database, numbered
            )
            return in_parallel(archive.put_values, tables), information

        computed, stored = together(values, lambda: archive.put_labels(labels))
        used = int((labels.times < nanoseconds(cutoff)).sum())
        identity = [self.encoding.model_dump_json(), cutoff.isoformat(), [t.sha256 for t in stored]]
        return Version(
            view=archive.view,
            id="",
            cutoff=cutoff,
            fingerprint=hashlib.sha256(json.dumps(identity).encode()).hexdigest(),
            created_at=datetime.now(UTC),
            definition=self.encoding,
            source=SourceIdentity(name=self.source.name, fingerprint=fingerprint),
            rows=RowCounts(
                read=len(labels) + skipped.total(),
                used=used,
                skipped=skipped + Counter({"after the cutoff": len(labels) - used}),
            ),
            kinds=dict(labels.kinds),
            hash_algorithm=hashing.ALGORITHM,
            labels=tuple(stored),
            values=tuple(computed[0]),
            information_value=computed[1],
            vocabularies=tuple(map(archive.put_vocabulary, every_vocabulary.values())),
        )
