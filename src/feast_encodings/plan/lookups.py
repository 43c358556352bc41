"""What a batch of a large request asks of the parts, and how a part answers.

An ask is a category's token as `code`, and a `tick`. Its answer comes back with its `row`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import contiguous, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.formulas import Formulas, Needs, Seen, needs_by_key
from feast_encodings.kernel.state import State, prepared, states_for
from feast_encodings.kernel.visibility import Timeline, Visibility
from feast_encodings.keys.matching import Wanted
from feast_encodings.keys.tokens import token_array
from feast_encodings.labels.labels import Labels
from feast_encodings.plan.parts import recoded, replaced, tokens_for
from feast_encodings.plan.passes import Pass


@dataclass(frozen=True)
class StateLookup:
    """Of the state that some scopes give in one pass. The key () is all labels together."""

    key: Columns
    each: Pass
    needs: Needs
    target: Target
    database: Database

    @classmethod
    def all_of(
        cls, formulas: Mapping[Columns, Formulas], each: Pass, target: Target, database: Database
    ) -> Iterator["StateLookup"]:
        for key, needs in needs_by_key(formulas):
            groups: dict[bool, dict[Scope, Sequence[Measure]]] = {}
            for scope, measures in needs.items():
                alone = cls(key, each, {scope: measures}, target, database)
                groups.setdefault(alone.splits_by_slot, {})[scope] = measures
            yield from (cls(key, each, group, target, database) for group in groups.values())

    @property
    def is_across_categories(self) -> bool:
        """Then all of the key's cells meet in one part."""
        return next(iter(self.needs)).level is Level.ACROSS

    @property
    def splits_by_slot(self) -> bool:
        states = self._states(self.each.visibility(2))
        return not self.is_across_categories and all(state.splits_by_slot for state in states)

    def cells(self, labels: Labels) -> list[pa.Table]:
        """One table for each state, with tokens for codes and the labels' own positions."""
        visibility, positions, distinct = self.each.numbered(
            self.each.positions(labels, self.database)
        )
        states = self._states(visibility)
        rows = prepared(labels.at(positions), states, self.target, self.database).append_column(
            "code", [labels.coded(self.key)[1]]
        )
        cells = (state.cells(rows.select(["code", *state.inputs])) for state in states)
        return [
            _to_travel(each, tokens_for(labels, self.key), distinct, visibility) for each in cells
        ]

    def collapsed(self, cells: Sequence[pa.Table]) -> list[pa.Table]:
        """What stands for a hot category's part in its other parts."""
        tokens, distinct, visibility, cells = self._arrived(cells)
        found = (s.collapsed(each) for s, each in zip(self._states(visibility), cells, strict=True))
        return [_to_travel(each, tokens, distinct, visibility) for each in found]

    def answer(self, cells: Sequence[pa.Table], asks: pa.Table) -> Seen:
        _, _, visibility, (*cells, asks) = self._arrived([*cells, asks])
        asked = Asks(to_numpy(asks["code"]), to_numpy(asks["tick"]), visibility.step)
        seen: Seen = {}
        for state, own in zip(self._states(visibility), cells, strict=True):
            finder = state.finder(state.merged(own))
            seen |= finder.seen(asked.together if self.is_across_categories else asked)
        return seen

    def _states(self, visibility: Visibility) -> list[State]:
        return states_for(self.needs, visibility, self.target, self.database)

    def _arrived(
        self, tables: Sequence[pa.Table]
    ) -> tuple[pa.Array, pa.Array | None, Visibility, list[pa.Table]]:
        """The tokens and positions in some tables, and the tables with integers in their place."""
        tokens, tables = recoded(tables)
        positions = pa.concat_arrays([contiguous(table[axis_of(table)]) for table in tables])
        visibility, numbers, distinct = self.each.numbered(positions)
        if distinct is not None:
            each = np.split(numbers.astype(np.int64), np.cumsum(list(map(len, tables)))[:-1])
            tables = [
                replaced(table, axis_of(table), own + _offset(table, visibility))
                for table, own in zip(tables, each, strict=True)
            ]
        return tokens, distinct, visibility, tables


@dataclass(frozen=True)
class TableLookup:
    """Of columns in a table with a row for each category: final values, or ordinal numbers."""

    key: Columns
    files: Sequence[Callable[[], pa.Table]]
    fallbacks: Mapping[str, float]

    def cells(self, file: Callable[[], pa.Table]) -> pa.Table:
        table = file()
        tokens = token_array(table.select(self.key))
        return table.select(list(self.fallbacks)).append_column(_CATEGORY, tokens)

    def answer(self, cells: Sequence[pa.Table], asks: pa.Table) -> Seen:
        if not cells:
            return {name: pa.repeat(value, len(asks)) for name, value in self.fallbacks.items()}
        table = pa.concat_tables(cells)
        rows = Wanted(contiguous(asks["code"])).among(contiguous(table[_CATEGORY]))
        return {
            name: pa.array(np.append(to_numpy(table[name]), value)[rows])
            for name, value in self.fallbacks.items()
        }


_CATEGORY = ":category"


def axis_of(table: pa.Table) -> str:
    """Asks have a tick, cells a slot, and labels that cannot be merged into cells a position."""
    return next(name for name in ("tick", "slot", "position") if name in table.column_names)


def _offset(table: pa.Table, visibility: Visibility) -> int:
    """On a timeline, a label's slot is the one after its position."""
    return int(isinstance(visibility, Timeline) and axis_of(table) == "slot")


def _to_travel(
    cells: pa.Table, tokens: pa.Array, distinct: pa.Array | None, visibility: Visibility
) -> pa.Table:
    cells, axis = replaced(cells, "code", tokens.take(cells["code"])), axis_of(cells)
    numbers = to_numpy(cells[axis]).astype(np.int64)
    if distinct is None:
        return replaced(cells, axis, numbers)
    return replaced(cells, axis, distinct.take(numbers - _offset(cells, visibility)))
