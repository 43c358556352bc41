"""Keeping a view's online state at the latest cutoff, and committing a version now and then.

A follower stores nothing of its own. Another can take over from the source and the pushed rows.
"""

import math
import random
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, regrouped
from feast_encodings.common.log import logger
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.keys import Columns
from feast_encodings.errors import DriftError, about
from feast_encodings.labels.intake import Intake
from feast_encodings.lifecycle.pushing import PUSHED, pushed_rows
from feast_encodings.lifecycle.recipe import cutoff_at
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plan.label_file import LABELS_AT_ONCE
from feast_encodings.plan.rolling import Rolling
from feast_encodings.plan.summaries import check_rolls
from feast_encodings.serving.stream_writer import StreamWriter, spare_shelf, withdraw
from feast_encodings.versions import pushed
from feast_encodings.versions.leases import Lease

#: Seconds between looks at the ledger while nothing is due, and between attempts after an error.
_POLL = 1.0

Changed = dict[Columns, Ints]


class _Reading:
    """A view's state, with how far its source and its pushed rows have been read."""

    def __init__(self, view: LiveView) -> None:
        self.encoding, self.kinds = view.encoding, view.recipe.intake.kinds
        self.rolling = Rolling(view.encoding, self.kinds, view.settings.database())
        self._pieces: dict[str, str | None] = {}
        self._entry = 0

    def goes_on(self, view: LiveView, *, has_committed: bool) -> bool:
        """False if rows that it has read may have changed. A query is read again at each commit."""
        now = {piece.name: piece.identity for piece in view.recipe.pieces}
        is_same = (view.encoding, view.recipe.intake.kinds) == (self.encoding, self.kinds)
        is_known = all(self._pieces.values()) or not has_committed
        return is_same and is_known and self._pieces.items() <= now.items()

    def advance(self, view: LiveView, cutoff: int) -> Changed:
        intake, log = view.recipe.intake, view.archive.pushed
        for piece in view.recipe.pieces:
            if piece.name not in self._pieces and not piece.name.startswith(PUSHED):
                self._add(intake, piece.batches(intake.columns))
                self._pieces[piece.name] = piece.identity
        if view.encoding.push_source:
            first, self._entry = self._entry + 1, log.seal(cutoff)
            self._add(intake, pushed_rows(log, first, self._entry, intake.schema, intake.columns))
        return self.rolling.advance(cutoff)

    def _add(self, intake: Intake, batches: Iterable[pa.Table]) -> None:
        for batch in batches:
            for rows in regrouped([batch], LABELS_AT_ONCE):
                self.rolling.add(intake.labels(rows))


@dataclass
class _Chore:
    """Work that is done now and then in the background, one run at a time."""

    _run: Future[object] | None = None
    _started: float = -math.inf

    def is_due(self, period: float) -> bool:
        return time.monotonic() - self._started >= period and not self._run

    def start(self, background: ThreadPoolExecutor, work: Callable[[], object]) -> None:
        self._run, self._started = background.submit(work), time.monotonic()

    def finished(self) -> Future[object] | None:
        """Gives each run once."""
        if not (self._run and self._run.done()):
            return None
        run, self._run = self._run, None
        return run


@dataclass
class Follower:
    #: Called at each step, so that a new definition and new files are seen.
    open_view: Callable[[], LiveView]
    commit_every: timedelta
    #: Told each cutoff that goes online.
    published: Callable[[datetime], None]
    stop: threading.Event

    _reading: _Reading | None = None
    _writer: StreamWriter | None = None
    #: A shelf that is being written, and what has changed since it was begun.
    _next: tuple[Future[StreamWriter], list[Changed]] | None = None
    _commit: _Chore = field(default_factory=_Chore)
    _compaction: _Chore = field(default_factory=_Chore)
    _is_held_back: bool = False
    _has_committed: bool = False

    def run(self) -> None:
        """Until `stop` is set. While another follower is at work, this one stands by."""
        view = self.open_view()
        with about(view.name):
            check_rolls(view.encoding)
        while not self.stop.is_set():
            try:
                with view.archive.leases.following() as lease, ThreadPoolExecutor(3) as background:
                    if lease:
                        self._lead(view.name, lease, background)
            except OSError as error:
                logger.error("%s: %s", view.name, error)
            self._reading = self._writer = self._next = None
            self.stop.wait(_POLL * (0.5 + random.random()))  # so that two do not keep colliding

    def _lead(self, name: str, lease: Lease, background: ThreadPoolExecutor) -> None:
        logger.info("Following %s", name)
        while not self.stop.is_set() and lease.is_fresh:
            try:
                wait = self._step(lease, background)
            except Exception as error:  # a registry's or a source's own errors must not end it
                logger.error("%s could not be moved on, and is served as it was. %r", name, error)
                self._reading, wait = None, 3 * _POLL
            self.stop.wait(wait)

    def _step(self, lease: Lease, background: ThreadPoolExecutor) -> float:
        """Gives the seconds until the next."""
        view = self.open_view()
        scheme, head = check_rolls(view.encoding), view.publisher.ledger.head()
        if (done := self._compaction.finished()) and done.exception():
            logger.error("%s", done.exception())
        if view.encoding.push_source and self._compaction.is_due(pushed.KEPT_FOR / 2):
            self._compaction.start(background, view.archive.pushed.compact)
        if head.is_set_back:
            return _POLL
        self._keep_committing(view, background)
        if self._is_held_back:
            return _POLL
        cutoff = cutoff_at(scheme, datetime.now(UTC))
        if not self._reading or nanoseconds(cutoff) > self._reading.rolling.now.cutoff:
            writer, changed = self._moved_on(view, nanoseconds(cutoff), background)
            assert self._reading
            if lease.is_fresh:
                writer.publish(self._reading.rolling.now, changed, head.setbacks)
                self.published(cutoff)
        due = cutoff.timestamp() + scheme.step / 1e9 + scheme.lag.total_seconds()
        return min(max(due - time.time(), 0), 5 * _POLL)

    def _moved_on(
        self, view: LiveView, cutoff: int, background: ThreadPoolExecutor
    ) -> tuple[StreamWriter, Changed]:
        """A shelf, and the categories that it is behind in."""
        if not (self._reading and self._reading.goes_on(view, has_committed=self._has_committed)):
            if self._next:
                self._next[0].exception()  # it must not go on writing to the spare shelf
            self._reading, self._writer, self._next = _Reading(view), None, None
        reading, table, self._has_committed = self._reading, view.publisher.table, False
        changed, now = reading.advance(view, cutoff), reading.rolling.now

        def write() -> StreamWriter:
            return StreamWriter(view.name, table, now, reading.kinds, spare_shelf(view.name, table))

        if self._next:
            self._next[1].append(changed)
            if self._next[0].done():
                (future, missed), self._next = self._next, None
                self._writer = future.result()
                keys = {key for each in missed for key in each}
                return self._writer, {
                    key: np.unique(np.concatenate([m[key] for m in missed if key in m]))
                    for key in keys
                }
        elif not (self._writer and self._writer.is_there()):
            self._writer, changed = write(), {}
        elif self._writer.is_worn(now):
            self._next = background.submit(write), []
        assert self._writer
        return self._writer, changed

    def _keep_committing(self, view: LiveView, background: ThreadPoolExecutor) -> None:
        if done := self._commit.finished():
            error = done.exception()
            self._is_held_back = isinstance(error, DriftError) or bool(error and self._is_held_back)
            self._has_committed = not error
            if error:
                logger.error("%s", error)
            if self._is_held_back:
                withdraw(view.publisher.table)
        # A stream is served only beside a version of its definition.
        online, live = view.publisher.online(), view.live()
        is_needed = not (online and live and live.definition == view.encoding)
        period = self.commit_every.total_seconds()
        if self._commit.is_due(min(period, 10 * _POLL) if is_needed else period):
            self._commit.start(
                background,
                lambda: self.open_view().materialize(datetime.now(UTC), unless_set_back=True),
            )


def follow_all(followers: Sequence[Follower], stop: threading.Event) -> None:
    """Side by side. An error that ends one ends them all."""
    with ThreadPoolExecutor(len(followers)) as pool:
        try:
            for each in as_completed([pool.submit(follower.run) for follower in followers]):
                each.result()
        finally:
            stop.set()
