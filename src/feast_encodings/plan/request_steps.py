"""The steps of a large request, each the work for one batch or one part."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import (
    Floats,
    Ints,
    Mask,
    coded,
    contiguous,
    in_order,
    to_numpy,
)
from feast_encodings.common.database import Database
from feast_encodings.definitions.features import terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.execute.executor import Address, Inbox, Message, Task
from feast_encodings.kernel.formulas import Formulas, Seen, formulas_of
from feast_encodings.keys.categories import Categories
from feast_encodings.keys.hashing import Hashes, identities
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import TOKEN, token_array, wanted_tokens
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.plan.lookups import StateLookup, TableLookup, axis_of
from feast_encodings.plan.membership import (
    numbered,
)
from feast_encodings.plan.parts import NUMBER, Split, counted, sent, tokens_for
from feast_encodings.plan.passes import Pass
from feast_encodings.plan.request import Request, Terms, Values
from feast_encodings.plan.rows import Rows

#: Of each batch, this many labels show which categories are hot.
_SURVEYED = 500


@dataclass(frozen=True)
class Layout:
    """What is decided once the labels and rows have been counted."""

    plain: Split = field(default_factory=lambda: Split(1))
    #: One for each StateLookup.
    splits: Sequence[Split] = ()
    tables: Sequence[TableLookup] = ()
    #: The columns that the roll call compares, and in how many rows of each batch.
    compared: Sequence[Columns] = ()
    sampled: int = 0


@dataclass(frozen=True)
class Steps:
    """The work of each step, which can run on any machine, and the boxes between them."""

    request: Request
    database: Database
    layout: Layout
    labels: int
    batches: int
    counts: int
    ids: int
    parts: int
    hot: int
    tables: int
    answers: int
    reports: int

    @cached_property
    def formulas(self) -> dict[Columns, Formulas]:
        return formulas_of(terms_of(self.request.computed), self.request.encoding.target)

    @cached_property
    def lookups(self) -> list[StateLookup]:
        target, passes = self.request.encoding.target, self.request.passes
        return [
            x for p in passes for x in StateLookup.all_of(self.formulas, p, target, self.database)
        ]

    def ask(self, address: Address, rows: Rows) -> Iterator[Message]:
        """A batch of rows as tokens, under the `str` of each key."""
        request, wanted = self.request, self.request.wanted(rows)
        keys = [*terms_of(request.features), *(f.key.grouping for f in request.spelled)]
        keys += [(request.fitted.row_id,)] if request.fitted else []
        columns = {str(key): wanted_tokens([wanted[column] for column in key]) for key in keys}
        if not request.fitted:
            columns["tick"], columns["is_final"] = request.ticks(rows)
        yield Message(self.batches, address, "rows", table := pa.table(columns))
        yield counted(self.counts, "rows", len(table))

    def survey(self, address: Address, labels: Labels) -> Iterator[Message]:
        request, cutoff = self.request, self.request.cutoff
        labels = labels.before(cutoff) if request.fitted and cutoff is not None else labels
        yield Message(self.labels, address, "", labels.table)
        yield counted(self.counts, "labels", len(labels))
        stride = len(labels) // _SURVEYED + 1
        some = labels.take(np.arange(0, len(labels), stride))
        for key, each in dict.fromkeys((lookup.key, lookup.each) for lookup in self.lookups):
            positions, step = each.positions(some, self.database), each.visibility(2).step
            sample = {
                "code": tokens_for(some, key).take(some.coded(key)[1]),
                "slot": positions if request.fitted else some.times // step,
                "stands_for": np.full(len(some), stride),
            }
            yield Message(self.counts, (), f"{key} {each.number}", pa.table(sample))

    def labels_in(self, inbox: Inbox) -> Labels:
        return Labels(inbox.table(""), self.request.kinds, self.request.encoding.target)

    def send_ids(self, inbox: Inbox) -> Iterator[Message]:
        labels, ids = self.labels_in(inbox), self.labels_in(inbox).table.select(self._row_id)
        columns = {"code": token_array(ids), "identity": identities(ids[0], self.database)}
        columns |= {
            f"tick {p.number}": p.positions(labels, self.database) for p in self.request.passes
        }
        return self._to_part(self.ids, (), "members", pa.table(columns))

    def ask_ids(self, inbox: Inbox) -> Iterator[Message]:
        ids = inbox.table("rows")[str(self._row_id)]
        return self._to_part(
            self.ids, (), "asks", pa.table({"code": ids, "row": pa.arange(0, len(ids))})
        )

    def match_ids(self, inbox: Inbox) -> Iterator[Message]:
        if not inbox.tables("members") or not inbox.tables("asks"):
            return
        members = inbox.table("members")
        found = Wanted(contiguous(inbox.table("asks")["code"])).among(contiguous(members["code"]))
        answers = members.drop_columns("code").take(pa.array(found, mask=found == ABSENT))
        for box, address, tag, table in _replies(inbox, answers, self.batches, "members"):
            yield Message(box, address, tag, table.filter(table["identity"].is_valid()))

    def send_asks(self, inbox: Inbox) -> Iterator[Message]:
        rows, address, layout = inbox.table("rows"), inbox.address, self.layout
        if self.request.fitted:
            members = _by_row(inbox.tables("members"))
            is_final, identity = np.ones(len(rows), bool), np.zeros(len(rows), np.uint64)
            if len(members):
                is_final[own := to_numpy(members["row"])] = False
                identity[own] = to_numpy(members["identity"])
            rows = rows.append_column("is_final", [is_final]).append_column("identity", [identity])
        is_final = to_numpy(rows["is_final"])
        others = rows.filter(~is_final) if is_final.any() else rows
        for number, (lookup, split) in enumerate(zip(self.lookups, layout.splits, strict=True)):
            if len(others):
                ticks = (
                    members[f"tick {lookup.each.number}"] if self.request.fitted else others["tick"]
                )
                is_own = lookup.key and not lookup.is_across_categories
                tokens = (
                    others[str(lookup.key)]
                    if is_own
                    else pa.repeat(pa.scalar(b"", TOKEN), len(others))
                )
                asks = yield from self._distinct(
                    address, f"state {number}", pa.table({"code": tokens, "tick": ticks})
                )
                yield from self._to_split(split, number, "asks", asks)
        for number, table in enumerate(layout.tables):
            tokens = (rows if self._is_for_all(table) else rows.filter(is_final))[str(table.key)]
            asks = yield from self._distinct(address, f"table {number}", pa.table({"code": tokens}))
            yield from self._to_part(self.tables, (number,), "asks", asks)
        kept = [str(f.key.grouping) for f in self.request.spelled] + ["is_final", "identity"]
        yield Message(
            self.answers, address, "rows", rows.select([c for c in rows.column_names if c in kept])
        )
        yield counted(self.reports, "finals", int(is_final.sum()))
        for tag, some in (("in", ~is_final), ("out", is_final)) if layout.compared else ():
            sample = np.flatnonzero(some)[:: some.sum() // layout.sampled + 1]
            tokens = [rows[str(key)].take(sample) for key in layout.compared]
            yield Message(self.reports, (), tag, numbered(tokens))

    def send_cells(self, inbox: Inbox) -> Iterator[Message]:
        labels = self.labels_in(inbox)
        for number, (lookup, split) in enumerate(
            zip(self.lookups, self.layout.splits, strict=True)
        ):
            for state, cells in enumerate(lookup.cells(labels)):
                yield from self._to_split(split, number, f"cells {state}", cells)

    def table_tasks(self, any_final: bool) -> list[Task]:
        def send(
            number: int, table: TableLookup, file: Callable[[], pa.Table]
        ) -> Iterator[Message]:
            cells = table.cells(file)
            return sent(tables, (number,), "cells", cells, plain.parts(cells.columns[-1]))

        tables, plain = self.tables, self.layout.plain
        needed = [
            (n, t) for n, t in enumerate(self.layout.tables) if any_final or self._is_for_all(t)
        ]
        return [partial(send, n, table, file) for n, table in needed for file in table.files]

    def collapse(self, inbox: Inbox) -> tuple[Address, list[pa.Table]]:
        return inbox.address, self.lookups[inbox.address[0]].collapsed(self._cells(inbox, []))

    def answer_part(self, hot: Mapping[Address, list[pa.Table]], inbox: Inbox) -> Iterator[Message]:
        if inbox.tables("asks"):
            number = inbox.address[0]
            outside = [each for at, each in hot.items() if at[0] == number and at != inbox.address]
            seen = self.lookups[number].answer(self._cells(inbox, outside), inbox.table("asks"))
            yield from _replies(inbox, pa.table(seen), self.answers, f"state {number}")

    def answer_table(self, inbox: Inbox) -> Iterator[Message]:
        if inbox.tables("asks"):
            number = inbox.address[0]
            seen = self.layout.tables[number].answer(inbox.tables("cells"), inbox.table("asks"))
            yield from _replies(inbox, pa.table(seen), self.answers, f"table {number}")

    def finish(self, box: int, tag: str, inbox: Inbox) -> Iterator[Message]:
        answers = _Replies(self, inbox, to_numpy(inbox.table("rows")["is_final"]))
        values = self.request.values(answers, answers.is_final)
        table = pa.table({feature.name: values[feature.name] for feature in self.request.features})
        yield Message(box, inbox.address, tag, table)

    @property
    def _row_id(self) -> Columns:
        assert self.request.fitted
        return (self.request.fitted.row_id,)

    @cached_property
    def _no_cells(self) -> list[list[pa.Table]]:
        nothing = resolved(Labels.empty(self.request.kinds, self.request.encoding.target))
        return [lookup.cells(nothing) for lookup in self.lookups]

    def _is_for_all(self, table: TableLookup) -> bool:
        """Otherwise only rows that get final values need it."""
        return NUMBER in table.fallbacks or table.key in terms_of(self.request.looked_up)

    def _cells(self, inbox: Inbox, outside: Sequence[list[pa.Table]]) -> list[pa.Table]:
        return [
            pa.concat_tables(
                [none, *inbox.tables(f"cells {n}"), *(each[n] for each in outside)],
                promote_options="permissive",
            )
            for n, none in enumerate(self._no_cells[inbox.address[0]])
        ]

    def _distinct(
        self, address: Address, name: str, asks: pa.Table
    ) -> Generator[Message, None, pa.Table]:
        """Each ask once, if many repeat. The batch is then told which ask is each row's."""
        sample = asks.take(np.arange(0, len(asks), 16))
        if len(Categories.of(sample)[0]) < len(sample) * 0.85:
            distinct, rows = Categories.of(asks)
            yield Message(self.answers, address, f"rows of {name}", pa.table({"ask": rows}))
            asks = distinct.table.cast(asks.schema)
        return asks.append_column("row", pa.arange(0, len(asks)).cast(pa.int32()))

    def _to_part(self, box: int, prefix: Address, tag: str, table: pa.Table) -> Iterator[Message]:
        return sent(box, prefix, tag, table, self.layout.plain.parts(table["code"]))

    def _to_split(self, split: Split, number: int, tag: str, table: pa.Table) -> Iterator[Message]:
        parts = split.parts(table["code"], table[axis_of(table)])
        for message in sent(self.parts, (number,), tag, table, parts):
            yield message._replace(box=self.hot) if message.address[1] >= split.count else message


@dataclass(frozen=True)
class _Replies:
    """Answers from what the parts sent back to one batch."""

    steps: Steps
    inbox: Inbox
    is_final: Mask

    def computed(self, terms: Terms, each: Pass) -> Values:
        steps, rows = self.steps, np.flatnonzero(~self.is_final)
        values: Values = {}
        if not len(rows):
            return {term.name: np.zeros(0) for own in terms.values() for term in own}
        lookups = [(n, lookup) for n, lookup in enumerate(steps.lookups) if lookup.each == each]
        answers = [(lookup.key, self._seen(f"state {n}")) for n, lookup in lookups]
        for key, formulas in steps.formulas.items():
            seen = {n: c for own, found in answers if own in (key, ()) for n, c in found.items()}
            values |= formulas.finish(seen, steps.database)
        return {name: self._spread(column, rows) for name, column in values.items()}

    def final(self, terms: Terms, rows: Ints | None) -> Values:
        values: Values = {}
        for key, each in terms.items():
            found = self._table(key, each[0].name)
            values |= {t.name: found[t.name] if rows is None else found[t.name][rows] for t in each}
        return values

    def ordinals(self, key: Columns) -> Ints:
        return self._table(key, NUMBER)[NUMBER].astype(np.int64)

    def spelled(self, key: Columns) -> tuple[Sequence[bytes], Ints]:
        tokens, rows = coded(self.inbox.table("rows")[str(key)])
        return tokens.to_pylist(), rows

    def identities(self) -> Hashes:
        return to_numpy(self.inbox.table("rows")["identity"])

    def _table(self, key: Columns, column: str) -> Values:
        tables = enumerate(self.steps.layout.tables)
        number, table = next((n, t) for n, t in tables if t.key == key and column in t.fallbacks)
        found, rows = self._seen(f"table {number}"), np.flatnonzero(self.is_final)
        return {
            name: self._spread(to_numpy(found[name]) if found else np.zeros(0), rows)
            for name in table.fallbacks
        }

    def _seen(self, name: str) -> Seen:
        found = _by_row(self.inbox.tables(name), self.inbox.tables(f"rows of {name}"))
        return {
            column: contiguous(found[column]) for column in found.column_names if column != "row"
        }

    def _spread(self, values: Floats, rows: Ints) -> Floats:
        """Values for some rows, or for all, as a column for all."""
        column = np.zeros(len(self.is_final))
        column[rows if len(values) < len(column) else slice(None)] = values
        return column


def _replies(inbox: Inbox, answers: pa.Table, box: int, tag: str) -> Iterator[Message]:
    """Each sender's share of the answers to all the asks in an inbox."""
    start = 0
    for sender, _, asks in (each for each in inbox.mail if each[1] == "asks"):
        yield Message(
            box, sender, tag, answers.slice(start, len(asks)).append_column("row", asks["row"])
        )
        start += len(asks)


def _by_row(replies: Sequence[pa.Table], asks: Sequence[pa.Table] = ()) -> pa.Table:
    """Replies in the order of their rows. With `asks`, one for each row that shares an ask."""
    if not replies:
        return pa.table({})
    table = pa.concat_tables(replies).combine_chunks()
    order = in_order(to_numpy(table["row"]))[1]
    return table.take(order[to_numpy(asks[0]["ask"])] if asks else order)
