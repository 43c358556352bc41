"""Where each training row stands under a fitted scheme: its fold, or its place in an order."""

import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.definitions.schemes import Fitted, KFold, LeaveOneOut, Ordered
from feast_encodings.engine.arrays import Floats, Ints, blocks, coded, decoded, to_numpy
from feast_encodings.engine.database import Database
from feast_encodings.engine.hashing import Hashes, gaussian, identities, seeded
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.visibility import OtherFolds, Timeline, Visibility


def placements(
    labels: Labels, scheme: Fitted, database: Database
) -> Iterator[tuple[Visibility, Ints]]:
    """Each label's position, once for each of the passes that are averaged."""
    match scheme:
        case KFold(fold_column=str(column)):
            values, folds = coded(labels.table[column])
            yield OtherFolds(max(len(values), 1)), folds
        case KFold():
            ids = identities(labels.table[scheme.group or scheme.row_id], database)
            yield OtherFolds(scheme.folds), hashed_folds(ids, scheme)
        case LeaveOneOut():
            yield (
                OtherFolds(max(len(labels), 1), of_one_row=True),
                np.arange(len(labels), dtype=np.int32),
            )
        case Ordered(order_by=str(column)):
            ranks = pc.rank(decoded(labels.table[column]), tiebreaker="dense")
            yield Timeline(1), to_numpy(ranks.cast(pa.int32()))
        case Ordered():
            ids = identities(labels.table[scheme.row_id], database)
            for permutation in range(scheme.permutations):
                ranks = np.empty(len(ids), np.int32)
                ranks[np.argsort(shuffled(ids, scheme, permutation))] = np.arange(len(ids))
                yield Timeline(1), ranks


def hashed_folds(ids: Hashes, scheme: KFold) -> Ints:
    folds = np.empty(len(ids), np.min_scalar_type(-scheme.folds))
    for rows in blocks(len(ids)):
        folds[rows] = seeded(ids[rows], scheme.seed) % np.uint64(scheme.folds)
    return folds


def shuffled(ids: Hashes, scheme: Ordered, permutation: int) -> Hashes:
    """Sorting by these gives the permutation."""
    return seeded(ids, scheme.seed, permutation)


def noise(ids: Hashes, scheme: Fitted, feature: str) -> Floats:
    return scheme.noise * gaussian(ids, scheme.seed, zlib.crc32(feature.encode()))
