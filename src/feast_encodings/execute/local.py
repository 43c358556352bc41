"""This machine as an executor. Messages stay in memory up to a share of the limit, and then go to
temporary files."""

import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from feast_encodings.common import machine, scratch
from feast_encodings.common.parallel import in_turn
from feast_encodings.errors import StorageError
from feast_encodings.execute.executor import (
    Address,
    Executor,
    Inbox,
    Message,
    Result,
    Task,
    Work,
    pack,
    unpacked,
)

_BYTES_FOR_ROW, _BYTES_FOR_THREAD = 450, 500_000_000


class _Spilled(NamedTuple):
    path: str
    offset: int
    size: int

    def read(self) -> pa.Table:
        with pa.OSFile(self.path) as file:
            return unpacked(file.read_at(self.size, self.offset))


class Local(Executor):
    def __init__(self, memory: int) -> None:
        self.threads = max(min(machine.cores(), memory // _BYTES_FOR_THREAD), 1)
        self.rows_in_part = min(memory // self.threads // _BYTES_FOR_ROW, 1_000_000)
        self.room = memory // 8
        self._boxes: dict[int, dict[Address, list[tuple[Address, str, pa.Table | _Spilled]]]] = {}
        self._lock, self._name = threading.Lock(), uuid.uuid4().hex

    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        return [task() for task in tasks] if heavy else list(in_turn(tasks, self.threads))

    def start(self, tasks: Sequence[Task], into: Sequence[int]) -> None:
        self.send(tasks, into)

    def send(self, tasks: Iterable[Task], into: Sequence[int]) -> None:
        kept = (partial(lambda task: self._kept(task()), task) for task in tasks)
        for number, messages in enumerate(in_turn(kept, self.threads)):
            self._deliver((number,), messages)

    def step(self, box: int, work: Work, into: Sequence[int]) -> None:
        for sent in self.results(box, lambda inbox: (inbox.address, self._kept(work(inbox)))):
            self._deliver(*sent)

    def results(self, box: int, work: Callable[[Inbox], Result]) -> Iterator[Result]:
        def open_and_work(address: Address) -> Result:
            mail = sorted(self._boxes[box][address], key=lambda each: each[0])
            tables = [(s, tag, t.read() if isinstance(t, _Spilled) else t) for s, tag, t in mail]
            return work(Inbox(address, tables))

        addresses = sorted(self._boxes.get(box, ()))
        return in_turn((partial(open_and_work, address) for address in addresses), self.threads)

    def drop(self, *boxes: int) -> None:
        kept = [t for box in boxes for mail in self._boxes.pop(box, {}).values() for *_, t in mail]
        self.room += sum(table.nbytes for table in kept if not isinstance(table, _Spilled))
        for path in {table.path for table in kept if isinstance(table, _Spilled)}:
            os.remove(path)

    def close(self) -> None:
        self._boxes.clear()
        for path in scratch.home().glob(f"{self._name}-*"):
            path.unlink()

    def _kept(self, messages: Iterable[Message]) -> list[Message]:
        """With one file for each box, so that a box can be dropped by itself."""
        kept, files = [], {}
        with ExitStack() as stack:
            for message in messages:
                with self._lock:
                    fits = self.room >= (size := message.table.nbytes)
                    self.room -= size if fits else 0
                if not fits:
                    if message.box not in files:
                        path = str(scratch.home() / f"{self._name}-{uuid.uuid4().hex}.arrow")
                        files[message.box] = path, stack.enter_context(pa.OSFile(path, "wb"))
                    message = message._replace(table=_spill(message.table, *files[message.box]))
                kept.append(message)
        return kept

    def _deliver(self, sender: Address, messages: list[Message]) -> None:
        for box, address, tag, table in messages:
            self._boxes.setdefault(box, defaultdict(list))[address].append((sender, tag, table))


def _spill(table: pa.Table, path: str, file: pa.NativeFile) -> _Spilled:
    offset = file.tell()
    try:
        pack(table, file)
    except OSError as error:
        raise StorageError(
            f"could not write a temporary file. Point TMPDIR at a larger disk. {error}"
        ) from None
    return _Spilled(path, offset, file.tell() - offset)
