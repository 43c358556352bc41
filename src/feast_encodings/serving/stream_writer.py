"""Putting a follower's state on a shelf of its own, and keeping it up to date there."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np

from feast_encodings.common.arrays import Floats, Ints, contiguous
from feast_encodings.definitions.clock import instant
from feast_encodings.definitions.keys import Columns
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import ABSENT
from feast_encodings.plan.standing import Standing
from feast_encodings.serving import fetch
from feast_encodings.serving.layout import (
    BUCKET_BYTES,
    CONTENTS,
    Contents,
    OnlineTable,
    Place,
    Pointer,
    Section,
    packed,
)
from feast_encodings.serving.reader import Reader
from feast_encodings.serving.stream import HEAD_ROW, Head, delta_place
from feast_encodings.serving.writer import Rows, bodies, write_rows
from feast_encodings.versions.manifest import with_nulls

#: Versions' shelves count up from 0.
_SHELVES = (-1, -2)
#: Every serving process holds the deltas. Past either bound, a new shelf is worth writing.
MOST_DELTAS, LEAST_ROWS = 2_000, 20_000


class StreamWriter:
    """Writes the whole state to the shelf that is not being served. `publish` makes it the one."""

    def __init__(
        self, view: str, table: OnlineTable, now: Standing, kinds: Mapping[str, Kind], spare: int
    ) -> None:
        self._table, self._origin = table, now.cutoff
        self.pointer = Pointer(
            view=view, version="", content=uuid.uuid4().hex, cutoff=instant(now.cutoff), shelf=spare
        )
        self._keys, self._changed = list(now.tokens), 0
        self._deltas = [0] * len(self._keys)
        write_rows(table, self._rows(now, kinds), datetime.now(UTC), lambda done: None)

    def is_worn(self, now: Standing) -> bool:
        categories = sum(map(len, now.tokens.values()))
        return self._changed > max(categories // 4, LEAST_ROWS) or sum(self._deltas) > MOST_DELTAS

    def is_there(self) -> bool:
        """False once the store was flushed, or has let the oldest row expire."""
        return fetch.run(self._table, fetch.bodies(self.pointer, [CONTENTS], (0,))) is not None

    def publish(self, now: Standing, changed: Mapping[Columns, Ints], setbacks: int) -> None:
        rows: dict[str, bytes] = {}
        for key, codes in changed.items():
            section, tokens = self._keys.index(key), now.tokens[key].take(codes)
            (body,) = packed(contiguous(tokens), self._matrix(now, key, codes), [0, len(codes)])
            rows.update(self.pointer.sealed(delta_place(section, self._deltas[section]), body))
            self._deltas[section] += 1
            self._changed += len(codes)
        write_rows(self._table, iter(rows.items()), datetime.now(UTC), lambda done: None)
        head = Head(
            shelf=self.pointer,
            cutoff=instant(now.cutoff),
            setbacks=setbacks,
            deltas=tuple(self._deltas),
            shared=tuple(map(with_nulls, now.shared().values())),
        )
        _write_head(self._table, head.to_bytes())

    def _matrix(self, now: Standing, key: Columns, codes: Ints) -> Floats:
        columns = now.of_categories(key, codes, self._origin).values()
        return np.column_stack(list(columns))

    def _rows(self, now: Standing, kinds: Mapping[str, Kind]) -> Rows:
        sections = []
        for key, tokens in now.tokens.items():
            none = now.of_categories(key, np.array([ABSENT]), self._origin)
            size = tokens.nbytes + len(tokens) * 8 * (len(none) - 1)
            fallbacks = with_nulls({name: float(one[0]) for name, one in none.items()})
            sections.append(
                Section(columns=key, fallbacks=fallbacks, buckets=size // BUCKET_BYTES + 1)
            )
        contents = Contents(definition=now.encoding, kinds=dict(kinds), sections=tuple(sections))
        yield from self.pointer.sealed(CONTENTS, contents.to_bytes())
        for number, section in enumerate(sections):
            tokens = contiguous(now.tokens[section.columns])
            matrix = self._matrix(now, section.columns, np.arange(len(tokens)))
            for bucket, body in bodies(tokens, matrix, section):
                yield from self.pointer.sealed(Place(number, section.buckets, bucket), body)


def spare_shelf(view: str, table: OnlineTable) -> int:
    head = Head.of(table.read([HEAD_ROW])[0], view)
    return _SHELVES[bool(head and head.shelf.shelf == _SHELVES[0])]


def withdraw(table: OnlineTable) -> None:
    """Readers go back to the live version."""
    _write_head(table, b"-")


def _write_head(table: OnlineTable, row: bytes) -> None:
    table.write({HEAD_ROW: row}, datetime.now(UTC))
    Reader.flips += 1
