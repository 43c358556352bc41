"""Encoding the rows of a training set, each from the labels that it may see."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.encoding import Encoding, Feature
from feast_encodings.definitions.keys import Key
from feast_encodings.definitions.schemes import Expanding, Fitted
from feast_encodings.engine.arrays import Column, Floats, Ints, Mask, decoded
from feast_encodings.engine.database import Database, in_parallel
from feast_encodings.engine.encoder import Encoder
from feast_encodings.engine.final import ValueTable
from feast_encodings.engine.folds import folds
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.matching import ABSENT, Wanted
from feast_encodings.engine.visibility import OtherFolds, Timeline


class Rows(Protocol):
    """The rows to encode."""

    def column(self, name: str, role: str) -> Column: ...

    def times(self) -> Ints: ...


@dataclass(frozen=True)
class Final:
    """A version's values. A row that sees what the online store sees gets these very numbers."""

    cutoff: int
    table: Callable[[Key], ValueTable]


@dataclass(frozen=True)
class History:
    """The labels that answer. When `frozen`, none from the final cutoff on is visible."""

    encoding: Encoding
    labels: Labels
    final: Final | None = None
    frozen: bool = False

    def encode(
        self, rows: Rows, features: Sequence[Feature], database: Database
    ) -> dict[str, Floats]:
        scheme = self.encoding.scheme
        names = list(dict.fromkeys(column for f in features for column in f.key.columns))
        wanted = {n: Wanted.of(n, rows.column(n, "a key"), self.labels.kinds[n]) for n in names}
        if isinstance(scheme, Expanding):
            encoder, positions, is_final = self._by_time(rows, scheme, database)
        else:
            encoder, positions, is_final = self._by_row_id(rows, scheme, database)

        def readers(key: Key) -> tuple[Ints, Ints]:
            return encoder.labels.coded(key.columns)[0].find(wanted), positions

        if self.final is None or not is_final.any():
            return encoder.encode(features, readers)
        final = self._final_values(self.final, features, wanted)
        if is_final.all():
            return final
        values = encoder.encode(features, readers)
        return {name: np.where(is_final, final[name], values[name]) for name in values}

    def _by_time(
        self, rows: Rows, scheme: Expanding, database: Database
    ) -> tuple[Encoder, Ints, Mask]:
        times = np.maximum(rows.times() - nanoseconds(scheme.lag), FIRST_INSTANT)
        cutoffs = times - times % scheme.step
        is_final = np.zeros(len(cutoffs), bool)
        if self.final:
            is_final = cutoffs >= self.final.cutoff if self.frozen else cutoffs == self.final.cutoff
        encoder = Encoder(self.labels, self.labels.times, Timeline(scheme.step), database)
        return encoder, cutoffs, is_final

    def _by_row_id(
        self, rows: Rows, scheme: Fitted, database: Database
    ) -> tuple[Encoder, Ints, Mask]:
        labels = self.labels.before(self.final.cutoff) if self.final else self.labels
        ids = Wanted.of(
            scheme.row_id, rows.column(scheme.row_id, "row_id"), labels.kinds[scheme.row_id]
        )
        members = ids.among(decoded(labels.table[scheme.row_id]))
        fold = folds(labels, scheme, database)
        encoder = Encoder(labels, fold, OtherFolds(), database)
        return encoder, np.append(fold, ABSENT)[members], members == ABSENT

    @staticmethod
    def _final_values(
        final: Final, features: Sequence[Feature], wanted: Mapping[str, Wanted]
    ) -> dict[str, Floats]:
        def look_up(key: Key) -> dict[str, Floats]:
            return final.table(key).look_up(wanted, [f.name for f in features if f.key == key])

        found = in_parallel(look_up, dict.fromkeys(feature.key for feature in features))
        return {name: column for values in found for name, column in values.items()}
