"""Cutting categories into parts that each fit in memory, and what travels to a part.

Between steps, a category goes by its token, as integer codes mean nothing outside their batch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Ints, coded, contiguous, in_order, to_numpy
from feast_encodings.common.database import shared_database
from feast_encodings.definitions.features import Feature
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.target import Target
from feast_encodings.errors import DataError, EncodingError
from feast_encodings.execute.executor import Address, Executor, Inbox, Message
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import TOKEN, values_of
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.labels import TIME, Labels
from feast_encodings.labels.revisions import stands
from feast_encodings.plan.vocabulary import numbered_keys, vocabularies

MOST_NUMBERED = 5_000_000
NUMBER = ":number"


@dataclass(frozen=True)
class Split:
    """Which part gets each category and slot.

    Most categories go whole to one of `count` parts, by hash. A *hot* one has too many labels for
    that, so it gets parts of its own, cut at its `bounds` in slots.
    """

    count: int
    hot: Sequence[bytes] = ()
    bounds: Sequence[np.ndarray] = ()
    hash_version: str = duckdb.__version__

    def parts(self, tokens: pa.ChunkedArray, slots: pa.ChunkedArray | None = None) -> Ints:
        if self.hash_version != duckdb.__version__:
            raise EncodingError("the driver and the executors need the same version of DuckDB.")
        parts = np.zeros(len(tokens), np.int64)
        if self.count > 1:
            query = f"SELECT CAST(hash(code) % {self.count} AS BIGINT) FROM t"
            parts += to_numpy(shared_database().query(query, t=pa.table({"code": tokens}))[0])
        if self.hot and slots is not None:
            which = to_numpy(pc.index_in(tokens, pa.array(self.hot, TOKEN)).fill_null(-1))
            first = self.count
            for number, bounds in enumerate(self.bounds):
                rows = np.flatnonzero(which == number)
                parts[rows] = first + np.searchsorted(bounds, to_numpy(slots.take(rows)))
                first += len(bounds) + 1
        return parts

    @classmethod
    def of(cls, sample: pa.Table, rows: int, most: int) -> "Split":
        """From a sample of labels: each one's `code`, `slot`, and how many it `stands_for`."""
        tokens, codes = coded(sample["code"])
        weights = to_numpy(sample["stands_for"])
        sizes = np.bincount(codes, weights, len(tokens))
        hot, bounds = np.flatnonzero(sizes > most / 2), []
        for code in hot:
            slots, own = to_numpy(sample["slot"].filter(codes == code)), weights[codes == code]
            order = np.argsort(slots, kind="stable")
            cuts = np.flatnonzero(np.diff(np.cumsum(own[order]) // (most / 2)))
            bounds.append(np.unique(slots[order][cuts]))
        return cls(rows // most + 1, tokens.take(hot).to_pylist(), bounds)


def cut(table: pa.Table, parts: Ints) -> Iterator[tuple[int, pa.Table]]:
    """The rows of each part that has any."""
    parts, order = in_order(parts)
    starts = np.flatnonzero(np.diff(parts, prepend=-1))
    table = table.take(order) if len(starts) > 1 else table
    for start, end in pairwise([*starts, len(parts)]):
        yield int(parts[start]), table.slice(start, end - start)


def sent(box: int, prefix: Address, tag: str, table: pa.Table, parts: Ints) -> Iterator[Message]:
    return (Message(box, (*prefix, part), tag, rows) for part, rows in cut(table, parts))


def counted(box: int, tag: str, count: int) -> Message:
    return Message(box, (), tag, pa.table({"n": [count]}))


def gathered(executor: Executor, box: int) -> Inbox:
    """All that was sent to a box with one address."""
    return next(executor.results(box, lambda inbox: inbox), Inbox((), []))


def total(inbox: Inbox, tag: str) -> int:
    """Of what was `counted`."""
    return sum(table["n"][0].as_py() for table in inbox.tables(tag))


def replaced(table: pa.Table, name: str, column: pa.Array | Ints) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, [contiguous(column)])


def tokens_for(labels: Labels, key: Columns) -> pa.Array:
    """By code."""
    return labels.coded(key)[0].tokens


def recoded(tables: Sequence[pa.Table]) -> tuple[pa.Array, list[pa.Table]]:
    """The distinct tokens of some tables, and the tables with integer codes in their place."""
    chunks = [chunk for table in tables for chunk in table["code"].chunks]
    tokens, codes = coded(pa.chunked_array(chunks, TOKEN))
    each = np.split(codes, np.cumsum([len(table) for table in tables])[:-1])
    return tokens, [replaced(table, "code", own) for table, own in zip(tables, each, strict=False)]


def large_vocabularies(
    features: list[Feature],
    kinds: Mapping[str, Kind],
    target: Target,
    earlier: Mapping[Columns, pa.Table],
    all_feeds: Callable[[], Sequence[Feed]],
    executor: Executor,
) -> dict[Columns, tuple[pa.Table, pa.Table]]:
    """For each key with an ordinal code: its vocabulary, and each category with its NUMBER.

    Only each category's first label comes to this process.
    """
    if not (keys := numbered_keys(features)):
        return {}
    feeds, box = all_feeds(), executor.box()
    split = Split(min(len(feeds), 64))

    def firsts(rows: pa.Table) -> pa.Table:
        return shared_database().query(
            "SELECT code, min(time) AS time FROM t GROUP BY code", t=rows
        )

    def of_feed(feed: Feed) -> Iterator[Message]:
        for labels in (each.where(stands(each)) for each in feed()):
            for number, key in enumerate(keys):
                found = firsts(pa.table({"code": labels.coded(key)[1], "time": labels.times}))
                found = replaced(found, "code", tokens_for(labels, key).take(found["code"]))
                yield from sent(box, (number,), "", found, split.parts(found["code"]))

    executor.start([partial(of_feed, feed) for feed in feeds], [box])
    parts = list(executor.results(box, lambda inbox: (inbox.address[0], firsts(inbox.table("")))))
    found = {}
    for number, key in enumerate(keys):
        empty = pa.table({"code": pa.nulls(0, TOKEN), "time": pa.nulls(0, pa.int64())})
        first = pa.concat_tables([empty, *(t.cast(empty.schema) for n, t in parts if n == number)])
        if len(first) > MOST_NUMBERED:
            raise DataError(
                f"an ordinal Code numbers up to {MOST_NUMBERED:,} categories, and {key} has more. "
                "Use Code('hash', buckets=...)."
            )
        table = values_of(first["code"], {name: kinds[name] for name in key})
        labels = Labels(table.append_column(TIME, first["time"]), kinds, target)
        own = [feature for feature in features if feature.key.grouping == key]
        vocabulary = vocabularies(own, labels, earlier)[key]
        numbers = vocabulary.numbers.astype(float)
        found[key] = vocabulary.table, labels.coded(key)[0].table.append_column(NUMBER, [numbers])
    return found
