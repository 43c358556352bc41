"""Building a version's tables. It exists once the archive commits the draft of its manifest."""

import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import pairwise

import pyarrow as pa

from feast_encodings.common.log import logged
from feast_encodings.common.parallel import in_parallel, together
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.errors import VersionError
from feast_encodings.execute.executor import Executor
from feast_encodings.keys import hashing
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.intake import check_positive
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.lifecycle.anchoring import Anchoring
from feast_encodings.lifecycle.progress import Progress
from feast_encodings.lifecycle.recipe import Recipe
from feast_encodings.lifecycle.reuse import Chosen, Reuse
from feast_encodings.lifecycle.snapshot import Snapshot
from feast_encodings.plan.encoder import Encoder
from feast_encodings.plan.large_fit import Stored
from feast_encodings.sources import interface as source
from feast_encodings.sources.interface import Piece
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import (
    AFTER_CUTOFF,
    REPLACED,
    RowCounts,
    SourceIdentity,
    StoredLabels,
    StoredPiece,
    StoredTable,
    Version,
)

_TABLES_SAMPLED = 8


@dataclass(frozen=True)
class Builder:
    recipe: Recipe
    archive: Archive
    cutoff: datetime
    progress: Progress
    #: Whether to look for every stored table that it reuses. Otherwise a sample stands for them,
    #: so that an hourly build does not list a year of files.
    is_thorough: bool = False

    def in_memory(self, piece: Piece) -> Version:
        """For a source of one batch, where summaries would save nothing."""
        self.progress("Reading labels", 0, None)
        snapshot, encoding = Snapshot(self.recipe.intake, self.archive.tables), self.recipe.encoding
        with logged("Read the labels") as step:
            labels = snapshot.labels(pa.concat_tables(piece.batches(self.recipe.intake.columns)))
            step.rows = len(labels)
        check_positive(encoding.target, [labels.tally.others])
        self.progress(f"Computing statistics of {len(labels):,} labels", 0, None)
        counting = resolved(labels)
        cutoff, put = nanoseconds(self.cutoff), self.archive.tables.put

        def compute() -> Stored[StoredTable]:
            fitted = Encoder.of(encoding, counting, self.recipe.database, self._vocabularies).fit(
                cutoff
            )
            final = fitted.final
            assert final
            files = in_parallel(lambda key: [put(final.table(key).table)], final.files)
            values = dict(zip(final.files, files, strict=True))
            return Stored(
                values,
                dict(final.fallbacks),
                dict(final.information),
                {},
                dict(fitted.vocabularies),
            )

        stored, piece_stored = together(
            compute, lambda: snapshot.of_labels(piece, labels, self._earlier(piece))
        )
        before, used = labels.count_at(cutoff).sum(), counting.count_at(cutoff).sum()
        return self._draft([piece_stored], int(before), int(used), stored)

    def in_parts(self, executor: Executor) -> Version:
        pieces, cutoff = self._store_labels(executor), nanoseconds(self.cutoff)
        tables = [table for piece in pieces for table in piece.tables]
        recipe, whole = self.recipe, [(table, FIRST_INSTANT) for table in tables]
        encoder = Encoder.of(
            recipe.encoding,
            Labels.empty(recipe.intake.kinds, recipe.encoding.target),
            recipe.database,
            self._vocabularies,
        )
        fit, scheme = encoder.large_fit(cutoff, executor), recipe.encoding.scheme
        is_revised = recipe.encoding.target.event_id
        if not (isinstance(scheme, Expanding) or is_revised) and _may_share_ids(tables):
            fit.check_ids(scheme, self._feeds(whole), sum(table.rows for table in tables))
        self.progress("Computing statistics", 0, None)
        visible = [table for table in tables if table.times[0] < cutoff]
        reuse = Reuse(self.archive, self._anchoring.summarized, fit, visible)
        earlier, lacking = reuse.summaries()
        put, anchor = self.archive.tables.put, self._anchoring.anchor
        stored = fit.run(lacking, earlier, lambda: self._feeds(whole), put, anchor)
        straddling = self._feeds((t, FIRST_INSTANT) for t in visible if t.times[1] >= cutoff)
        before = sum(table.rows for table in visible if table.times[1] < cutoff)
        before += sum(
            executor.run([partial(_count_before, f, cutoff) for f in straddling], heavy=False)
        )
        used = before
        if is_revised:
            used = max(stored.used) if reuse.used is None else reuse.used
        return self._draft(pieces, before, used, stored)

    @cached_property
    def _newest(self) -> Version | None:
        return self.archive.newest()

    @cached_property
    def _base(self) -> Version | None:
        """The newest version, if its labels were read as this build would read them."""
        newest, intake = self._newest, self.recipe.intake
        if newest is None or newest.kinds != intake.kinds:
            return None
        return newest if newest.definition.reads_as(intake.encoding) else None

    @cached_property
    def _anchoring(self) -> Anchoring:
        base = self._base if self._base_pieces else None
        return Anchoring(self.archive, base, self.recipe.encoding, nanoseconds(self.cutoff))

    @cached_property
    def _vocabularies(self) -> dict[Columns, pa.Table]:
        return self.archive.vocabularies(self._newest)

    @cached_property
    def _base_pieces(self) -> dict[str, list[StoredPiece]]:
        """Those whose tables are still there."""
        try:
            pieces = self.archive.pages.by_name(self._base) if self._base else {}
        except VersionError:  # a page is lost, so the source is read again
            return {}
        tables = [table for each in pieces.values() for piece in each for table in piece.tables]
        sample = random.sample(tables, min(len(tables), _TABLES_SAMPLED))
        if not tables or (not self.is_thorough and all(map(self.archive.tables.has, sample))):
            return pieces
        present = self.archive.tables.checksums()
        return {
            name: each
            for name, each in pieces.items()
            if all(table.sha256 in present for piece in each for table in piece.tables)
        }

    def _earlier(self, piece: Piece) -> list[StoredPiece]:
        return self._base_pieces.get(piece.name, [])

    def _feeds(self, chosen: Chosen) -> list[Feed]:
        return self.archive.feeds(chosen, self.recipe.intake.kinds, self.recipe.encoding.target)

    def _store_labels(self, executor: Executor) -> list[StoredPiece]:
        snapshot, pieces = Snapshot(self.recipe.intake, self.archive.tables), self.recipe.pieces
        stored = {piece.name: self._earlier(piece) for piece in pieces}
        changed = [
            p
            for p in pieces
            if not (p.identity and stored[p.name] and stored[p.name][0].identity == p.identity)
        ]
        self.progress(f"Reading {len(changed):,} of {len(pieces):,} parts of the source", 0, None)
        heavy = any(
            piece.rows is None or piece.rows > source.ROWS_IN_BATCH // 4 for piece in changed
        )
        with logged("Read and stored labels") as step:
            tasks = [partial(snapshot.of_piece, piece, stored[piece.name]) for piece in changed]
            read = executor.run(tasks, heavy=heavy)
            step.rows = sum(piece.read for each in read for piece in each)
        stored |= {piece.name: each for piece, each in zip(changed, read, strict=True)}
        found = [each for piece in pieces for each in stored[piece.name]]
        check_positive(self.recipe.encoding.target, [piece.others for piece in found])
        return found

    def _draft(
        self, pieces: list[StoredPiece], before: int, used: int, stored: Stored[StoredTable]
    ) -> Version:
        """Of the labels from `before` the cutoff, `used` had not been replaced."""
        encoding, read = self.recipe.encoding, sum(piece.read for piece in pieces)
        skipped: Counter[str] = Counter()
        for piece in (piece for piece in pieces if piece.skipped):
            skipped.update(piece.skipped)
        skipped += Counter({AFTER_CUTOFF: read - skipped.total() - before, REPLACED: before - used})
        draft = Version(
            view=self.archive.view,
            id="",
            cutoff=self.cutoff,
            fingerprint="",
            created_at=datetime.now(UTC),
            definition=encoding,
            source=SourceIdentity(
                name=self.recipe.source.name, fingerprint=self.recipe.fingerprint
            ),
            rows=RowCounts(read=read, used=used, skipped=skipped),
            kinds=self.recipe.intake.kinds,
            hash_algorithm=hashing.ALGORITHM,
            vocabularies=tuple(map(self.archive.put_vocabulary, stored.vocabularies.values())),
            summaries={name: tuple(files) for name, files in stored.summaries.items()},
            information_value=stored.information,
            **self._anchoring.fields(stored),
            **self.archive.pages.fields(pieces, self._anchoring.base),
        ).identified(pieces)
        return draft.model_copy(update={"fingerprint": draft.inputs})


def _may_share_ids(tables: list[StoredLabels]) -> bool:
    """Each file's ids are unique, so only files whose ranges of ids overlap can share one."""
    ranges = sorted(table.ids for table in tables if table.ids)
    apart = len(ranges) == len(tables) and all(a[1] < b[0] for a, b in pairwise(ranges))
    return len(tables) > 1 and not apart


def _count_before(feed: Feed, cutoff: int) -> int:
    return sum(int((labels.times < cutoff).sum()) for labels in feed())
