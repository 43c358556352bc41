"""The labels of a source: all that any statistic needs, and nothing else."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, Mask, coded, decoded, to_numpy
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.target import Target
from feast_encodings.keys.categories import Categories
from feast_encodings.keys.kinds import Kind

TIME = "__time"
LABEL = "__label"
WEIGHT = "__weight"
EVENT = "__event"
#: The time of the revision that replaces a label, or else LAST_INSTANT.
UNTIL = "__until"
#: Where rows can be pushed: when one was, and the time that its label would have had otherwise.
ARRIVED, STATED = "__arrived", "__stated"


@dataclass(frozen=True)
class Tally:
    """How many rows were skipped and why, and some labels if `positive` was not among them."""

    skipped: Mapping[str, int] = field(default_factory=dict)
    others: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Labels:
    """One row a label: TIME, LABEL, any WEIGHT, the keys as dictionaries, the scheme's columns."""

    table: pa.Table
    kinds: Mapping[str, Kind]
    target: Target
    tally: Tally = field(default_factory=Tally)
    _coded: dict[tuple[str, ...], tuple[Categories, Ints]] = field(default_factory=dict, init=False)

    #: For the kernel to keep state in, for as long as these labels are kept.
    states: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def nbytes(self) -> int:
        return int(self.table.nbytes) + sum(state.nbytes for state in list(self.states.values()))

    @classmethod
    def empty(cls, kinds: Mapping[str, Kind], target: Target) -> "Labels":
        numbers = {TIME: pa.int64(), LABEL: pa.float64(), WEIGHT: pa.float64()}
        types = {name: kind.datatype for name, kind in kinds.items()} | numbers
        return cls(pa.schema(types).empty_table(), kinds, target)

    @classmethod
    def concatenated(cls, parts: Sequence["Labels"]) -> "Labels":
        if len(parts) == 1:
            return parts[0]
        names = parts[0].table.column_names
        columns = in_parallel(
            lambda name: _concatenated([part.table[name] for part in parts]), names
        )
        return cls(pa.table(columns, names), parts[0].kinds, parts[0].target)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def times(self) -> Ints:
        return to_numpy(self.table[TIME])

    @property
    def is_resolved(self) -> bool:
        return UNTIL in self.table.column_names

    @property
    def are_whole(self) -> bool:
        """Whether they are small whole numbers that weigh 1, so that no sum of them rounds."""
        return pa.types.is_integer(self.table[LABEL].type) and not self.target.is_weighted

    def count_at(self, cutoff: int) -> Mask:
        """Which are visible, and have not been replaced."""
        visible = self.times < cutoff
        return visible & (to_numpy(self.table[UNTIL]) >= cutoff) if self.is_resolved else visible

    def at(self, positions: Ints) -> pa.Table:
        """As the kernel reads them: `position`, `label`, and any `weight` and `until`."""
        columns = {"position": positions, "label": self.table[LABEL]}
        weight = {"weight": self.table[WEIGHT]} if self.target.is_weighted else {}
        until = {"until": self.table[UNTIL]} if self.is_resolved else {}
        return pa.table(columns | weight | until).combine_chunks()

    def coded(self, columns: tuple[str, ...]) -> tuple[Categories, Ints]:
        """The categories of a key, and each label's code."""
        if not columns:  # the key of all labels together
            return Categories(pa.table({"": [""]})), np.zeros(len(self), np.int8)
        if columns not in self._coded:
            self._coded[columns] = Categories.of(self.table.select(columns))
        return self._coded[columns]

    def size(self, columns: tuple[str, ...]) -> int:
        """Bytes: a rough guide to how long a key takes."""
        return int(self.table.select(columns).nbytes)

    def with_key(self, name: str, kind: Kind, values: pa.Array) -> "Labels":
        columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        return replace(
            self, table=pa.table(columns | {name: values}), kinds={**self.kinds, name: kind}
        )

    def before(self, cutoff: int) -> "Labels":
        return self.where(self.count_at(cutoff))

    def since(self, time: int) -> "Labels":
        return self.where(self.times >= time)

    def take(self, rows: Ints) -> "Labels":
        """Some rows, with only their own categories in the dictionaries."""
        columns = [
            decoded(column).dictionary_encode() if pa.types.is_dictionary(column.type) else column
            for column in self.table.take(rows).columns
        ]
        return replace(self, table=pa.table(columns, self.table.column_names))

    def where(self, kept: Mask) -> "Labels":
        return self if kept.all() else replace(self, table=self.table.filter(kept))


def _concatenated(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    if not any(pa.types.is_dictionary(column.type) for column in columns):
        plain = list(map(decoded, columns))
        mixed = len({each.type for each in plain}) > 1  # labels that are small integers in some
        return pa.concat_arrays([each.cast(pa.float64()) if mixed else each for each in plain])
    parts = list(map(coded, columns))
    merged = pa.concat_arrays([values for values, _ in parts]).dictionary_encode()
    starts = np.cumsum([0, *(len(values) for values, _ in parts)], dtype=np.int32)
    return merged.take(
        np.concatenate([codes + start for (_, codes), start in zip(parts, starts, strict=False)])
    )
