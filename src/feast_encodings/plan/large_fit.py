"""Final values from labels that do not fit in memory, or from new ones and an earlier version's.

Labels become one cell for each category and scope. Those cells are a *summary*: stored with the
version, they stand for its labels in the next build.
"""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Generic, NamedTuple

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, contiguous, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.log import logged
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Fitted
from feast_encodings.execute.executor import Address, Executor, Inbox, Message, Result
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.formulas import Formulas, Seen, formulas_of
from feast_encodings.kernel.memories import Memories
from feast_encodings.kernel.state import state_of
from feast_encodings.kernel.visibility import AtCutoff
from feast_encodings.kernel.windows import Windows
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import TOKEN, category_hashes, token_array, values_of
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.intake import duplicate_ids
from feast_encodings.labels.labels import Labels
from feast_encodings.plan.anchors import Anchor, Unfinished, changes_from, keeps_state, state_table
from feast_encodings.plan.batches import each_batch
from feast_encodings.plan.final import ValueTable, final_terms
from feast_encodings.plan.parts import (
    NUMBER,
    Split,
    counted,
    gathered,
    large_vocabularies,
    recoded,
    replaced,
    sent,
    tokens_for,
    total,
)
from feast_encodings.plan.summaries import measures_by_subject
from feast_encodings.plan.vocabulary import with_numbers

CATEGORIES_IN_FILE = 1_000_000
#: In an address, in place of a group of new labels.
_EARLIER = -1

Read = Callable[[], pa.Table]


class Summary(NamedTuple):
    """The key () is all labels together."""

    key: Columns
    state: Windows | Memories


@dataclass(frozen=True)
class Stored(Generic[Result]):
    """File n of a key's values holds the categories whose hash is n, modulo their number."""

    values: dict[Columns, list[Result]]
    fallbacks: dict[Columns, Mapping[str, float]]
    information: dict[str, float]
    summaries: dict[str, list[Result]]
    vocabularies: dict[Columns, pa.Table]
    #: For each group of new labels, how many counted at the cutoff.
    used: Sequence[int] = ()
    #: If there are any, `values` has state. With an anchor, it has only the changes from that.
    states: dict[Columns, Unfinished] = field(default_factory=dict)
    anchor: Anchor | None = None

    def add(self, part: "_Finished[Result]") -> None:
        self.values.setdefault(part.key, []).append(part.file)
        self.fallbacks[part.key] = part.fallbacks
        for name, value in part.sums.items():
            self.information[name] = self.information.get(name, 0) + value
        if part.state:
            earlier = self.states[part.key].categories if part.key in self.states else 0
            self.states[part.key] = replace(part.state, categories=earlier + part.state.categories)


@dataclass(frozen=True)
class _Finished(Generic[Result]):
    """One part of a key's categories."""

    key: Columns
    file: Result
    fallbacks: Mapping[str, float]
    sums: Mapping[str, float]
    state: Unfinished | None


@dataclass(frozen=True)
class LargeFit:
    encoding: Encoding
    kinds: Mapping[str, Kind]
    cutoff: int
    vocabularies: Mapping[Columns, pa.Table]
    executor: Executor
    database: Database

    @cached_property
    def steps(self) -> "_Steps":
        return _Steps(self.encoding, self.kinds, self.cutoff, self.database)

    @property
    def subjects(self) -> dict[str, Summary]:
        """By the name of their summary."""
        return self.steps.subjects

    def check_ids(self, scheme: Fitted, feeds: Sequence[Feed], rows: int) -> None:
        box, split = self.executor.box(), Split(rows // self.executor.rows_in_part + 1)

        def send(feed: Feed) -> Iterator[Message]:
            for labels in feed():
                ids = pa.table({"code": token_array(labels.table.select([scheme.row_id]))})
                yield from sent(box, (), "", ids, split.parts(ids["code"]))

        def repeated(inbox: Inbox) -> list[bytes]:
            counts = inbox.table("")["code"].value_counts()
            found: list[bytes] = counts.field(0).filter(to_numpy(counts.field(1)) > 1).to_pylist()
            return found

        self.executor.start([partial(send, feed) for feed in feeds], [box])
        if ids := [token for each in self.executor.results(box, repeated) for token in each]:
            kinds = {scheme.row_id: self.kinds[scheme.row_id]}
            example = values_of(pa.chunked_array([[min(ids)]], TOKEN), kinds)[0][0].as_py()
            raise duplicate_ids(scheme, len(ids), example)
        self.executor.drop(box)

    def run(
        self,
        new: Sequence[tuple[Sequence[Feed], Sequence[str]]],
        earlier: Mapping[str, Sequence[Read]],
        everything: Callable[[], Sequence[Feed]],
        store: Callable[[pa.Table], Result],
        anchor: Anchor | None = None,
    ) -> Stored[Result]:
        """`new` has groups of feeds, each with the summaries that lack its labels. `everything`
        gives all the labels, which ordinal codes need. An `anchor`'s own files come first in
        `earlier`, and with one no summary is stored."""
        executor, steps = self.executor, self.steps
        cells, sizes, parts, merged, shared, files, tally = (executor.box() for _ in range(7))
        with logged("Grouped labels into cells") as step:
            for group, (feeds, names) in enumerate(new):
                work = partial(steps.post_labels, cells, sizes, group, names)
                if self.encoding.target.event_id:
                    feeds = [partial(_before, feed, self.cutoff) for feed in feeds]
                each_batch(feeds, self.kinds, self.encoding.target, executor, work, [cells, sizes])
            tasks = [
                partial(_post_read, cells, sizes, (_EARLIER, number, part), name, read)
                for number, (name, reads) in enumerate(earlier.items())
                for part, read in enumerate(reads)
            ]
            executor.start(tasks, [cells, sizes])
            found = gathered(executor, sizes)
            totals = {name: total(found, name) for name in steps.subjects}
            step.rows = sum(totals.values())
        # A category is counted once for each batch that has it, so there may be fewer.
        counts = {
            key: totals[steps.listing[key]] // CATEGORIES_IN_FILE + 1 for key in steps.formulas
        }
        if anchor and all(counts[key] <= 2 * len(each) + 1 for key, each in anchor.files.items()):
            counts = {key: len(each) for key, each in anchor.files.items()}
        else:  # its parts would no longer fit in memory
            anchor = None
        with logged("Merged cells and stored final values", step.rows):
            executor.step(cells, partial(steps.to_parts, parts, counts, bool(anchor)), [parts])
            executor.start([partial(steps.every_part, parts, counts)], [parts])
            executor.drop(cells)
            boxes = merged, shared, files, tally
            executor.step(parts, partial(steps.merge, *boxes, None if anchor else store), boxes)
            executor.drop(parts)
            seen = dict(executor.results(shared, steps.shared_state))
            vocabularies = large_vocabularies(
                self.encoding.features,
                self.kinds,
                self.encoding.target,
                self.vocabularies,
                everything,
                executor,
            )
            is_state = keeps_state(self.encoding, total(gathered(executor, tally), "categories"))
            finish = partial(steps.finish, seen, vocabularies, store, is_state, anchor)
            finished = list(executor.results(merged, finish))
        used = [total(found, f"labels {group}") for group in range(len(new))]
        stored: Stored[Result] = Stored({}, {}, {}, {}, dict(self.vocabularies), used, {}, anchor)
        stored.vocabularies.update({key: table for key, (table, _) in vocabularies.items()})
        for part in finished:
            stored.add(part)
        for inbox in executor.results(files, lambda inbox: inbox):
            for _, name, table in inbox.mail:
                stored.summaries.setdefault(name, []).append(pickle.loads(table[0][0].as_py()))
        return stored


@dataclass(frozen=True)
class _Steps:
    """The work of each step, which can run on any machine. An address is a key's number, or -1
    for all labels together, and a part."""

    encoding: Encoding
    kinds: Mapping[str, Kind]
    cutoff: int
    database: Database

    @cached_property
    def formulas(self) -> dict[Columns, Formulas]:
        return formulas_of(final_terms(self.encoding)[0], self.encoding.target)

    @cached_property
    def subjects(self) -> dict[str, Summary]:
        visibility, target = AtCutoff(self.cutoff, self.encoding.scheme.step), self.encoding.target
        found = (
            Summary(key, state_of(scope, measures, visibility, target, self.database))
            for (key, scope), measures in measures_by_subject(self.formulas, target).items()
        )
        return {f"{','.join(each.key)}:{each.state.signature}": each for each in found}

    @cached_property
    def listing(self) -> dict[Columns, str]:
        """The summary that has every category of a key, as a version counts each one's labels."""
        return {key: name for name, (key, state) in self.subjects.items() if state.scope == Scope()}

    def cells(self, labels: Labels, name: str) -> pa.Table:
        key, state = self.subjects[name]
        cells = state.cells(labels.at(labels.times).append_column("code", [labels.coded(key)[1]]))
        return replaced(cells, "code", tokens_for(labels, key).take(cells["code"]))

    def post_labels(
        self, box: int, sizes: int, group: int, names: Sequence[str], at: Address, labels: Labels
    ) -> Iterator[Message]:
        labels = labels.before(self.cutoff) if labels.is_resolved else labels
        yield counted(sizes, f"labels {group}", len(labels))
        for n, name in enumerate(names):
            yield from _post_read(
                box, sizes, (group, *at, n), name, partial(self.cells, labels, name)
            )

    def to_parts(
        self, box: int, counts: Mapping[Columns, int], is_anchored: bool, inbox: Inbox
    ) -> Iterator[Message]:
        for _, name, cells in inbox.mail:
            key, parts = self.subjects[name].key, np.zeros(len(cells), np.int64)
            group, count, part = inbox.address[0], counts.get(key, 1), inbox.address[-1]
            if is_anchored and group == _EARLIER and part < count:
                parts += part  # an anchor's summary is cut as these parts are
            elif count > 1:
                parts += category_hashes(cells["code"]) % count
            yield from sent(box, (self._number(key),), name, cells, parts)

    def every_part(self, box: int, counts: Mapping[Columns, int]) -> Iterator[Message]:
        """No cells, so that even a part without categories has every table."""
        nothing = Labels.empty(self.kinds, self.encoding.target)
        for name, (key, _) in self.subjects.items():
            cells = self.cells(nothing, name)
            for part in range(counts.get(key, 1)):
                yield Message(box, (self._number(key), part), name, cells)

    def merge(
        self,
        merged: int,
        shared: int,
        files: int,
        tally: int,
        store: Callable[[pa.Table], object] | None,
        inbox: Inbox,
    ) -> Iterator[Message]:
        names = [
            n for n, each in self.subjects.items() if self._number(each.key) == inbox.address[0]
        ]
        tables = [
            pa.concat_tables(inbox.tables(name), promote_options="permissive") for name in names
        ]
        tokens, tables = recoded(tables)
        for number, (name, cells) in enumerate(zip(names, tables, strict=True)):
            state = self.subjects[name].state
            cells = state.merged(cells)
            if store and state.splits_by_slot:  # and so it holds for later cutoffs too
                file = store(replaced(cells, "code", tokens.take(cells["code"])))
                yield Message(files, (), name, pa.table({"file": [pickle.dumps(file)]}))
            if state.scope.level is Level.CATEGORY:
                yield Message(merged, inbox.address, name, cells)
            else:
                codes = to_numpy(cells["code"]) + (np.int64(inbox.address[1]) << 32)
                yield Message(
                    shared, (inbox.address[0], number), name, replaced(cells, "code", codes)
                )
        if inbox.address[0] >= 0:
            yield Message(merged, inbox.address, "tokens", pa.table({"code": tokens}))
            yield counted(tally, "categories", len(tokens))

    def shared_state(self, inbox: Inbox) -> tuple[str, Seen]:
        name = inbox.mail[0][1]
        finder = self.subjects[name].state.finder(inbox.table(name))
        return name, finder.seen(Asks.at(np.zeros(1, np.int8), self.cutoff))

    def finish(
        self,
        shared: Mapping[str, Seen],
        vocabularies: Mapping[Columns, tuple[pa.Table, pa.Table]],
        store: Callable[[pa.Table], Result],
        is_state: bool,
        anchor: Anchor | None,
        inbox: Inbox,
    ) -> _Finished[Result]:
        key, (terms, summed) = list(self.formulas)[inbox.address[0]], final_terms(self.encoding)
        listed = inbox.table(self.listing[key])
        if "position" in listed.column_names:  # labels, which no cutoff has filtered yet
            listed = listed.filter(to_numpy(listed["position"]) < self.cutoff)
        codes = np.flatnonzero(np.bincount(to_numpy(listed["code"])))
        asks = Asks.at(np.append(codes, ABSENT), self.cutoff)
        seen: Seen = {}
        for name, (own, state) in self.subjects.items():
            if own in (key, ()) and name in shared:
                seen |= {n: each.take(asks.together.codes) for n, each in shared[name].items()}
            elif own == key:
                seen |= state.finder(inbox.table(name)).seen(asks)
        categories = values_of(
            inbox.table("tokens")["code"].take(codes), {c: self.kinds[c] for c in key}
        )

        def ordinals(key: Columns) -> Ints:
            wanted = {column: Wanted(contiguous(categories[column])) for column in key}
            numbers = ValueTable(key, vocabularies[key][1], {NUMBER: 0}).look_up(wanted, [NUMBER])
            return np.append(numbers[NUMBER], 0).astype(np.int64)

        values = with_numbers(
            self.formulas[key].finish(seen, self.database), {key: terms[key]}, ordinals
        )
        table, sums = ValueTable.of(categories, values).without(summed)
        if not (is_state or anchor):
            return _Finished(key, store(table.table), table.fallbacks, sums, None)
        elapsed = self.cutoff - anchor.cutoff if anchor else 0
        now, unfinished = state_table(categories, seen, self.formulas[key], elapsed)
        file = changes_from(anchor.files[key][inbox.address[1]](), now) if anchor else now.table
        found = unfinished.fallbacks(self.formulas[key], elapsed)
        return _Finished(key, store(file), {n: found[n] for n in table.fallbacks}, sums, unfinished)

    def _number(self, key: Columns) -> int:
        return list(self.formulas).index(key) if key else -1


def _before(feed: Feed, cutoff: int) -> Iterator[Labels]:
    """A summary must not depend on later rows, which the next build takes for new."""
    return (labels.before(cutoff) for labels in feed())


def _post_read(box: int, sizes: int, address: Address, name: str, read: Read) -> Iterator[Message]:
    yield Message(box, address, name, cells := read())
    yield counted(sizes, name, len(cells))
