"""The labels of a source: all that any statistic needs, and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from feast_encodings.definitions.target import Target
from feast_encodings.engine.arrays import Ints, to_numpy
from feast_encodings.engine.categories import Categories
from feast_encodings.engine.kinds import Kind

TIME = "__time"
LABEL = "__label"
WEIGHT = "__weight"


@dataclass(frozen=True)
class Labels:
    """One row a label: TIME, LABEL, any WEIGHT, the keys as dictionaries, the scheme's columns."""

    table: pa.Table
    kinds: Mapping[str, Kind]
    target: Target
    _coded: dict[tuple[str, ...], tuple[Categories, Ints]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def times(self) -> Ints:
        return to_numpy(self.table[TIME])

    def coded(self, columns: tuple[str, ...]) -> tuple[Categories, Ints]:
        """The categories of a key, and each label's code."""
        if columns not in self._coded:
            self._coded[columns] = Categories.of(self.table.select(columns))
        return self._coded[columns]

    def size(self, columns: tuple[str, ...]) -> int:
        """Bytes: a rough guide to how long a key takes."""
        return int(self.table.select(columns).nbytes)

    def before(self, cutoff: int) -> "Labels":
        visible = self.times < cutoff
        return self if visible.all() else replace(self, table=self.table.filter(visible))
