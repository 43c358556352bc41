"""What was really served: for each row, the values of the version that was live at its time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, to_numpy
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.errors import RequestError, VersionError
from feast_encodings.execute.executor import Executor, Inbox, Message
from feast_encodings.labels.labels import Labels
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plan.encoder import Encoder
from feast_encodings.plan.parts import cut
from feast_encodings.plan.rows import Rows, TableRows
from feast_encodings.versions.ledger import Span
from feast_encodings.versions.manifest import Version, number_of

VERSION_COLUMN = "encoding_version"
NONE_LIVE = -1
_ROW = "__row"


@dataclass
class Replay:
    view: LiveView | PinnedView
    _opened: tuple[str, Encoder] | None = None

    @cached_property
    def spans(self) -> list[Span]:
        return self.view.publisher.ledger.spans()

    def spans_at(self, times: Ints) -> Ints:
        """Each time's place in `spans`, or NONE_LIVE."""
        starts = np.array([nanoseconds(span.start) for span in self.spans], np.int64)
        places = np.searchsorted(starts, times, "right") - 1
        is_live = np.array([*(bool(span.version) for span in self.spans), False])
        return np.where(is_live[places], places, NONE_LIVE)

    def values(self, span: int, rows: Rows) -> dict[str, Floats]:
        """Of the view's features that the span's version has. The last version stays in memory."""
        version = self._version(span)
        if not self._opened or self._opened[0] != version.id:
            encoding, final = version.definition, self.view.archive.final(version)
            files = {key: list(map(cache, each)) for key, each in final.files.items()}
            nothing = Labels.empty(version.kinds, encoding.target)
            encoder = Encoder.of(encoding, nothing, self.view.settings.database())
            self._opened = version.id, replace(encoder, final=replace(final, files=files))
        features = [each for each in version.definition.features if each.name in self._names]
        return self._opened[1].served(rows, features)

    def tables(
        self, batches: Iterable[tuple[pa.Table, Ints]], executor: Executor
    ) -> Iterator[pa.Table]:
        """Each batch of rows, which comes with their times, with its features and version ids.

        Rows are gathered by version, so that each is read once however they are ordered.
        """
        asks, done = executor.box(), executor.box()

        def ask(number: int, table: pa.Table, times: Ints) -> Iterator[Message]:
            if taken := {*self._names, VERSION_COLUMN} & set(table.column_names):
                raise RequestError(f"the rows already have a column '{min(taken)}'. Rename it.")
            yield Message(done, (number,), "rows", table)
            numbered = pa.table({_ROW: pa.arange(0, len(table))})
            for span, rows in cut(numbered, self.spans_at(times) + 1):
                if span - 1 != NONE_LIVE:
                    version = self._version(span - 1)
                    needed = set(map(version.definition.column_for, version.definition.key_columns))
                    keys = {n: table[n].take(rows[_ROW]) for n in table.column_names if n in needed}
                    address = number_of(version.id), span - 1, number
                    yield Message(asks, address, "", pa.table(keys | {_ROW: rows[_ROW]}))

        def answers() -> Iterator[Message]:
            for inbox in executor.results(asks, lambda inbox: inbox):
                (_, span, number), rows = inbox.address, inbox.table("")
                values = self.values(span, TableRows(rows))
                ids = pa.repeat(self._version(span).id, len(rows))
                columns = {n: values.get(n, np.full(len(rows), np.nan)) for n in self._names}
                found = pa.table({_ROW: rows[_ROW], **columns, VERSION_COLUMN: ids})
                yield Message(done, (number,), "values", found)

        executor.send((partial(ask, n, *batch) for n, batch in enumerate(batches)), [asks, done])
        executor.send([answers], [done])
        return executor.results(done, self._completed)

    def _completed(self, inbox: Inbox) -> pa.Table:
        table = inbox.table("rows")
        types = {
            _ROW: pa.int64(),
            **dict.fromkeys(self._names, pa.float64()),
            VERSION_COLUMN: pa.string(),
        }
        found = pa.concat_tables([pa.schema(types).empty_table(), *inbox.tables("values")])
        places = np.full(len(table), -1)
        places[to_numpy(found[_ROW])] = np.arange(len(found))
        found = found.take(pa.array(places, mask=places < 0))
        for name in self._names:
            table = table.append_column(name, pa.array(to_numpy(found[name]), from_pandas=True))
        return table.append_column(VERSION_COLUMN, found[VERSION_COLUMN])

    @cached_property
    def _names(self) -> list[str]:
        return [feature.name for feature in self.view.encoding.features]

    def _version(self, place: int) -> Version:
        span = self.spans[place]
        if version := self.view.archive.find(span.version or ""):
            return version
        raise VersionError(
            f"{span.version} was live from {span.start} to {span.end or 'now'}, and `gc` has "
            "removed it. Leave out the rows of that period. `gc --replayable DAYS` keeps the "
            "versions of later ones."
        )
