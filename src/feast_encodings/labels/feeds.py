"""Labels that need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from feast_encodings.labels.labels import Labels

#: Gives some of the labels, batch by batch, on any machine.
Feed = Callable[[], Iterable[Labels]]

#: Each batch has a fixed cost, and several are in memory at once.
LABELS_IN_BATCH = 1_000_000


def bundled(feeds: Iterable[tuple[Feed, int | None]]) -> list[Feed]:
    """Given feeds and about how many labels each has, feeds whose batches are of a good size."""
    bundles: list[list[Feed]] = []
    room = 0
    for feed, known in feeds:
        size = LABELS_IN_BATCH if known is None else known
        if not bundles or size > room:
            bundles.append([])
            room = LABELS_IN_BATCH
        bundles[-1].append(feed)
        room -= size
    return [partial(_batches, bundle) for bundle in bundles]


def _batches(feeds: Sequence[Feed]) -> Iterator[Labels]:
    found = (labels for feed in feeds for labels in feed())
    for labels in [Labels.concatenated(list(found))] if len(feeds) > 1 else found:
        count = len(labels) // (2 * LABELS_IN_BATCH + 1) + 1
        parts = np.array_split(np.arange(len(labels)), count) if count > 1 else []
        yield from map(labels.take, parts) if parts else [labels]
