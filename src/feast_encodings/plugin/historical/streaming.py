"""Encoding entity rows batch by batch, for when they or the labels do not fit in memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, regrouped, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.errors import about
from feast_encodings.execute.executor import Executor, Inbox, Message
from feast_encodings.lifecycle.training import Training
from feast_encodings.plan.large_request import LargeRequest
from feast_encodings.plugin.historical.entity_frame import EntityFrame

ROWS_IN_BATCH = 1_000_000


@dataclass(frozen=True)
class Asked:
    """Some features of one encoding view, under the name that the request gives it."""

    view: str
    alias: str
    names: Sequence[str]
    join_key_map: Mapping[str, str]
    training: Training


class Batches:
    """Each batch has an address in the box `done`. That gets each view's features under its
    alias, and the batch's own rows under no tag."""

    def __init__(self, views: Sequence[Asked], executor: Executor, database: Database) -> None:
        self._executor, self.done = executor, executor.box()
        self.requests: list[tuple[Asked, LargeRequest]] = []
        for asked in views:
            with about(asked.view):
                self.requests.append(
                    (asked, asked.training.in_parts(asked.names, executor, database))
                )
        self.into = [self.done, *(box for _, request in self.requests for box in request.into)]

    def of_frame(self, entities: EntityFrame) -> dict[str, Floats]:
        """Under their full names."""
        starts = range(0, max(len(entities), 1), ROWS_IN_BATCH)
        self._send((entities.slice(start, ROWS_IN_BATCH) for start in starts), keep=False)
        inboxes = self._executor.results(self.done, lambda inbox: inbox)
        table = pa.concat_tables(map(features_in, inboxes))
        return {name: np.array(to_numpy(table[name])) for name in table.column_names}

    def of_stream(
        self, tables: Iterable[pa.Table]
    ) -> Iterator[tuple[EntityFrame, dict[str, Floats]]]:
        """The rows in order, each batch with its features."""
        batches = enumerate(regrouped(tables, ROWS_IN_BATCH))
        self._send((EntityFrame.of_table(t, n * ROWS_IN_BATCH) for n, t in batches), keep=True)
        for inbox in self._executor.results(self.done, lambda inbox: inbox):
            features = features_in(inbox)
            entities = EntityFrame.of_table(inbox.table(""), inbox.address[0] * ROWS_IN_BATCH)
            yield entities, {name: to_numpy(features[name]) for name in features.column_names}

    def answer(self) -> None:
        for asked, request in self.requests:
            with about(asked.view):
                request.answer(self.done, asked.alias)

    def _send(self, frames: Iterable[EntityFrame], *, keep: bool) -> None:
        def messages(number: int, frame: EntityFrame) -> Iterator[Message]:
            if keep:
                yield Message(self.done, (number,), "", frame.to_arrow())
            for asked, request in self.requests:
                with about(asked.view):
                    yield from request.steps.ask((number,), frame.mapped(asked.join_key_map))

        self._executor.send((partial(messages, *pair) for pair in enumerate(frames)), self.into)
        self.answer()


def features_in(inbox: Inbox) -> pa.Table:
    found = ((alias, table) for _, alias, table in inbox.mail if alias)
    return pa.table(
        {f"{alias}__{n}": table[n] for alias, table in found for n in table.column_names}
    )
