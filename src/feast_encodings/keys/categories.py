"""The categories of a key as integer codes, which is all that SQL and lookups need of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, coded, contiguous, to_numpy
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import NO_CATEGORY, crossed, stored_tokens, token_array


@dataclass(frozen=True)
class Categories:
    """The distinct values of a key. A category's code is its row in `table`."""

    table: pa.Table

    @classmethod
    def of(cls, rows: pa.Table) -> tuple["Categories", Ints]:
        """The categories of some rows, and each row's code."""
        first, *others = rows.column_names
        values, codes = coded(rows[first])
        table = pa.table({first: values})
        for name in others:
            values, part = coded(rows[name])
            pairs, codes = coded(_paired(codes, part, len(values)))
            earlier, last = np.divmod(to_numpy(pairs), max(len(values), 1))
            table = table.take(earlier).append_column(name, values.take(last))
        return cls(table), codes

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @cached_property
    def tokens(self) -> pa.Array:
        return token_array(self.table)

    def find(self, wanted: Mapping[str, Wanted]) -> Ints:
        """Each row's code, or ABSENT."""
        first, *others = self.table.column_names
        if not others:
            return wanted[first].among(contiguous(self.table[first]))
        values, known = coded(self.table[first])
        found = wanted[first].among(values)
        for name in others:
            values, part = coded(self.table[name])
            pairs, known = coded(_paired(known, part, len(values)))
            found = Wanted(_paired(found, wanted[name].among(values), len(values))).among(pairs)
        return found


def _paired(left: Ints, right: Ints, width: int) -> pa.Array:
    """One integer for each pair of codes, so that crosses cannot collide."""
    pairs = left.astype(np.int64) * width + right
    pairs[(left == ABSENT) | (right == ABSENT)] = ABSENT
    return pa.array(pairs)


def spelled(columns: Sequence[str], wanted: Mapping[str, Wanted]) -> tuple[list[bytes], Ints]:
    """The tokens of the distinct categories in some rows, and which of them each row has."""
    distinct = {name: coded(wanted[name].values)[0] for name in columns}
    categories, rows = Categories.of(pa.table({c: wanted[c].among(distinct[c]) for c in columns}))
    tokens = [np.array([*stored_tokens(distinct[name]), NO_CATEGORY], object) for name in columns]
    return crossed(
        [t[to_numpy(c)].tolist() for t, c in zip(tokens, categories.table.columns, strict=True)]
    ), rows
