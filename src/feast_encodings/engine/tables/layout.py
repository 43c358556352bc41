"""Labels as a table: `time`, `label`, `weight`, and a token for each key as `k0`, `k1`..."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.target import Target
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.labels import LABEL, TIME, WEIGHT, Labels
from feast_encodings.engine.tables.backend import Backend
from feast_encodings.engine.tokens import TOKEN, token_array, values_of
from feast_encodings.engine.vocabulary import Vocabulary
from feast_encodings.errors import DataError

#: Gives some of the labels.
Feed = Callable[[], Iterable[Labels]]
#: Further columns of 64-bit integers.
Extra = Callable[[Labels], Mapping[str, np.ndarray]]

MOST_NUMBERED = 5_000_000


@dataclass(frozen=True)
class Layout:
    keys: Sequence[Columns]
    kinds: Mapping[str, Kind]
    target: Target

    def column(self, key: Columns) -> str:
        return f"k{self.keys.index(key)}"

    def load(
        self,
        backend: Backend,
        feeds: Sequence[Feed],
        extra: Extra | None = None,
        names: Sequence[str] = (),
    ) -> str:
        types = {self.column(key): TOKEN for key in self.keys} | {
            "time": pa.int64(),
            "label": pa.float64(),
        }
        types |= {"weight": pa.float64()} if self.target.is_weighted else {}
        schema = pa.schema(types | dict.fromkeys(names, pa.int64()))
        return backend.load([partial(self._rows, feed, extra, schema) for feed in feeds], schema)

    def _rows(self, feed: Feed, extra: Extra | None, schema: pa.Schema) -> Iterator[pa.Table]:
        for labels in feed():
            table = labels.table
            columns = {self.column(key): token_array(table.select(key)) for key in self.keys}
            columns |= {"time": table[TIME], "label": table[LABEL]}
            columns |= {"weight": table[WEIGHT]} if self.target.is_weighted else {}
            yield pa.table({**columns, **(extra(labels) if extra else {})}).cast(schema)

    def labels_of(self, table: str, key: Columns | None, position: str = "time") -> str:
        """SQL for what a state query reads, where `position` gives `time` and `fold`."""
        code = self.column(key) if key else "0"
        weight = ", weight" if self.target.is_weighted else ""
        places = f"{position} AS time, {position} AS fold"
        return f"SELECT {code} AS code, {places}, label{weight} FROM {table}"

    def vocabulary(
        self, backend: Backend, table: str, key: Columns, earlier: pa.Table | None
    ) -> tuple[pa.Table, str]:
        """Every category ever numbered, and a table of `code` and `number` for those in `table`."""
        first = backend.collect(
            f"SELECT {self.column(key)} AS code, min(time) AS time FROM {table} "
            f"GROUP BY 1 LIMIT {MOST_NUMBERED + 1}"
        )
        if first.num_rows > MOST_NUMBERED:
            raise DataError(
                f"an ordinal Code numbers up to {MOST_NUMBERED:,} categories, and {key} has more. "
                "Use Code('hash', buckets=...)."
            )
        categories = values_of(first["code"], {name: self.kinds[name] for name in key})
        labels = Labels(categories.append_column(TIME, first["time"]), self.kinds, self.target)
        found = Vocabulary.of(labels, key, earlier)
        numbers = found.numbers[labels.coded(key)[1]].astype(np.int64)
        numbered = pa.table({"code": first["code"].cast(TOKEN), "number": numbers})
        return found.table, backend.load([lambda: [numbered]], numbered.schema)
