"""Numbering categories by first appearance, for good."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, decoded, is_text
from feast_encodings.definitions.clock import LAST_INSTANT
from feast_encodings.definitions.features import Feature, Term
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.errors import DataError
from feast_encodings.keys.categories import Categories
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import NO_CATEGORY, crossed, token, tokens_of
from feast_encodings.labels.labels import Labels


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
        earlier = table.slice(0, 0) if earlier is None else earlier
        is_retyped = earlier.schema.types != table.schema.types
        rows = _find_retyped(table, earlier) if is_retyped else _find(table, earlier, labels.kinds)
        first_seen = np.full(len(categories), LAST_INSTANT)
        np.minimum.at(first_seen, codes, labels.times)
        new = np.flatnonzero((rows == ABSENT) & (first_seen < LAST_INSTANT))
        # Ties go by value, so that the order of the source does not matter.
        dated = table.take(new).add_column(0, "__first_seen", [first_seen[new]])
        new = new[pc.sort_indices(dated, [(name, "ascending") for name in dated.column_names])]
        numbers = rows.astype(np.int64) + 1
        numbers[new] = np.arange(len(new)) + earlier.num_rows + 1
        if is_retyped:
            earlier, table = _respelled(earlier, table, rows), _as_text(table)
        return cls(pa.concat_tables([earlier, table.take(new)]).combine_chunks(), numbers)


def _find(categories: pa.Table, among: pa.Table, kinds: Mapping[str, Kind]) -> Ints:
    wanted = {c: Wanted.of(c, categories[c], kinds[c]) for c in categories.column_names}
    return Categories(among).find(wanted)


def _find_retyped(categories: pa.Table, earlier: pa.Table) -> Ints:
    """A key's type follows its values: a CSV column of 7 and 8 is text once it has `other`.

    From then on its vocabulary is text, which holds both. A category takes the number of its own
    text, or else of an equal value ("7.0" for 7) that no other category has taken.
    """
    columns = categories.column_names
    rows = _find(_as_text(categories), _as_text(earlier), dict.fromkeys(columns, Kind.TEXT)).copy()
    kinds = {}
    for name in columns:
        now, before = (Kind.of(name, table[name].type) for table in (categories, earlier))
        kinds[name] = before if now is Kind.TEXT else now
    left, free = np.flatnonzero(rows == ABSENT), np.setdiff1d(np.arange(len(earlier)), rows)
    heirs: dict[bytes, int] = {}
    for row, value in zip(free, _tokens(earlier.take(free), kinds), strict=True):
        heirs.setdefault(value, int(row))
    for row, value in zip(left, _tokens(categories.take(left), kinds), strict=True):
        rows[row] = ABSENT if NO_CATEGORY in value else heirs.pop(value, ABSENT)
    return rows


def _respelled(earlier: pa.Table, categories: pa.Table, rows: Ints) -> pa.Table:
    """As text, in the source's own spelling where the source now has text."""
    places, known = np.arange(len(earlier)), np.flatnonzero(rows != ABSENT)
    places[rows[known]] = len(earlier) + known
    before = _as_text(earlier)
    now = pa.concat_tables([before, _as_text(categories)]).take(places)
    return pa.table(
        {f.name: (now if is_text(f.type) else before)[f.name] for f in categories.schema}
    )


def _tokens(table: pa.Table, kinds: Mapping[str, Kind]) -> list[bytes]:
    return crossed([tokens_of(name, table[name].to_pylist(), kinds[name]) for name in kinds])


def _as_text(table: pa.Table) -> pa.Table:
    def text(name: str) -> pa.Array:
        values = decoded(table[name])
        if values.type == pa.large_string() or pa.types.is_integer(values.type):
            return values.cast(pa.large_string())
        return pa.array(
            [
                None if v is None else token(v).decode().removesuffix(".0")
                for v in values.to_pylist()
            ],
            pa.large_string(),
        )

    return pa.table({name: text(name) for name in table.column_names})


def numbered_keys(features: list[Feature]) -> list[Columns]:
    codes = ((f.key.grouping, f.statistic) for f in features if isinstance(f.statistic, Code))
    return list(dict.fromkeys(columns for columns, code in codes if code.uses_vocabulary))


def with_numbers(
    values: dict[str, Floats],
    terms: Mapping[Columns, Sequence[Term]],
    ordinals: Callable[[Columns], Ints],
) -> dict[str, Floats]:
    """An ordinal code's formula only says whether the category has appeared. This numbers it."""
    for key, each in terms.items():
        for term in (term for term in each if isinstance(term.statistic, Code)):
            values[term.name] = values[term.name] * ordinals(key)
    return values


def _check_overflow(features: list[Feature], key: Columns, categories: int) -> None:
    for feature in features:
        code = feature.statistic
        if not (isinstance(code, Code) and code.uses_vocabulary and feature.key.grouping == key):
            continue
        if overflow := code.overflow(categories):
            raise DataError(f"in key '{feature.key.prefix}', {overflow}.")


def vocabularies(
    features: list[Feature], labels: Labels, earlier: Mapping[Columns, pa.Table]
) -> dict[Columns, Vocabulary]:
    found = {key: Vocabulary.of(labels, key, earlier.get(key)) for key in numbered_keys(features)}
    for key, vocabulary in found.items():
        _check_overflow(features, key, vocabulary.table.num_rows)
    return found
