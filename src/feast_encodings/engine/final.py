"""The final values at one cutoff: what a version stores and the online store serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.keys import Key
from feast_encodings.engine.arrays import Floats, Ints, to_numpy
from feast_encodings.engine.categories import Categories
from feast_encodings.engine.database import Database
from feast_encodings.engine.encoder import Encoder
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.matching import ABSENT, Wanted
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.readers import Readers
from feast_encodings.engine.visibility import AtCutoff


@dataclass(frozen=True)
class ValueTable:
    """One key's categories with their features. Any other category gets `fallbacks`."""

    columns: tuple[str, ...]
    table: pa.Table
    fallbacks: Mapping[str, float]

    def look_up(self, wanted: Mapping[str, Wanted], names: Sequence[str]) -> dict[str, Floats]:
        rows = Categories(self.table.select(self.columns)).find(wanted)
        return {n: np.append(to_numpy(self.table[n]), self.fallbacks[n])[rows] for n in names}


def final_values(
    encoding: Encoding, labels: Labels, cutoff: int, database: Database
) -> list[ValueTable]:
    visible = labels.times < cutoff
    everything = visible.all()

    def seen_codes(key: Key) -> Ints:
        categories, codes = labels.coded(key.columns)
        seen = np.zeros(len(categories), bool)
        seen[codes if everything else codes[visible]] = True
        return np.flatnonzero(seen)

    seen = dict(zip(encoding.keys, in_parallel(seen_codes, encoding.keys), strict=True))

    def readers(key: Key) -> Readers:
        return Readers(np.append(seen[key], ABSENT), np.full(len(seen[key]) + 1, cutoff), 1)

    encoder = Encoder(labels, labels.times, AtCutoff(cutoff), database)
    values = encoder.encode(encoding.features, readers)
    tables = []
    for key in encoding.keys:
        names = [feature.name for feature in encoding.features if feature.key == key]
        table = labels.coded(key.columns)[0].table.take(seen[key])
        for name in names:
            table = table.append_column(name, pa.array(values[name][:-1], from_pandas=True))
        tables.append(ValueTable(key.columns, table, {n: float(values[n][-1]) for n in names}))
    return tables
