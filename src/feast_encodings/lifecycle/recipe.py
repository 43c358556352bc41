"""A definition with its source: what versions are built from."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial

import pyarrow as pa

from feast_encodings.common.database import Database
from feast_encodings.common.log import logged
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.clock import FIRST_INSTANT, as_utc, instant, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Expanding, Scheme
from feast_encodings.errors import RequestError
from feast_encodings.labels.feeds import Feed, bundled
from feast_encodings.labels.intake import Intake, check_positive, check_row_ids
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.volatility import is_volatile
from feast_encodings.lifecycle.pushing import PUSHED
from feast_encodings.sources import interface as source
from feast_encodings.sources.interface import Piece, Source, digest
from feast_encodings.versions.manifest import Version

#: Raise it when the same files come to give other labels, so that stored ones are not reused.
_READING = 2


@dataclass(frozen=True)
class Recipe:
    """It lists the source once, so each call on a view takes a new one."""

    encoding: Encoding
    source: Source
    database: Database
    studied: Sequence[str] | None = None

    @cached_property
    def intake(self) -> Intake:
        return Intake(
            self.encoding,
            self.source.event_time,
            self.source.schema,
            self.database,
            self.studied,
        )

    @cached_property
    def pieces(self) -> list[Piece]:
        where = self.encoding.where
        repeats = not (where and is_volatile(where, self.source.schema.names))

        def identity(piece: Piece) -> str | None:
            text = f"{_READING} {piece.identity}".encode()
            return hashlib.sha256(text).hexdigest()[:32] if piece.identity and repeats else None

        pieces = self.source.pieces_of(self.intake.columns)
        return [Piece(p.name, identity(p), p.batches, p.rows) for p in pieces]

    @property
    def fingerprint(self) -> str | None:
        """That of the batch source, and after a colon that of any pushed rows."""
        identities = [(piece.name, piece.identity) for piece in self.pieces]
        if not all(identity for _, identity in identities):
            return None
        pushed = [each for each in identities if each[0].startswith(PUSHED)]
        batch = digest(identities[: len(identities) - len(pushed)])
        return f"{batch}:{digest(pushed)}" if pushed else batch

    @property
    def rows(self) -> int | None:
        """None if only reading the source can tell."""
        counts = [piece.rows for piece in self.pieces]
        return None if None in counts else sum(filter(None, counts))

    @property
    def feeds(self) -> list[Feed]:
        return bundled((partial(_labels, self.intake, p), p.rows) for p in self.pieces)

    def check(self) -> None:
        """Raise now what a build would raise later, as far as it can be known cheaply."""
        intake, scheme = self.intake, self.encoding.scheme
        intake.labels(pa.schema(map(intake.schema.field, intake.columns)).empty_table())
        if not isinstance(scheme, Expanding) and self.rows is not None:
            # Only the rows can show duplicate ids; the key columns need not be read for that.
            ids_only = replace(self, encoding=self.encoding.model_copy(update={"keys": ()}))
            if labels := ids_only.read(source.ROWS_IN_BATCH):
                check_row_ids(labels, scheme)

    def read(self, most: int) -> Labels | None:
        """All the labels, or None if the source has more than `most` rows."""
        with logged("Read the labels") as step:
            labels = self._read(most)
            step.rows = len(labels or ())
        return labels

    def _read(self, most: int) -> Labels | None:
        columns, batches = self.intake.columns, []
        if self.rows is None:
            for rows in (rows for piece in self.pieces for rows in piece.batches(columns)):
                batches.append(self.intake.labels(rows))
                if sum(map(len, batches)) > most:
                    return None
        elif self.rows > most:
            return None
        else:
            batches = [
                labels
                for each in in_parallel(
                    lambda piece: list(_labels(self.intake, piece)), self.pieces
                )
                for labels in each
            ]
        check_positive(self.encoding.target, [labels.tally.others for labels in batches])
        return Labels.concatenated(batches)

    def gave(self, version: Version) -> bool:
        """Whether the version's labels are those that reading the source now would give."""
        if version.definition != self.encoding or version.source.fingerprint is None:
            return False
        return version.source.fingerprint == self.fingerprint


def cutoff_at(scheme: Scheme, time: datetime) -> datetime:
    """The cutoff of a reader at `time`, which is capped at now."""
    capped = min(as_utc(time), datetime.now(UTC))
    return rounded(scheme, capped - scheme.lag if isinstance(scheme, Expanding) else capped)


def rounded(scheme: Scheme, cutoff: datetime) -> datetime:
    """The latest cutoff that the scheme has, no later than this one or than now."""
    time = nanoseconds(min(as_utc(cutoff), datetime.now(UTC)))
    time -= time % scheme.step
    if time < FIRST_INSTANT:
        raise RequestError("the cutoff is before 1900, when no label is. Pass a later one.")
    return instant(time)


def _labels(intake: Intake, piece: Piece) -> Iterator[Labels]:
    return map(intake.labels, piece.batches(intake.columns))
