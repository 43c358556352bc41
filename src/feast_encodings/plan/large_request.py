"""A training set whose labels or rows do not fit in memory.

Rows stay in their batches. Each batch sends its distinct asks to the parts that hold their
categories, gets state back, and finishes its own features. Nothing is ever joined or sorted whole.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import (
    contiguous,
    to_numpy,
)
from feast_encodings.common.database import Database
from feast_encodings.common.log import logged
from feast_encodings.definitions.features import terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.execute.executor import Executor, Inbox
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import Wanted
from feast_encodings.keys.tokens import TOKEN, token_array
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.labels import Labels
from feast_encodings.plan.batches import each_batch
from feast_encodings.plan.final import Final, held
from feast_encodings.plan.lookups import TableLookup
from feast_encodings.plan.membership import (
    SAMPLE,
    Membership,
    RollCall,
    lookalikes,
    numbered,
    tokens_at,
)
from feast_encodings.plan.parts import NUMBER, Split, gathered, large_vocabularies, total
from feast_encodings.plan.request import Request
from feast_encodings.plan.request_steps import Layout, Steps


@dataclass
class LargeRequest:
    """Have the executor send `steps.ask` for each batch of rows `into` its boxes, then `answer`."""

    request: Request
    feeds: Sequence[Feed]
    vocabularies: Mapping[Columns, pa.Table]
    final: Final | None
    roll_call: RollCall | None
    executor: Executor
    database: Database

    @cached_property
    def steps(self) -> "Steps":
        return Steps(
            self.request, self.database, Layout(), *(self.executor.box() for _ in range(9))
        )

    @property
    def into(self) -> list[int]:
        return [self.steps.batches, self.steps.counts]

    def answer(self, box: int, tag: str) -> None:
        """Send each batch's features to its address in `box`."""
        executor, steps = self.executor, self.steps
        with logged("Read the labels") as step:
            kinds, target = self.request.kinds, self.request.encoding.target
            each_batch(
                self.feeds, kinds, target, executor, steps.survey, [steps.labels, steps.counts]
            )
            counts = gathered(executor, steps.counts)
            step.rows, rows = total(counts, "labels"), total(counts, "rows")
        with logged("Sent asks to their parts", rows):
            steps = self._planned(counts, step.rows + rows)
            if self.request.fitted:
                executor.step(steps.labels, steps.send_ids, [steps.ids])
                executor.step(steps.batches, steps.ask_ids, [steps.ids])
                executor.step(steps.ids, steps.match_ids, [steps.batches])
                executor.drop(steps.ids)
            asked = [steps.parts, steps.hot, steps.tables, steps.answers, steps.reports]
            executor.step(steps.batches, steps.send_asks, asked)
            reports = gathered(executor, steps.reports)
            finals = total(reports, "finals")
            if self.roll_call:
                self._call_the_roll(self.roll_call, reports, Membership(rows - finals, finals))
        with logged("Sent cells to their parts", step.rows):
            executor.step(steps.labels, steps.send_cells, [steps.parts, steps.hot])
            executor.drop(steps.batches, steps.labels)
            executor.start(steps.table_tasks(any_final=finals > 0), [steps.tables])
            outside = dict(executor.results(steps.hot, steps.collapse))
        with logged("Answered the asks", rows):
            executor.step(steps.parts, partial(steps.answer_part, {}), [steps.answers])
            executor.step(steps.hot, partial(steps.answer_part, outside), [steps.answers])
            executor.step(steps.tables, steps.answer_table, [steps.answers])
            executor.drop(steps.parts, steps.hot, steps.tables)
        with logged("Finished the features", rows):
            executor.step(steps.answers, partial(steps.finish, box, tag), [box])
            executor.drop(steps.answers)

    def _planned(self, counts: Inbox, rows: int) -> "Steps":
        request, most = self.request, self.executor.rows_in_part
        plain, splits = Split(rows // most + 1), []
        for lookup in self.steps.lookups:
            sample = counts.tables(f"{lookup.key} {lookup.each.number}")
            if lookup.splits_by_slot and sample:
                splits.append(Split.of(pa.concat_tables(sample), rows, most))
            else:
                splits.append(Split(1) if lookup.is_across_categories else plain)
        numbers = large_vocabularies(
            request.computed,
            request.kinds,
            request.encoding.target,
            self.vocabularies,
            lambda: self.feeds,
            self.executor,
        )
        tables = [TableLookup(key, [held(t)], {NUMBER: 0.0}) for key, (_, t) in numbers.items()]
        for key, terms in terms_of(request.features).items() if self.final else ():
            assert self.final
            fallbacks = {term.name: self.final.fallbacks[key][term.name] for term in terms}
            tables.append(TableLookup(key, self.final.files[key], fallbacks))
        sampled = SAMPLE // max(len(counts.tables("rows")), 1) + 1
        compared = self.roll_call.compared(terms_of(request.computed)) if self.roll_call else []
        return replace(self.steps, layout=Layout(plain, splits, tables, compared, sampled))

    def _call_the_roll(self, roll_call: RollCall, reports: Inbox, found: Membership) -> None:
        columns, steps = roll_call.compared(terms_of(self.request.computed)), self.steps
        nobody, roll_call.found = numbered([pa.nulls(0, TOKEN)] * len(columns)), found

        def search(find: Callable[..., pa.Table], ids: pa.Array) -> pa.Table:
            each = self.executor.results(
                steps.labels, lambda inbox: find(steps.labels_in(inbox), columns, ids)
            )
            return pa.concat_tables([nobody, *each])

        members, strangers = (pa.concat_tables([nobody, *reports.tables(t)]) for t in ("in", "out"))
        if len(members):
            held = search(_with_ids, ids := contiguous(members[0]))
            roll_call.check_members(members, held.take(Wanted(ids).among(contiguous(held[0]))))
        if self.request.kinds[roll_call.row_id] is Kind.TEXT:
            roll_call.check_strangers(strangers, partial(search, lookalikes))


def _with_ids(labels: Labels, columns: Sequence[Columns], ids: pa.Array) -> pa.Table:
    found = pc.is_in(token_array(labels.table.select(columns[0])), ids)
    return tokens_at(labels, columns, np.flatnonzero(to_numpy(found)))
