"""Building a version's tables. It exists once the archive commits the draft of its manifest."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import pyarrow as pa

from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.engine import hashing
from feast_encodings.engine.final import final_values
from feast_encodings.engine.intake import check_positive, duplicate_ids
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.parallel import in_parallel, together
from feast_encodings.engine.tables.backend import Backend
from feast_encodings.engine.tables.final import CATEGORIES_IN_FILE, FinalTables, Subject
from feast_encodings.engine.tables.layout import Feed, Layout
from feast_encodings.engine.tables.summary import SummaryQuery
from feast_encodings.engine.tokens import TOKEN, values_of
from feast_encodings.engine.vocabulary import check_overflow, numbered_keys, vocabularies
from feast_encodings.errors import VersionError
from feast_encodings.lifecycle.progress import Progress
from feast_encodings.lifecycle.recipe import Recipe
from feast_encodings.lifecycle.snapshot import Snapshot
from feast_encodings.sources import source
from feast_encodings.sources.source import Piece
from feast_encodings.versions.archive import Archive, stored_values
from feast_encodings.versions.manifest import (
    AFTER_CUTOFF,
    RowCounts,
    SourceIdentity,
    StoredLabels,
    StoredPiece,
    StoredTable,
    Version,
)
from feast_encodings.versions.tables import Tables

Fields = dict[str, Any]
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
        labels = snapshot.labels(pa.concat_tables(piece.batches(self.recipe.intake.columns)))
        check_positive(encoding.target, [labels.tally.others])
        self.progress(f"Computing statistics of {len(labels):,} labels", 0, None)
        numbered = vocabularies(encoding.features, labels, self._vocabularies)

        def compute() -> Fields:
            tables, information = final_values(
                encoding, labels, nanoseconds(self.cutoff), self.recipe.database, numbered
            )
            return {
                "values": in_parallel(self.archive.put_values, tables),
                "information_value": information,
            }

        fields, stored = together(
            compute, lambda: snapshot.of_labels(piece, labels, self._earlier(piece))
        )
        used = int((labels.times < nanoseconds(self.cutoff)).sum())
        return self._draft(
            [stored], used, {key: each.table for key, each in numbered.items()}, fields
        )

    def in_tables(self, backend: Backend) -> Version:
        pieces = self._store_labels(backend)
        tables = [table for piece in pieces for table in piece.tables]
        self._check_ids(backend, tables)
        encoding, cutoff = self.recipe.encoding, nanoseconds(self.cutoff)
        final = FinalTables(encoding, self.recipe.intake.kinds, cutoff, backend)
        loaded: dict[object, str] = {}

        def load(chosen: Iterable[tuple[StoredLabels, int]]) -> str:
            """A table of the labels in these files, each from a time on."""
            wanted = tuple((table, since) for table, since in chosen if table.times[1] >= since)
            if wanted not in loaded:
                loaded[wanted] = final.layout.load(
                    backend, [partial(_since, self._feed(table), since) for table, since in wanted]
                )
            return loaded[wanted]

        summaries, visible = {}, [table for table in tables if table.times[0] < cutoff]
        unsummarized = self._unsummarized(visible)
        for done, (subject, query) in enumerate(final.queries.items()):
            self.progress("Computing statistics", done, len(final.queries))
            name = _summary_name(subject, query)
            earlier, chosen = self._to_summarize(name, query, visible, unsummarized)
            if earlier:
                schema = self.archive.tables.schema(earlier[0])
                query = replace(
                    query,
                    earlier=backend.load(
                        [partial(_one, self.archive.tables, t) for t in earlier], schema
                    ),
                )
            table = final.summarize(subject, query, load(chosen))
            if query.carries_over:
                summaries[name] = self._store_summary(backend, table)

        values, numbered = [], {}
        information: dict[str, float] = {}
        for done, key in enumerate(final.layout.keys):
            self.progress("Writing values", done, len(final.layout.keys))
            numbers = None
            if key in numbered_keys(encoding.features):
                everything = load((table, FIRST_INSTANT) for table in tables)
                numbered[key], numbers = final.layout.vocabulary(
                    backend, everything, key, self._vocabularies.get(key)
                )
                check_overflow(encoding.features, key, numbered[key].num_rows)
            finished = final.finish(key, numbers, self.archive.tables.put)
            values.append(stored_values(key, finished.fallbacks, finished.files))
            information |= finished.information
        straddling = [table for table in tables if table.times[0] < cutoff <= table.times[1]]
        used = sum(table.rows for table in tables if table.times[1] < cutoff)
        used += sum(
            backend.run(
                [partial(_count_before, self._feed(t), cutoff) for t in straddling], heavy=True
            )
        )
        return self._draft(
            pieces,
            used,
            numbered,
            {"values": values, "summaries": summaries, "information_value": information},
        )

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

    def _feed(self, table: StoredLabels) -> Feed:
        return self.archive.feed(table, self.recipe.intake.kinds, self.recipe.encoding.target)

    def _store_labels(self, backend: Backend) -> list[StoredPiece]:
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
        read = backend.run(
            [partial(snapshot.of_piece, p, stored[p.name]) for p in changed], heavy=heavy
        )
        stored |= {piece.name: each for piece, each in zip(changed, read, strict=True)}
        found = [each for piece in pieces for each in stored[piece.name]]
        check_positive(self.recipe.encoding.target, [piece.others for piece in found])
        return found

    def _check_ids(self, backend: Backend, tables: list[StoredLabels]) -> None:
        """Each file's ids are unique. Unless their ranges are apart, they must be compared."""
        scheme, ranges = self.recipe.encoding.scheme, [table.ids for table in tables if table.ids]
        apart = len(ranges) == len(tables) and all(a[1] < b[0] for a, b in pairwise(sorted(ranges)))
        if isinstance(scheme, Expanding) or apart or len(tables) < 2:
            return
        kinds = {scheme.row_id: self.recipe.intake.kinds[scheme.row_id]}
        ids = Layout([(scheme.row_id,)], kinds, self.recipe.encoding.target).load(
            backend, list(map(self._feed, tables))
        )
        count, example = backend.collect(
            f"SELECT count(*), min(k0) FROM (SELECT k0 FROM {ids} GROUP BY k0 HAVING count(*) > 1)"
        ).columns
        if count[0].as_py():
            raise duplicate_ids(scheme, count[0].as_py(), values_of(example, kinds)[0][0].as_py())
        backend.drop(ids)

    def _unsummarized(self, tables: list[StoredLabels]) -> list[tuple[StoredLabels, int]] | None:
        """The labels that the base's summaries lack, each file from a time on. None if they count
        a label that is gone."""
        if not (self._base and self._base_pieces) or self._base.cutoff > self.cutoff:
            return None
        since, pieces = nanoseconds(self._base.cutoff), self.archive.pages.by_name(self._base)
        old = (table for each in pieces.values() for piece in each for table in piece.tables)
        counted, found = Counter(table.sha256 for table in old if table.times[0] < since), []
        for table in tables:
            found.append((table, since if counted[table.sha256] else FIRST_INSTANT))
            counted[table.sha256] -= bool(counted[table.sha256])
        return None if counted.total() else found

    def _to_summarize(
        self,
        name: str,
        query: SummaryQuery,
        tables: list[StoredLabels],
        unsummarized: list[tuple[StoredLabels, int]] | None,
    ) -> tuple[Sequence[StoredTable], list[tuple[StoredLabels, int]]]:
        """An earlier summary that still holds, and the labels that it lacks."""
        base, window = self._base, query.scope.horizon.window
        earlier = base.summaries.get(name, ()) if base else ()
        if earlier and unsummarized is not None and all(map(self.archive.tables.has, earlier)):
            return earlier, unsummarized
        since = nanoseconds(self.cutoff - window) if window else FIRST_INSTANT
        return (), [(table, since) for table in tables]

    def _store_summary(self, backend: Backend, table: str) -> list[StoredTable]:
        parts = (
            backend.collect(f"SELECT count(*) FROM {table}")[0][0].as_py() // CATEGORIES_IN_FILE + 1
        )
        parted = f"(SELECT *, abs(hash(code) % {parts}) AS part FROM {table})"
        return list(
            backend.each_part(parted, parts, partial(_put_summary, self.archive.tables)).values()
        )

    def _draft(
        self,
        pieces: list[StoredPiece],
        used: int,
        numbered: dict[Columns, pa.Table],
        fields: Fields,
    ) -> Version:
        encoding, read = self.recipe.encoding, sum(piece.read for piece in pieces)
        skipped: Counter[str] = Counter()
        for piece in (piece for piece in pieces if piece.skipped):
            skipped.update(piece.skipped)
        skipped += Counter({AFTER_CUTOFF: read - skipped.total() - used})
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
            vocabularies=tuple(
                map(self.archive.put_vocabulary, (self._vocabularies | numbered).values())
            ),
            **self.archive.pages.fields(pieces, self._base if self._base_pieces else None),
            **fields,
        ).identified(pieces)
        return draft.model_copy(update={"fingerprint": draft.inputs})


def _summary_name(subject: Subject, query: SummaryQuery) -> str:
    return f"{','.join(subject[0] or ())}:{query.signature}"


def _since(feed: Feed, time: int) -> Iterable[Labels]:
    return (labels.since(time) for labels in feed())


def _count_before(feed: Feed, cutoff: int) -> int:
    return sum(int((labels.times < cutoff).sum()) for labels in feed())


def _one(tables: Tables, stored: StoredTable) -> list[pa.Table]:
    return [tables.get(stored)]


def _put_summary(tables: Tables, rows: pa.Table) -> StoredTable:
    rows = rows.drop_columns("part")
    code = rows["code"].cast(pa.int32() if pa.types.is_integer(rows["code"].type) else TOKEN)
    return tables.put(rows.set_column(0, "code", code))
