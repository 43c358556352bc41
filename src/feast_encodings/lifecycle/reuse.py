"""Which of an earlier version's summaries a build can add to, and the labels that each lacks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import decoded, to_numpy
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import Change, of_events, resolved
from feast_encodings.plan.large_fit import LargeFit, Read
from feast_encodings.sources import interface as source
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import StoredLabels, Version

#: Files of labels, each with the time from which its labels are wanted.
Chosen = Iterable[tuple[StoredLabels, int]]


@dataclass(frozen=True)
class Reuse:
    archive: Archive
    #: A version whose labels were read as this build's are.
    base: Version | None
    fit: LargeFit
    #: This build's files that have a label before its cutoff.
    tables: Sequence[StoredLabels]
    feeds: Callable[[Chosen], list[Feed]]

    def summaries(self) -> tuple[dict[str, list[Read]], list[tuple[list[Feed], list[str]]]]:
        """The cells that are known already; and labels, with the summaries that lack them."""
        earlier, by_start = {}, defaultdict(list)
        for name, (_, state) in self.fit.subjects.items():
            if (cells := self._cells(name)) is not None:
                earlier[name] = cells
            else:
                window = state.scope.horizon.window
                since = self.fit.cutoff - nanoseconds(window) if window else FIRST_INSTANT
                by_start[since].append(name)
        lacking = [
            (self.feeds((t, s) for t in self.tables), names) for s, names in by_start.items()
        ]
        if earlier and self._unsummarized and not self._change:
            lacking.append((self.feeds(self._unsummarized), list(earlier)))
        return earlier, lacking

    @property
    def used(self) -> int | None:
        """How many revised labels count, if that follows from the base's."""
        change, base = self._change, self.base
        return base.rows.used + len(change.added) - len(change.removed) if base and change else None

    def _cells(self, name: str) -> list[Read] | None:
        files, stored = self.base.summaries.get(name) if self.base else None, self.archive.tables
        if not files or self._unsummarized is None or not all(map(stored.has, files)):
            return None
        # A memory's summary has lost the order of its labels, so a late one has no place in it.
        if self.fit.subjects[name].state.scope.horizon.memory and any(
            max(table.times[0], since) < self._since for table, since in self._unsummarized
        ):
            return None
        cells: list[Read] = [partial(stored.get, file) for file in files]
        if not self.fit.encoding.target.event_id:
            return cells
        changes = self._change and self.fit.changed_by(name, self._change)
        return cells + changes if changes else None

    @property
    def _since(self) -> int:
        return nanoseconds(self.base.cutoff) if self.base else FIRST_INSTANT

    @cached_property
    def _unsummarized(self) -> list[tuple[StoredLabels, int]] | None:
        """The labels that the base's summaries lack. None if they count a label that is gone."""
        if not self.base or self._since > self.fit.cutoff:
            return None
        since, pieces = self._since, self.archive.pages.by_name(self.base)
        old = (table for each in pieces.values() for piece in each for table in piece.tables)
        counted, found = Counter(table.sha256 for table in old if table.times[0] < since), []
        for table in self.tables:
            found.append((table, since if counted[table.sha256] else FIRST_INSTANT))
            counted[table.sha256] -= bool(counted[table.sha256])
        return None if counted.total() else found

    @cached_property
    def _change(self) -> Change | None:
        """Of the events that have a new revision, if they fit in memory."""
        target, chosen, since = self.fit.encoding.target, self._unsummarized, self._since
        if not target.event_id or chosen is None:
            return None
        if sum(t.rows for t, start in chosen if t.times[1] >= start) > source.ROWS_IN_BATCH:
            return None
        new = [labels.before(self.fit.cutoff) for feed in self.feeds(chosen) for labels in feed()]
        nothing = Labels.empty(self.fit.kinds, target)
        ids = decoded(Labels.concatenated(new or [nothing]).table[target.event_id]).unique().sort()
        counted = [t for t, start in chosen if start == since and len(ids) and _may_have(t, ids)]
        tasks = [
            partial(_revisions, f, ids, since)
            for f in self.feeds((t, FIRST_INSTANT) for t in counted)
        ]
        old = [labels for each in self.fit.executor.run(tasks, heavy=False) for labels in each]
        return Change(
            resolved(Labels.concatenated(old or [nothing])).before(since),
            resolved(Labels.concatenated([*old, *new] or [nothing])).before(self.fit.cutoff),
        )


def _may_have(table: StoredLabels, ascending: pa.Array) -> bool:
    if table.ids is None:
        return True
    ids = to_numpy(ascending)
    return bool(np.searchsorted(ids, table.ids[0]) < np.searchsorted(ids, table.ids[1], "right"))


def _revisions(feed: Feed, ids: pa.Array, before: int) -> list[Labels]:
    return [of_events(labels.before(before), ids) for labels in feed()]
