"""Putting a version's values on a shelf."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, in_order, to_numpy
from feast_encodings.common.parallel import in_turn
from feast_encodings.definitions.evidence import Level
from feast_encodings.errors import VersionError
from feast_encodings.keys.tokens import category_hashes, token_array
from feast_encodings.serving import fetch
from feast_encodings.serving.fetch import WRITER_WAITS
from feast_encodings.serving.layout import (
    BUCKET_BYTES,
    CONTENTS,
    Contents,
    OnlineTable,
    Place,
    Pointer,
    Section,
    packed,
    served_formulas,
)
from feast_encodings.versions.manifest import StoredTable, StoredValues, Version

#: Larger batches outlive the young generations, and set off full garbage collections.
BUCKETS_IN_BATCH = 500

Rows = Iterator[tuple[str, bytes]]


@dataclass(frozen=True)
class Buckets:
    """A shelf's rows. Every writer must cut it alike, as writers of one version share a shelf."""

    version: Version
    read: Callable[[StoredTable], pa.Table]
    #: Whether they are those of its anchor's shelf.
    of_anchor: bool = False
    #: Files that were read to size the buckets, until they are written.
    _sampled: dict[str, pa.Table] = field(default_factory=dict)

    @cached_property
    def contents(self) -> Contents:
        states = [v.state for v in self.version.values if v.state and not self.of_anchor]
        terms = (len(_terms(values)) for values in self.version.values)
        return Contents(
            definition=self.version.definition,
            kinds=self.version.kinds,
            sections=tuple(map(self._section, self._shelved, terms)),
            shared=tuple(state.shared for state in states),
            elapsed=states[0].elapsed if states else 0,
        )

    @cached_property
    def _shelved(self) -> list[StoredValues]:
        """For each key, its files, with fallbacks for only the columns that a read needs."""
        return list(map(self._served, self.version.values))

    def _served(self, values: StoredValues) -> StoredValues:
        files, served = values.files, _terms(values)
        if values.state and served:
            columns = served_formulas(self.version.definition)[values.columns].columns(
                Level.CATEGORY
            )
            served = {name: values.state.nothing[name] for name in columns}
            files = files if self.of_anchor else values.changes
        return StoredValues(columns=values.columns, fallbacks=served, files=files)

    def _section(self, values: StoredValues, terms: int) -> Section:
        """Its buckets are a multiple of its files, so that each file fills its own. State gets as
        many as its `terms` would, so that a read needs no more of them."""
        served, files, buckets = values.fallbacks, len(values.files), 0
        if served and files:
            table = self._sampled[values.files[0].sha256] = self.read(values.files[0])
            some = table.select(values.columns).take(
                np.arange(0, len(table), len(table) // 999 + 1)
            )
            key_bytes = (pc.sum(pc.binary_length(token_array(some))).as_py() or 0) // (
                len(some) or 1
            )
            size = values.rows * min(max(key_bytes + 1, 16) + 8 * terms, BUCKET_BYTES)
            buckets = (size // (BUCKET_BYTES * files) + 1) * files
        return Section(columns=values.columns, fallbacks=served, buckets=buckets)

    def rows(self, pointer: Pointer, contents: Contents) -> Rows:
        """Every bucket is written, even an empty one, so that a missing row always means a loss."""
        yield from pointer.sealed(CONTENTS, contents.to_bytes())
        tasks = [
            partial(self._of_file, pointer, number, section, part)
            for number, section in enumerate(contents.sections)
            for part in range(len(self._shelved[number].files) if section.buckets else 0)
        ]
        for rows in in_turn(tasks, 1):  # one file is cut while the last is written
            yield from rows

    def _of_file(
        self, pointer: Pointer, number: int, section: Section, part: int
    ) -> list[tuple[str, bytes]]:
        files = self._shelved[number].files
        table = self._sampled.pop(files[part].sha256, None) or self.read(files[part])
        tokens = token_array(table.select(section.columns))
        matrix = np.column_stack([to_numpy(table[name]) for name in section.fallbacks])
        return [
            row
            for bucket, body in bodies(tokens, matrix, section, part, len(files))
            for row in pointer.sealed(Place(number, section.buckets, bucket), body)
        ]


def _terms(values: StoredValues) -> dict[str, float | None]:
    """The fallbacks of those that are served."""
    return {name: value for name, value in values.fallbacks.items() if not name.startswith(":")}


def bodies(
    tokens: pa.Array, matrix: Floats, section: Section, first: int = 0, step: int = 1
) -> Iterator[tuple[int, bytes]]:
    """Every `step`th bucket from the `first`, which must be all that these categories are in."""
    buckets, order = in_order(category_hashes(tokens) % section.buckets)
    numbers = range(first, section.buckets, step)
    bounds = [*np.searchsorted(buckets, numbers).tolist(), len(buckets)]
    return zip(numbers, packed(tokens.take(order), matrix.take(order, axis=0), bounds), strict=True)


def write_rows(
    table: OnlineTable,
    rows: Rows,
    at: datetime,
    before_batch: Callable[[int], None],
    *,
    only_lacking: bool = False,
) -> None:
    """Write and read back. `before_batch` is told how many rows are done."""
    done = 0
    while batch := dict(islice(rows, BUCKETS_IN_BATCH)):
        before_batch(done)
        done += len(batch)
        if only_lacking and holds(table, iter(batch.items()), ()):
            continue
        table.write(batch, at)
        if not holds(table, iter(batch.items()), WRITER_WAITS):
            raise VersionError(
                "the online store did not keep what was written, so the live version stays. "
                "Check its free memory and the clocks of the machines that write, then retry."
            )


def holds(table: OnlineTable, rows: Rows, waits: Sequence[float]) -> bool:
    while batch := dict(islice(rows, BUCKETS_IN_BATCH)):
        names = {name: name for name in batch}
        same = fetch.rows(names, lambda name, row: row == batch[name] or None, waits)
        if len(fetch.run(table, same)) < len(batch):
            return False
    return True


def blank_rows(table: OnlineTable, pointer: Pointer) -> Rows:
    """One byte for each bucket on a pointer's shelf: the nearest that a store gets to deleting."""
    if contents := fetch.run(table, fetch.contents_of(pointer, ())):
        yield from ((pointer.name(place), b"-") for place in (*contents.places, CONTENTS))
