"""Terms -> features. Offline and online reads both end here, so they agree to the last bit."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from feast_encodings.common.arrays import Floats, Ints
from feast_encodings.definitions.features import Feature
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.keys.declared import declared_numbers
from feast_encodings.keys.kinds import Kind

Number = TypeVar("Number", float, Floats)

#: For a key: the tokens of some categories, and which of them each row has.
Spelling = Callable[[Columns], tuple[Sequence[bytes], Ints | slice]]


def assemble(
    features: Sequence[Feature],
    terms: Mapping[str, Floats],
    kinds: Mapping[str, Kind],
    spelling: Spelling,
) -> dict[str, Floats]:
    values = {}
    numbers: dict[tuple[Columns, Code], Ints] = {}
    for feature in features:
        parts, code = [terms[term.name] for term in feature.terms], feature.code
        if code is None:
            values[feature.name] = compose(parts)
            continue
        columns = feature.key.grouping
        if (columns, code) not in numbers:
            numbers[columns, code] = (
                parts[0].astype(np.int64) if parts else _numbers(code, columns, kinds, spelling)
            )
        values[feature.name] = code.spell(numbers[columns, code], feature.variant or 0).astype(
            float
        )
    return values


def compose(parts: Sequence[Number]) -> Number:
    """The root's value, then each level's own part and its share of the level above."""
    value = parts[0]
    for level in range(1, len(parts), 2):
        value = parts[level] + parts[level + 1] * value
    return value


def _numbers(code: Code, columns: Columns, kinds: Mapping[str, Kind], spelling: Spelling) -> Ints:
    """For a code that follows from the key's value alone, seen before or not."""
    tokens, rows = spelling(columns)
    if code.buckets:
        digests = (hashlib.md5(token, usedforsecurity=False).digest() for token in tokens)
        return np.array([int.from_bytes(d) % code.buckets for d in digests], np.int64)[rows]
    declared = declared_numbers(code.categories or (), columns, kinds)
    return np.array([declared.get(token, 0) for token in tokens], np.int64)[rows]


def average(passes: Iterator[dict[str, Floats]]) -> dict[str, Floats]:
    """Over the passes in which a row has a value: the first in an order may have none."""
    sums, counts = next(passes), {}
    for values in passes:
        for name, column in values.items():
            if name not in counts:
                counts[name], sums[name] = 1.0 - np.isnan(sums[name]), np.nan_to_num(sums[name])
            sums[name] += np.nan_to_num(column)
            counts[name] += ~np.isnan(column)
    for name, count in counts.items():
        sums[name] /= np.where(count > 0, count, np.nan)
    return sums
