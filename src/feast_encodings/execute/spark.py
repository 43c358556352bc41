"""Spark as an executor. Each message is one row, with its table as bytes, so Spark shuffles blocks
and never looks at a label. Its executors need this package, the source and the versions."""

import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.errors import PythonException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from feast_encodings import errors
from feast_encodings.common.arrays import regrouped
from feast_encodings.execute.executor import (
    Address,
    Executor,
    Inbox,
    Message,
    Result,
    Task,
    Work,
    packed,
    unpacked,
)

Batches = Iterator[pa.RecordBatch]

_ADDRESS = pa.list_(pa.int64())
_MAIL = pa.schema(
    {
        "box": pa.int64(),
        "address": _ADDRESS,
        "sender": _ADDRESS,
        "number": pa.int64(),
        "tag": pa.string(),
        "content": pa.binary(),
    }
)
ROWS_IN_BATCH = 500_000


class Spark(Executor):
    rows_in_part = 2_000_000

    def __init__(self, session: SparkSession) -> None:
        self.session, self.on_close = session, ExitStack()
        self._boxes: dict[int, list[DataFrame]] = defaultdict(list)

    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        def work(batches: Batches) -> Batches:
            return (_result((n,), tasks[n]()) for n in _numbers(batches))

        return self._collected(self._range(len(tasks)), work)

    def start(self, tasks: Sequence[Task], into: Sequence[int]) -> None:
        def work(batches: Batches) -> Batches:
            return (row for n in _numbers(batches) for row in _rows((n,), tasks[n]()))

        self._post(self._range(len(tasks)).mapInArrow(work, from_arrow_schema(_MAIL)), into)

    def send(self, tasks: Iterable[Task], into: Sequence[int]) -> None:
        rows = [row for n, task in enumerate(tasks) for row in _rows((n,), task())]
        self._post(self.session.createDataFrame(pa.Table.from_batches(rows, _MAIL)), into)

    def receive(
        self,
        rows: DataFrame,
        work: Callable[[Address, pa.Table], Iterable[Message]],
        into: Sequence[int],
    ) -> None:
        """Start from a DataFrame. The addresses of its batches are in the order of its rows."""

        def each(batches: Batches) -> Batches:
            tables = (pa.Table.from_batches([batch]) for batch in batches)
            for number, table in enumerate(regrouped(tables, ROWS_IN_BATCH)):
                address = _partition(), number
                yield from _rows(address, work(address, table.combine_chunks()))

        mail = rows.mapInArrow(each, from_arrow_schema(_MAIL))
        with explained():  # rows that were computed again could fall into other batches
            self._post(mail.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY), into, keep=False)

    def step(self, box: int, work: Work, into: Sequence[int]) -> None:
        def each(batches: Batches) -> Batches:
            return (row for inbox in _inboxes(batches) for row in _rows(inbox.address, work(inbox)))

        self._post(self._sorted(box).mapInArrow(each, from_arrow_schema(_MAIL)), into)

    def results(self, box: int, work: Callable[[Inbox], Result]) -> Iterator[Result]:
        def each(batches: Batches) -> Batches:
            return (_result(inbox.address, work(inbox)) for inbox in _inboxes(batches))

        return iter(self._collected(self._sorted(box), each))

    def frame(self, box: int, work: Callable[[Inbox], pa.Table], schema: StructType) -> DataFrame:
        """The results as one DataFrame, in order, on the cluster."""

        def each(batches: Batches) -> Batches:
            return (
                batch for inbox in _inboxes(batches) for batch in work(inbox).to_batches(50_000)
            )

        return self._sorted(box, in_ranges=True).mapInArrow(each, schema)

    def rows(
        self, feeds: Sequence[Callable[[], Iterable[pa.Table]]], schema: pa.Schema
    ) -> DataFrame:
        def work(batches: Batches) -> Batches:
            tables = (table for number in _numbers(batches) for table in feeds[number]())
            return (batch for table in tables for batch in table.to_batches(50_000))

        return self._range(len(feeds)).mapInArrow(work, from_arrow_schema(schema))

    def each_partition(self, rows: DataFrame, work: Callable[[Batches], Result]) -> list[Result]:
        return self._collected(
            rows, lambda batches: iter([_result((_partition(),), work(batches))])
        )

    def drop(self, *boxes: int) -> None:
        """Spark computes lazily, so everything stays until `close`."""

    def close(self) -> None:
        self.on_close.close()

    def _post(self, mail: DataFrame, into: Sequence[int], keep: bool = True) -> None:
        if keep:
            self.on_close.callback(mail.persist(StorageLevel.DISK_ONLY).unpersist)
        for box in into:
            self._boxes[box].append(mail.filter(f"box = {box}"))

    def _sorted(self, box: int, in_ranges: bool = False) -> DataFrame:
        empty = [self.session.createDataFrame([], from_arrow_schema(_MAIL))]
        mail = reduce(DataFrame.union, self._boxes[box] or empty)
        spread = mail.repartitionByRange("address") if in_ranges else mail.repartition("address")
        return spread.sortWithinPartitions("address", "sender", "tag", "number")

    def _range(self, count: int) -> DataFrame:
        return self.session.range(count, numPartitions=max(count, 1))

    def _collected(self, rows: DataFrame, work: Callable[[Batches], Batches]) -> list[Any]:
        with explained():
            found = rows.mapInArrow(work, from_arrow_schema(_MAIL)).collect()
        return [pickle.loads(row.content) for row in sorted(found, key=lambda row: row.address)]


@contextmanager
def explained() -> Iterator[None]:
    """Raise an executor's EncodingError as itself."""
    try:
        yield
    except PythonException as error:
        if found := re.findall(r"^feast_encodings\.errors\.(\w+): (.*)", str(error), re.MULTILINE):
            raise getattr(errors, found[-1][0])(found[-1][1]) from None
        raise


def _partition() -> int:
    task = TaskContext.get()
    return int(task.partitionId()) if task else 0


def _numbers(batches: Batches) -> Iterator[int]:
    return (number for batch in batches for number in batch.column(0).to_pylist())


def _rows(sender: Address, messages: Iterable[Message]) -> Batches:
    for number, (box, address, tag, table) in enumerate(messages):
        values = box, address, sender, number, tag, packed(table).to_pybytes()
        yield pa.record_batch([[value] for value in values], schema=_MAIL)


def _result(address: Address, result: object) -> pa.RecordBatch:
    """Pickled only on its way from an executor to the driver."""
    return pa.record_batch([[0], [address], [()], [0], [""], [pickle.dumps(result)]], schema=_MAIL)


def _inboxes(batches: Batches) -> Iterator[Inbox]:
    rows = (row for batch in batches for row in batch.to_pylist())
    for address, mail in groupby(rows, lambda row: tuple(row["address"])):
        yield Inbox(address, [(tuple(m["sender"]), m["tag"], unpacked(m["content"])) for m in mail])
