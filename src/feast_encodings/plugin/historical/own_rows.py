"""A source's own rows as the entity frame, for a retrieval that names none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Mask
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.errors import RequestError
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import stored_key
from feast_encodings.labels.intake import check_positive
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.timestamps import read_times
from feast_encodings.lifecycle.training import Training
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.historical.entity_frame import EVENT_TIME


class OwnRows:
    """Those from `start` to `end`, both included, with their time, keys, ids and labels."""

    def __init__(
        self, views: Sequence[LiveView | PinnedView], start: datetime | None, end: datetime | None
    ) -> None:
        self._views = [view for view in views if isinstance(view, LiveView)]
        sources = {(v.recipe.source.name, v.recipe.source.event_time) for v in self._views}
        if len(sources) != 1:
            raise RequestError(
                "without an entity_df, the rows are those of the encodings' source, and these have "
                f"{'several' if sources else 'none, being pins'}. Pass an entity_df."
            )
        self._start, self._end, self._recipe = start, end, self._views[0].recipe
        #: The source as it was last read, if that was one table.
        self._whole: pa.Table | None = None

    def tables(self) -> Iterator[pa.Table]:
        encodings, time = [view.encoding for view in self._views], self._recipe.source.event_time
        keys = [each.column_for(name) for each in encodings for name in each.category_columns]
        shown = list(dict.fromkeys([*keys, *filter(None, (e.target.column for e in encodings))]))
        read = list(dict.fromkeys(name for v in self._views for name in v.recipe.intake.columns))
        pieces = self._recipe.source.pieces_of(read)
        most = self._views[0].settings.rows_in_memory(encodings[0])
        tables = (rows for piece in pieces for rows in piece.batches(read))
        is_plain = not any(each.push_source for each in encodings)
        if is_plain and self._recipe.rows is not None and self._recipe.rows <= most:
            self._whole = self._coded(pa.concat_tables(tables, promote_options="permissive"))
            tables = (each for each in [self._whole])
        for rows in tables:
            times, is_wanted = read_times(time, rows[time])
            columns = {EVENT_TIME: pa.array(times, pa.timestamp("ns", "UTC"))}
            found = pa.table(columns | {name: rows[name] for name in shown if name != EVENT_TIME})
            is_wanted = is_wanted & self._in_span(times)
            yield found if is_wanted.all() else found.filter(is_wanted)

    def sharing(self, name: str, training: Training) -> Training:
        """Its labels come from the rows that were read, whose keys then need no matching."""
        view, whole = next((each for each in self._views if each.name == name), None), self._whole
        if view is None or whole is None or training.frozen or view.encoding != training.encoding:
            return training

        def read(most: int) -> Labels | None:
            if len(whole) > most:
                return None
            labels = view.recipe.intake.labels(whole)
            check_positive(labels.target, [labels.tally.others])
            return labels

        return (
            replace(training, read=read)
            if training.fingerprint == view.recipe.fingerprint
            else training
        )

    def _coded(self, rows: pa.Table) -> pa.Table:
        kinds = {n: v.recipe.intake.kinds[n] for v in self._views for n in v.encoding.key_columns}
        names = [name for name, kind in kinds.items() if kind is Kind.TEXT]
        coded = in_parallel(lambda name: stored_key(rows[name], Kind.TEXT), names)
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        return pa.table(columns | dict(zip(names, coded, strict=True)))

    def _in_span(self, times: np.ndarray) -> Mask:
        inside = np.ones(len(times), bool)
        if self._start:
            inside &= times >= nanoseconds(self._start)
        if self._end:
            inside &= times <= nanoseconds(self._end)
        return inside
