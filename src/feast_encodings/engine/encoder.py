"""The one path from labels to values, for every scheme and for the online table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.encoding import Feature
from feast_encodings.definitions.evidence import Measure, Scope
from feast_encodings.definitions.keys import Key
from feast_encodings.engine import lookup
from feast_encodings.engine.arrays import Floats, Ints, contiguous, to_numpy
from feast_encodings.engine.database import Database, in_parallel
from feast_encodings.engine.formulas import Formulas
from feast_encodings.engine.labels import LABEL, Labels
from feast_encodings.engine.matching import ABSENT
from feast_encodings.engine.state import state_query
from feast_encodings.engine.visibility import AtCutoff, OtherFolds, Timeline, Visibility

Seen = dict[Measure | None, pa.Array]


@dataclass(frozen=True)
class Encoder:
    """`positions` holds each label's time or fold; a reader's position is its cutoff or fold."""

    labels: Labels
    positions: Ints
    visibility: Visibility
    database: Database

    def encode(
        self, features: Sequence[Feature], readers: Callable[[Key], tuple[Ints, Ints]]
    ) -> dict[str, Floats]:
        """`readers` gives the codes and the positions of the rows to encode for a key."""
        keys = {
            feature.key: Formulas([f for f in features if f.key == feature.key])
            for feature in features
        }
        overall: dict[Scope, list[Measure]] = {}
        for formulas in keys.values():
            for scope, measures in formulas.needs.items():
                if scope.overall:
                    overall[scope] = list(dict.fromkeys([*overall.get(scope, []), *measures]))
        shared = dict(
            zip(overall, in_parallel(lambda s: self._state(s, overall[s]), overall), strict=True)
        )

        def encode_key(key: Key) -> dict[str, Floats]:
            formulas, (codes, positions) = keys[key], readers(key)
            seen = {"cutoff": pa.array(positions)}
            for scope, measures in formulas.needs.items():
                if scope.overall:
                    state, measures = shared[scope], overall[scope]
                    rows = self._rows(state, scope, np.zeros(len(codes), np.int32), positions)
                else:
                    state = self._state(scope, measures, self.labels.coded(key.columns)[1])
                    rows = self._rows(state, scope, codes, positions)
                taken = pa.array(rows, mask=rows == ABSENT)
                for measure in formulas.needs[scope]:
                    column = contiguous(state[f"m{measures.index(measure)}"])
                    seen[formulas.column(scope, measure)] = column.take(taken)
                if scope.horizon.half_life:
                    seen[formulas.column(scope, None)] = contiguous(state["era"]).take(taken)
            values = self.database.query(formulas.query, seen=pa.table(seen))
            return dict(zip(formulas.names, map(to_numpy, values.columns), strict=True))

        # The key with the most categories takes longest, so it starts first.
        by_size = sorted(keys, key=lambda key: -len(self.labels.coded(key.columns)[0]))
        return {n: v for values in in_parallel(encode_key, by_size) for n, v in values.items()}

    def _state(self, scope: Scope, measures: list[Measure], codes: Ints | None = None) -> pa.Table:
        position = "fold" if isinstance(self.visibility, OtherFolds) else "time"
        columns: Mapping[str, object] = {
            position: self.positions,
            "label": self.labels.table[LABEL],
            **({} if codes is None else {"code": codes}),
        }
        query = state_query(scope, measures, self.visibility, self.database.dialect)
        return self.database.query(query, labels=pa.table(columns))

    def _rows(self, state: pa.Table, scope: Scope, codes: Ints, positions: Ints) -> Ints:
        match self.visibility:
            case Timeline():
                slots = positions // self.visibility.slot_width(scope.horizon)
                return lookup.latest(state, codes, slots)
            case OtherFolds():
                return lookup.outside_fold(state, codes, positions)
            case AtCutoff():
                return lookup.latest(state, codes, np.zeros(len(codes), np.int64))
