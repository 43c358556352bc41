"""The terms at one cutoff: what a version stores and the online store serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Term, terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.statistics.count import Count
from feast_encodings.definitions.statistics.mean import Mean
from feast_encodings.definitions.statistics.woe import WoE
from feast_encodings.engine.arrays import Floats, Ints, blocks, to_numpy
from feast_encodings.engine.categories import Categories
from feast_encodings.engine.database import Database
from feast_encodings.engine.encoder import Encoder
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.matching import ABSENT, Wanted
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.readers import Readers
from feast_encodings.engine.visibility import AtCutoff
from feast_encodings.engine.vocabulary import Vocabulary

#: Terms whose names start with a colon are for analysis, and do not go online.
PRIOR = ":prior:"


@dataclass(frozen=True)
class ValueTable:
    """One key's categories with their terms. Any other category gets `fallbacks`."""

    columns: Columns
    table: pa.Table
    fallbacks: Mapping[str, float]

    def look_up(self, wanted: Mapping[str, Wanted], names: Sequence[str]) -> dict[str, Floats]:
        rows = Categories(self.table.select(self.columns)).find(wanted)
        return {n: np.append(to_numpy(self.table[n]), self.fallbacks[n])[rows] for n in names}


def value_tables(
    terms: Mapping[Columns, Sequence[Term]],
    labels: Labels,
    cutoff: int,
    database: Database,
    vocabularies: Mapping[Columns, Vocabulary],
) -> list[ValueTable]:
    visible = labels.times < cutoff
    everything = visible.all()

    def seen_codes(columns: Columns) -> Ints:
        categories, codes = labels.coded(columns)
        seen = np.zeros(len(categories), bool)
        for block in blocks(len(codes)):
            seen[codes[block] if everything else codes[block][visible[block]]] = True
        return np.flatnonzero(seen)

    seen = dict(zip(terms, in_parallel(seen_codes, terms), strict=True))

    def readers(columns: Columns) -> Readers:
        return Readers(np.append(seen[columns], ABSENT), np.full(len(seen[columns]) + 1, cutoff), 1)

    encoder = Encoder(labels, labels.times, AtCutoff(cutoff), database, vocabularies)
    values = encoder.encode(terms, readers)
    tables = []
    for columns, codes in seen.items():
        names = [term.name for term in terms[columns]]
        table = labels.coded(columns)[0].table.take(codes)
        for name in names:
            table = table.append_column(name, pa.array(values[name][:-1], from_pandas=True))
        tables.append(ValueTable(columns, table, {name: float(values[name][-1]) for name in names}))
    return tables


def final_terms(encoding: Encoding) -> tuple[dict[Columns, list[Term]], dict[str, str]]:
    """A version's terms, and the WoE feature of each that is only summed, to its information."""
    terms, summed = terms_of(encoding.features), {}
    for feature in encoding.features:
        if isinstance(woe := feature.statistic, WoE):
            summed[name := f"{feature.name}:information"] = feature.name
            columns = feature.key.columns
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


def final_values(
    encoding: Encoding,
    labels: Labels,
    cutoff: int,
    database: Database,
    vocabularies: Mapping[Columns, Vocabulary],
) -> tuple[list[ValueTable], dict[str, float]]:
    """A version's tables, and the information value of each of its WoE features."""
    terms, summed = final_terms(encoding)
    tables = []
    information: dict[str, float] = {}
    for values in value_tables(terms, labels, cutoff, database, vocabularies):
        extra = [name for name in values.fallbacks if name in summed]
        information |= {summed[name]: float(to_numpy(values.table[name]).sum()) for name in extra}
        fallbacks = {name: value for name, value in values.fallbacks.items() if name not in extra}
        tables.append(ValueTable(values.columns, values.table.drop_columns(extra), fallbacks))
    return tables, information
