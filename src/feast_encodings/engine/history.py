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
from feast_encodings.engine.database import Database
from feast_encodings.engine.encoder import Encoder
from feast_encodings.engine.final import ValueTable
from feast_encodings.engine.folds import folds
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.matching import ABSENT, Wanted
from feast_encodings.engine.parallel import in_parallel, together
from feast_encodings.engine.readers import Readers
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
    kinds: Mapping[str, Kind]
    load_labels: Callable[[], Labels]
    final: Final | None = None
    frozen: bool = False

    def encode(
        self, rows: Rows, features: Sequence[Feature], database: Database
    ) -> dict[str, Floats]:
        scheme = self.encoding.scheme
        names = list(dict.fromkeys(column for f in features for column in f.key.columns))

        def convert(name: str) -> Wanted:
            return Wanted.of(name, rows.column(name, "a key"), self.kinds[name])

        def place() -> tuple[Encoder, Ints, Mask]:
            if isinstance(scheme, Expanding):
                return self._by_time(rows, scheme, database)
            return self._by_row_id(rows, scheme, database)

        placed, converted = together(place, lambda: in_parallel(convert, names))
        encoder, ticks, is_final = placed
        wanted = dict(zip(names, converted, strict=True))

        def readers(key: Key) -> Readers:
            codes = encoder.labels.coded(key.columns)[0].find(wanted)
            return Readers(codes, ticks, encoder.visibility.step)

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
        ticks = np.maximum(rows.times() - nanoseconds(scheme.lag), FIRST_INSTANT) // scheme.step
        is_final = np.zeros(len(ticks), bool)
        if self.final:
            last = self.final.cutoff // scheme.step
            is_final = ticks >= last if self.frozen else ticks == last
        labels = self.load_labels()
        encoder = Encoder(labels, labels.times, Timeline(scheme.step), database)
        return encoder, ticks, is_final

    def _by_row_id(
        self, rows: Rows, scheme: Fitted, database: Database
    ) -> tuple[Encoder, Ints, Mask]:
        labels = self.load_labels()
        labels = labels.before(self.final.cutoff) if self.final else labels
        ids = Wanted.of(
            scheme.row_id, rows.column(scheme.row_id, "row_id"), labels.kinds[scheme.row_id]
        )
        members = ids.among(decoded(labels.table[scheme.row_id]))
        fold = folds(labels, scheme, database)
        encoder = Encoder(labels, fold, OtherFolds(int(fold.max(initial=0)) + 1), database)
        return encoder, np.append(fold, fold.dtype.type(0))[members], members == ABSENT

    @staticmethod
    def _final_values(
        final: Final, features: Sequence[Feature], wanted: Mapping[str, Wanted]
    ) -> dict[str, Floats]:
        def look_up(key: Key) -> dict[str, Floats]:
            return final.table(key).look_up(wanted, [f.name for f in features if f.key == key])

        found = in_parallel(look_up, dict.fromkeys(feature.key for feature in features))
        return {name: column for values in found for name, column in values.items()}
