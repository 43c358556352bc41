"""Storing a source's labels, so that what the newest version has already is neither read nor
written again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Mask, to_numpy
from feast_encodings.labels.intake import Intake, check_row_ids
from feast_encodings.labels.labels import LABEL, Labels
from feast_encodings.sources.interface import Piece
from feast_encodings.versions.manifest import StoredLabels, StoredPiece
from feast_encodings.versions.tables import Tables, checksum, parquet

#: Beyond this many, a piece's smallest tables are merged with its new labels.
MOST_TABLES = 40
_SMALLEST_CUT = 512


@dataclass(frozen=True)
class Snapshot:
    intake: Intake
    tables: Tables

    def of_piece(self, piece: Piece, earlier: Sequence[StoredPiece]) -> list[StoredPiece]:
        stored = []
        for number, rows in enumerate(piece.batches(self.intake.columns)):
            stored.append(self.of_labels(piece, self.labels(rows), earlier[number : number + 1]))
        return stored

    def labels(self, rows: pa.Table) -> Labels:
        labels = self.intake.labels(rows)
        check_row_ids(labels, self.intake.encoding.scheme)
        return labels

    def of_labels(
        self, piece: Piece, labels: Labels, earlier: Sequence[StoredPiece]
    ) -> StoredPiece:
        content = parquet(labels.table)
        digest, old = checksum(content), [table for each in earlier for table in each.tables]
        if earlier and earlier[0].digest == digest:
            tables = old
        elif old:
            tables = self._changes(labels, old)
            # The same labels in another order are the same data.
            digest = earlier[0].digest if Counter(tables) == Counter(old) else digest
        else:
            tables = [self._put(labels, content, digest)] if len(labels) else []
        tally = labels.tally
        return StoredPiece(
            name=piece.name,
            identity=piece.identity,
            digest=digest,
            read=len(labels) + sum(tally.skipped.values()),
            skipped=dict(tally.skipped),
            others=tally.others,
            tables=tuple(tables),
        )

    def _changes(self, labels: Labels, old: list[StoredLabels]) -> list[StoredLabels]:
        """The old tables whose rows are all still there, and new ones for the other rows."""
        hashes = self._hashes(labels.table)
        order = np.argsort(hashes)
        ordered, left, kept = hashes[order], np.ones(len(labels), bool), []
        candidates = sorted(old, key=lambda table: -table.rows)
        for table in candidates:
            if (
                rows := _find(np.sort(self._hashes(self.tables.get(table))), ordered, left)
            ) is not None:
                kept.append((table, rows))
                left[rows] = False
        restated = len(kept) < len(old)
        while left.any() and len(kept) >= MOST_TABLES:
            left[kept.pop()[1]] = True
        rest = np.sort(order[left])
        rest = rest[np.argsort(labels.times[rest], kind="stable")] if restated else rest
        # Restatements favour recent rows. Cut by halves, and the next one rewrites little.
        new = []
        while len(rest):
            size = len(rest) // 2 if restated and len(rest) > _SMALLEST_CUT else len(rest)
            part, rest = labels.take(rest[:size]), rest[size:]
            new.append(self._put(part, parquet(part.table)))
        return [table for table, _ in kept] + new

    def _hashes(self, table: pa.Table) -> np.ndarray:
        """Compared only with each other, so DuckDB's own hash will do."""
        names = [f"c{n}" for n in range(table.num_columns)]
        table = table.set_column(
            table.column_names.index(LABEL), LABEL, table[LABEL].cast(pa.float64())
        )
        sql = "0"
        for name in names:
            sql = f"hash(hash({sql}, {name}))"
        return to_numpy(
            self.intake.database.query(f"SELECT {sql} FROM t", t=table.rename_columns(names))[0]
        )

    def _put(self, labels: Labels, content: memoryview, sha256: str | None = None) -> StoredLabels:
        encoding, ids = self.intake.encoding, None
        name = encoding.target.event_id or getattr(encoding.scheme, "row_id", None)
        if name and pa.types.is_integer(labels.table[name].type):
            ids = tuple(pc.min_max(labels.table[name]).as_py().values())
        stored = self.tables.put_bytes(content, len(labels), sha256)
        return StoredLabels(
            **dict(stored), times=(int(labels.times.min()), int(labels.times.max())), ids=ids
        )


def _find(wanted: np.ndarray, ordered: np.ndarray, free: Mask) -> np.ndarray | None:
    """A free place in `ordered` for each of the sorted `wanted`, repeats included, or None."""
    places = np.flatnonzero(free)
    available = ordered[places]
    repeat = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    found = np.searchsorted(available, wanted) + repeat
    if found.max() >= len(available) or (available[found] != wanted).any():
        return None
    return places[found]
