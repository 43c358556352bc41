"""Which of an earlier version's summaries a build can add to, and the labels that each lacks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Mask, decoded, to_numpy
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.labels.feeds import LABELS_IN_BATCH, Feed
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import Change, are_of_events, resolved
from feast_encodings.plan.large_fit import LargeFit, Read
from feast_encodings.plan.sought import Sought, wanted_by
from feast_encodings.plan.update import Update
from feast_encodings.sources import interface as source
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import StoredLabels, Version

#: Files of labels, each with the time from which its labels are wanted.
Chosen = Iterable[tuple[StoredLabels, int]]
#: How many times enough labels are sought, at each try. Those that were replaced do not count.
_SLACKS = (1.25, 8)


@dataclass(frozen=True)
class Reuse:
    archive: Archive
    #: A version whose labels were read as this build's are.
    base: Version | None
    fit: LargeFit
    #: This build's files that have a label before its cutoff.
    tables: Sequence[StoredLabels]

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
            (self._feeds((t, s) for t in self.tables), names) for s, names in by_start.items()
        ]
        if earlier and self._unsummarized and not self._is_updated:
            lacking.append((self._feeds(self._unsummarized), list(earlier)))
        return earlier, lacking

    @property
    def used(self) -> int | None:
        """How many revised labels count, if that follows from the base's."""
        if not (self.base and self.update):
            return None
        return self.base.rows.used + len(self.update.change.added) - len(self.update.change.removed)

    @cached_property
    def update(self) -> Update | None:
        """None unless the base's labels are all still there, and the new ones fit in memory."""
        chosen, since, cutoff = self._unsummarized, self._since, self.fit.cutoff
        if chosen is None:
            return None
        if sum(t.rows for t, start in chosen if t.times[1] >= start) > source.ROWS_IN_BATCH:
            return None
        new = self._joined(each.before(cutoff) for feed in self._feeds(chosen) for each in feed())
        old = self._revisions(new, [table for table, start in chosen if start == since], since)
        if old is None:
            return None
        change = Change(
            resolved(old).before(since), resolved(self._joined([old, new])).before(cutoff)
        )
        return Update(self.fit, self._stored, since, change, self._labels_in)

    def _cells(self, name: str) -> list[Read] | None:
        if self._is_updated and self.update:
            return self.update.cells(name)
        return self._stored.get(name) if self._can_add_to(name) else None

    @cached_property
    def _is_updated(self) -> bool:
        """If not, the new labels are only added, wherever the executor reads them."""
        return not all(map(self._can_add_to, self._stored)) and bool(self.update)

    def _can_add_to(self, name: str) -> bool:
        has_memory = self.fit.subjects[name].state.scope.horizon.memory
        starts = (max(table.times[0], since) for table, since in self._unsummarized or ())
        is_late = has_memory and any(start < self._since for start in starts)
        return not (is_late or self.fit.encoding.target.event_id)

    @cached_property
    def _stored(self) -> dict[str, list[Read]]:
        """The base's summaries that this build needs, and can go on from."""
        stored, tables = self.base.summaries if self.base else {}, self.archive.tables
        return {
            name: [partial(tables.get, file) for file in files]
            for name, files in (stored.items() if self._unsummarized is not None else ())
            if name in self.fit.subjects and all(map(tables.has, files))
        }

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

    def _labels_in(self, sought: list[Sought]) -> Labels | None:
        for slack in _SLACKS:
            narrowed, found = self._latest(sought, slack)
            if found is not None and self.fit.encoding.target.event_id:
                # A later revision may be in another category.
                found = self._revisions(found, self.tables, self.fit.cutoff)
            if found is None:
                break
            counting = resolved(found).before(self.fit.cutoff)
            if all(each.is_met_by(counting) for each in narrowed):
                return counting
        return None

    def _latest(self, sought: list[Sought], slack: float) -> tuple[list[Sought], Labels | None]:
        """In ever larger rounds, from the newest files on, so that later rounds want less."""
        tables, found = sorted(self.tables, key=lambda table: -table.times[1]), self._joined([])
        ends = np.log2(np.cumsum([table.rows for table in tables]) // LABELS_IN_BATCH + 1).astype(
            int
        )
        for turn in np.unique(ends):
            some = [tables[n] for n in np.flatnonzero(ends == turn)]
            new = self._search(
                some, partial(wanted_by, sought, slack, self.fit.cutoff), self.fit.cutoff
            )
            if new is None or len(found := self._joined([found, new])) > source.ROWS_IN_BATCH:
                return sought, None
            sought = [each.narrowed(found, slack) for each in sought]
            found = found.where(np.logical_or.reduce([each.has(found) for each in sought]))
        return sought, found

    def _revisions(
        self, labels: Labels, tables: Sequence[StoredLabels], before: int
    ) -> Labels | None:
        """Those of these labels' events."""
        if not ((name := labels.target.event_id) and len(labels)):
            return self._joined([])
        ids = decoded(labels.table[name]).unique().sort()
        holding = [table for table in tables if _may_have(table, ids)]
        return self._search(holding, partial(are_of_events, ids=ids), before)

    def _search(
        self, tables: Sequence[StoredLabels], wanted: Callable[[Labels], Mask], before: int
    ) -> Labels | None:
        """None if it finds too many labels for memory."""
        feeds = self._feeds(((table, FIRST_INSTANT) for table in tables), wanted)
        tasks = [partial(_at_most, source.ROWS_IN_BATCH // len(feeds), feed) for feed in feeds]
        found = self.fit.executor.run(tasks, heavy=False)
        if None in found:
            return None
        return self._joined(labels.before(before) for each in found for labels in each or ())

    def _feeds(self, chosen: Chosen, wanted: Callable[[Labels], Mask] | None = None) -> list[Feed]:
        return self.archive.feeds(chosen, self.fit.kinds, self.fit.encoding.target, wanted)

    def _joined(self, parts: Iterable[Labels]) -> Labels:
        nothing = Labels.empty(self.fit.kinds, self.fit.encoding.target)
        return Labels.concatenated(list(filter(len, parts)) or [nothing])


def _may_have(table: StoredLabels, ascending: pa.Array) -> bool:
    if table.ids is None:
        return True
    ids = to_numpy(ascending)
    return bool(np.searchsorted(ids, table.ids[0]) < np.searchsorted(ids, table.ids[1], "right"))


def _at_most(most: int, feed: Feed) -> list[Labels] | None:
    found = list(feed())
    return found if sum(map(len, found)) <= most else None
