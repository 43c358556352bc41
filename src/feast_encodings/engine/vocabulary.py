"""Numbering categories by first appearance, for good."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.definitions.clock import LAST_INSTANT
from feast_encodings.definitions.features import Feature
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.engine.arrays import Ints
from feast_encodings.engine.categories import Categories
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.matching import ABSENT, Wanted
from feast_encodings.errors import DataError


@dataclass(frozen=True)
class Vocabulary:
    """`table` has a row for each category ever numbered; `numbers` is by the labels' codes."""

    table: pa.Table
    numbers: Ints

    @classmethod
    def of(cls, labels: Labels, columns: Columns, earlier: pa.Table | None) -> "Vocabulary":
        """Newcomers follow the earlier vocabulary, even if their labels are backdated."""
        categories, codes = labels.coded(columns)
        table = categories.table
        if earlier is None or earlier.schema.types != table.schema.types:
            earlier = table.slice(0, 0)
        rows = Categories(earlier).find(
            {c: Wanted.of(c, table[c], labels.kinds[c]) for c in columns}
        )
        first_seen = np.full(len(categories), LAST_INSTANT)
        np.minimum.at(first_seen, codes, labels.times)
        new = np.flatnonzero((rows == ABSENT) & (first_seen < LAST_INSTANT))
        # Ties go by value, so that the order of the source does not matter.
        dated = table.take(new).add_column(0, "__first_seen", [first_seen[new]])
        new = new[pc.sort_indices(dated, [(name, "ascending") for name in dated.column_names])]
        numbers = rows + 1
        numbers[new] = np.arange(len(new)) + earlier.num_rows + 1
        return cls(pa.concat_tables([earlier, table.take(new)]).combine_chunks(), numbers)


def numbered_keys(features: list[Feature]) -> list[Columns]:
    codes = ((f.key.columns, f.statistic) for f in features if isinstance(f.statistic, Code))
    return list(dict.fromkeys(columns for columns, code in codes if code.uses_vocabulary))


def check_overflow(features: list[Feature], key: Columns, categories: int) -> None:
    for feature in features:
        code = feature.statistic
        if not (isinstance(code, Code) and code.uses_vocabulary and feature.key.columns == key):
            continue
        if overflow := code.overflow(categories):
            raise DataError(f"in key '{feature.key.prefix}', {overflow}.")


def vocabularies(
    features: list[Feature], labels: Labels, earlier: Mapping[Columns, pa.Table]
) -> dict[Columns, Vocabulary]:
    found = {key: Vocabulary.of(labels, key, earlier.get(key)) for key in numbered_keys(features)}
    for key, vocabulary in found.items():
        check_overflow(features, key, vocabulary.table.num_rows)
    return found
