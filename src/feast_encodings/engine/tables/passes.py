"""Placing labels and readers in slots: once, or once for each permutation that is averaged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.definitions.evidence import Horizon
from feast_encodings.definitions.schemes import Expanding, Fitted, KFold, LeaveOneOut, Ordered
from feast_encodings.engine.arrays import Ints, decoded, to_numpy
from feast_encodings.engine.database import shared_database
from feast_encodings.engine.hashing import identities, seeded
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.placement import hashed_folds, shuffled
from feast_encodings.engine.state import FEW_FOLDS
from feast_encodings.engine.tables.backend import Backend
from feast_encodings.engine.tables.layout import Feed, Layout
from feast_encodings.engine.visibility import OtherFolds, Timeline
from feast_encodings.errors import DefinitionError


@dataclass(frozen=True)
class Pass:
    """`position` is a column of the table `labels`, and `tick` one of the readers."""

    labels: str
    position: str
    tick: str
    visibility: Timeline | OtherFolds
    positions: tuple[int, int]

    def slots(self, horizon: Horizon) -> tuple[int, int]:
        width = self.visibility.slot_width(horizon) if isinstance(self.visibility, Timeline) else 1
        return self.positions[0] // width, self.positions[1] // width + 1


def passes_by_time(
    backend: Backend,
    layout: Layout,
    scheme: Expanding,
    feeds: Sequence[Feed],
    readers: str,
    cutoff: int | None,
    frozen: bool,
) -> tuple[str, list[Pass]]:
    """The readers, with `is_final` and `identity`, and the passes."""
    labels = layout.load(backend, feeds)
    is_final = (
        "false" if cutoff is None else f"tick {'>=' if frozen else '='} {cutoff // scheme.step}"
    )
    readers = f"(SELECT *, {is_final} AS is_final, 0 AS identity FROM {readers})"
    return readers, [
        Pass(labels, "time", "tick", Timeline(scheme.step), _range(backend, labels, "time"))
    ]


def passes_by_row_id(
    backend: Backend,
    layout: Layout,
    scheme: Fitted,
    feeds: Sequence[Feed],
    readers: str,
    cutoff: int,
) -> tuple[str, list[Pass]]:
    places = [
        f"place_{n}" for n in range(scheme.permutations if isinstance(scheme, Ordered) else 1)
    ]
    if isinstance(scheme, Ordered) and layout.kinds.get(scheme.order_by or "") in (
        Kind.TEXT,
        Kind.UUID,
        Kind.BYTES,
    ):
        raise DefinitionError(
            f"order_by='{scheme.order_by}' holds text, which can be ranked only in memory. Order "
            "by a number or a time."
        )
    visible = [partial(_before, feed, cutoff) for feed in feeds]
    labels = layout.load(backend, visible, partial(_places, scheme, places), ["identity", *places])
    visibility: Timeline | OtherFolds = Timeline(1)
    if isinstance(scheme, LeaveOneOut):
        visibility = OtherFolds(2**62, of_one_row=True)
    elif isinstance(scheme, KFold) and scheme.fold_column:
        folds = backend.collect(f"SELECT DISTINCT place_0 FROM {labels} LIMIT {FEW_FOLDS + 1}")[0]
        visibility = OtherFolds(max(len(folds), 1))
        if 0 < len(folds) <= FEW_FOLDS:
            numbered = " ".join(f"WHEN {fold} THEN {n}" for n, fold in enumerate(folds.to_pylist()))
            labels = f"(SELECT *, CASE place_0 {numbered} END AS place FROM {labels})"
            places = ["place"]
    elif isinstance(scheme, KFold):
        visibility = OtherFolds(scheme.folds)
    row_id = layout.column((scheme.row_id,))
    readers = backend.table(f"""
        SELECT readers.*, identity IS NULL AS is_final, identity, {", ".join(places)}
        FROM {readers} AS readers
        LEFT JOIN (SELECT {row_id} AS member, identity, {", ".join(places)} FROM {labels})
        AS members ON member = {row_id}""")
    return readers, [
        Pass(labels, p, f"coalesce({p}, 0)", visibility, _range(backend, labels, p)) for p in places
    ]


def _range(backend: Backend, table: str, column: str) -> tuple[int, int]:
    low, high = backend.collect(f"SELECT min({column}), max({column}) FROM {table}").columns
    return low[0].as_py() or 0, high[0].as_py() or 0


def _before(feed: Feed, cutoff: int) -> Iterator[Labels]:
    return (labels.before(cutoff) for labels in feed())


def _places(scheme: Fitted, names: list[str], labels: Labels) -> dict[str, Ints]:
    """As `placements`, from each row alone. Where that ranks, this keeps the order."""

    def hashed(column: str) -> np.ndarray:
        return identities(labels.table[column], shared_database())

    ids = hashed(scheme.row_id)
    places: list[np.ndarray]
    match scheme:
        case KFold(fold_column=None):
            places = [hashed_folds(hashed(scheme.group) if scheme.group else ids, scheme)]
        case KFold(fold_column=str(column)):
            places = [seeded(hashed(column), 0) >> np.uint64(2)]
        case Ordered(order_by=str(column)):
            places = [_in_order(decoded(labels.table[column]))]
        case Ordered():
            places = [shuffled(ids, scheme, n) >> np.uint64(2) for n in range(len(names))]
        case _:
            places = [seeded(ids, 0) >> np.uint64(2)]
    return {"identity": ids.view(np.int64)} | {
        name: each.astype(np.int64) for name, each in zip(names, places, strict=True)
    }


def _in_order(values: pa.Array) -> Ints:
    if pa.types.is_floating(values.type):
        bits = to_numpy(values.cast(pa.float64())).view(np.int64)
        return np.where(bits < 0, -(bits & (2**63 - 1)), bits)
    if pa.types.is_decimal(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**63:
        raise DefinitionError(
            "order_by has numbers past 2^63, which can be ranked only in memory. Order by a "
            "smaller number or a time."
        )
    if pa.types.is_uint64(values.type):
        return np.bitwise_xor(to_numpy(values), np.uint64(2**63)).astype(np.int64)  # type: ignore[no-any-return]
    return to_numpy(
        (values.cast(pa.int32()) if pa.types.is_date(values.type) else values).cast(pa.int64())
    )
