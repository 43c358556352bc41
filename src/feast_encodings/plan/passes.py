"""Where labels and rows stand under each scheme: at a time, in a fold, or in an order.

Features are computed in one *pass*, or in one for each permutation that is averaged.
"""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, blocks, decoded, ranked, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import (
    Expanding,
    Fitted,
    KFold,
    LeaveOneOut,
    Ordered,
    Scheme,
)
from feast_encodings.kernel.visibility import OtherFolds, Timeline
from feast_encodings.keys.hashing import Hashes, gaussian, identities, seeded
from feast_encodings.labels.labels import Labels


@dataclass(frozen=True)
class Pass:
    scheme: Scheme
    number: int
    is_revised: bool

    @classmethod
    def all_of(cls, encoding: Encoding) -> list["Pass"]:
        scheme, is_revised = encoding.scheme, bool(encoding.target.event_id)
        return [cls(scheme, n, is_revised) for n in range(getattr(scheme, "permutations", 1))]

    def positions(self, labels: Labels, database: Database) -> pa.Array | pa.ChunkedArray:
        """Each label's, from its own row alone. Under a fitted scheme only their order matters."""
        scheme = self.scheme
        match scheme:
            case Expanding():
                return pa.array(labels.times)
            case KFold(fold_column=str(column)) | Ordered(order_by=str(column)):
                return decoded(labels.table[column])
            case KFold():
                ids = identities(labels.table[scheme.group or scheme.row_id], database)
                return pa.array(_hashed_folds(ids, scheme))
        ids = identities(labels.table[scheme.row_id], database)
        return pa.array(seeded(ids, scheme.seed, self.number))

    def numbered(self, positions: pa.Array) -> tuple[Timeline | OtherFolds, Ints, pa.Array | None]:
        """Positions as the kernel's integers: times as they are, and any others as their ranks.
        With ranks comes the position that each stands for."""
        if isinstance(self.scheme, Expanding):
            return self.visibility(0), to_numpy(positions), None
        distinct, ranks = ranked(positions)
        return self.visibility(len(distinct)), ranks, distinct

    def placed(self, labels: Labels, database: Database) -> tuple[Timeline | OtherFolds, Ints]:
        """The same for all the labels at once."""
        if isinstance(self.scheme, LeaveOneOut):  # any order will do, which saves sorting
            return self.visibility(len(labels)), np.arange(len(labels), dtype=np.int32)
        visibility, positions, _ = self.numbered(self.positions(labels, database))
        if isinstance(visibility, Timeline) and visibility.is_revised:
            visibility = replace(visibility, is_whole=labels.are_whole)
        return visibility, positions

    def visibility(self, positions: int) -> Timeline | OtherFolds:
        match self.scheme:
            case Expanding():
                return Timeline(self.scheme.step, self.is_revised)
            case Ordered():
                return Timeline(1)
        return OtherFolds(max(positions, 1), of_one_row=isinstance(self.scheme, LeaveOneOut))


def ticks_of(times: Ints, scheme: Expanding) -> Ints:
    """Each row's cutoff, in steps since the epoch."""
    lagged = times
    for wait in filter(None, (scheme.lag, scheme.latency)):
        lagged = np.maximum(lagged - nanoseconds(wait), FIRST_INSTANT)
    ticks: Ints = lagged // scheme.step
    return ticks


def noise(ids: Hashes, scheme: Fitted, feature: str) -> Floats:
    return scheme.noise * gaussian(ids, scheme.seed, zlib.crc32(feature.encode()))


def _hashed_folds(ids: Hashes, scheme: KFold) -> Ints:
    folds = np.empty(len(ids), np.min_scalar_type(-scheme.folds))
    for rows in blocks(len(ids), 1 << 15):
        mixed, count = seeded(ids[rows], scheme.seed), np.uint64(scheme.folds)
        folds[rows] = mixed - mixed // count * count  # NumPy's % is several times slower
    return folds
