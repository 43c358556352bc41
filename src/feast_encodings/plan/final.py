"""The terms at one cutoff: what a version stores and the online store serves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, representatives, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Term, terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.statistics.count import Count
from feast_encodings.definitions.statistics.mean import Mean
from feast_encodings.definitions.statistics.woe import WoE
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.shards import Shards
from feast_encodings.kernel.visibility import AtCutoff
from feast_encodings.keys.categories import Categories
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.labels.labels import Labels
from feast_encodings.plan.vocabulary import Vocabulary, with_numbers

#: Terms whose names start with a colon are for analysis, and do not go online.
PRIOR = ":prior:"

Value = TypeVar("Value")


@dataclass(frozen=True)
class ValueTable:
    """One key's categories with their terms. Any other category gets `fallbacks`."""

    columns: Columns
    table: pa.Table
    fallbacks: Mapping[str, float]

    @classmethod
    def of(cls, categories: pa.Table, terms: Mapping[str, Floats]) -> "ValueTable":
        """Each term has a value for each category, and then its fallback."""
        table = categories
        for name, values in terms.items():
            table = table.append_column(name, pa.array(values[:-1], from_pandas=True))
        fallbacks = {name: float(values[-1]) for name, values in terms.items()}
        return cls(tuple(categories.column_names), table, fallbacks)

    def without(self, summed: Mapping[str, str]) -> tuple["ValueTable", dict[str, float]]:
        """Less the terms that are only summed, and those sums by their feature."""
        extra = [name for name in self.fallbacks if name in summed]
        sums = {summed[name]: float(to_numpy(self.table[name]).sum()) for name in extra}
        fallbacks = {name: value for name, value in self.fallbacks.items() if name not in extra}
        return ValueTable(self.columns, self.table.drop_columns(extra), fallbacks), sums

    def look_up(self, wanted: Mapping[str, Wanted], names: Sequence[str]) -> dict[str, Floats]:
        rows = Categories(self.table.select(self.columns)).find(wanted)
        return {n: np.append(to_numpy(self.table[n]), self.fallbacks[n])[rows] for n in names}


@dataclass(frozen=True)
class Final:
    """A version's values. Each key's files are read only when they are needed."""

    cutoff: int
    files: Mapping[Columns, Sequence[Callable[[], pa.Table]]]
    fallbacks: Mapping[Columns, Mapping[str, float]]
    #: The information value of each WoE feature, if the values were just computed.
    information: Mapping[str, float] = field(default_factory=dict)

    def table(self, key: Columns) -> ValueTable:
        return ValueTable(
            key, pa.concat_tables(read() for read in self.files[key]), self.fallbacks[key]
        )


def held(value: Value) -> Callable[[], Value]:
    """In place of a function that reads it. Unlike a lambda, it can be pickled."""
    return partial(_itself, value)


def _itself(value: Value) -> Value:
    return value


def value_tables(
    terms: Mapping[Columns, Sequence[Term]],
    labels: Labels,
    at: AtCutoff,
    database: Database,
    vocabularies: Mapping[Columns, Vocabulary],
) -> list[ValueTable]:
    visible = labels.count_at(at.cutoff)
    everything = bool(visible.all())

    @cache
    def asked(key: Columns) -> Ints:
        """The categories that have a visible label, and then one that stands for any other."""
        categories, codes = labels.coded(key)
        rows = representatives(codes if everything else codes[visible], len(categories))
        return np.append(np.flatnonzero(rows >= 0), ABSENT)

    times = np.where(visible, labels.times, at.cutoff) if labels.is_resolved else labels.times
    shards = Shards(labels, times, replace(at, sees_all=everything), database)
    values = shards.terms(terms, lambda key: Asks.at(asked(key), at.cutoff))
    with_numbers(values, terms, lambda key: np.append(vocabularies[key].numbers, 0)[asked(key)])

    def table(key: Columns) -> ValueTable:
        categories, codes = labels.coded(key)[0].table, asked(key)[:-1]
        seen = categories if len(codes) == len(categories) else categories.take(codes)
        return ValueTable.of(seen, {term.name: values[term.name] for term in terms[key]})

    return list(map(table, terms))


def final_terms(encoding: Encoding) -> tuple[dict[Columns, list[Term]], dict[str, str]]:
    """A version's terms, and the WoE feature of each that is only summed, to its information."""
    terms, summed = terms_of(encoding.features), {}
    for feature in encoding.features:
        if isinstance(woe := feature.statistic, WoE):
            summed[name := f"{feature.name}:information"] = feature.name
            columns = feature.key.grouping
            terms[columns].append(Term(name, columns, woe.information, feature.variant))
    for key in encoding.keys:
        for columns in key.levels:
            count = Term(count_name(columns), columns, Count())
            terms[columns] = list(dict.fromkeys([*terms.get(columns, []), count]))
    columns, prior = min(terms, key=len), Mean(min_count=2**62)
    classes = range(len(encoding.target.classes)) if encoding.target.classes else [None]
    terms[columns] += [Term(f"{PRIOR}{n or 0}", columns, prior, n) for n in classes]
    return terms, summed


def count_name(columns: Columns) -> str:
    return f":count:{':'.join(columns)}"
