"""What an executor must do.

A large job is a chain of steps that send each other tables. Each table goes into a *box*, to an
*address*. The next step is called once for each address, with all that was sent there, always in
the same order, so that sums repeat. Steps may run on other machines.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple, Self, TypeVar

import pyarrow as pa

Address = tuple[int, ...]
Result = TypeVar("Result")

_boxes = count()


class Message(NamedTuple):
    box: int
    address: Address
    #: What the table is, where an address gets several sorts.
    tag: str
    table: pa.Table


class Inbox(NamedTuple):
    address: Address
    #: Each message's sender, tag and table.
    mail: list[tuple[Address, str, pa.Table]]

    def tables(self, tag: str) -> list[pa.Table]:
        return [table for _, own, table in self.mail if own == tag]

    def table(self, tag: str) -> pa.Table:
        return pa.concat_tables(self.tables(tag))


Task = Callable[[], Iterable[Message]]
Work = Callable[[Inbox], Iterable[Message]]


class Executor(ABC):
    """Each call that sends messages names the boxes that they go `into`."""

    #: About as many rows as one address should get.
    rows_in_part: int

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def box(self) -> int:
        return next(_boxes)

    @abstractmethod
    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        """A heavy task needs a whole batch of the source in memory."""

    @abstractmethod
    def start(self, tasks: Sequence[Task], into: Sequence[int]) -> None:
        """The nth task sends from the address (n,)."""

    @abstractmethod
    def send(self, tasks: Iterable[Task], into: Sequence[int]) -> None:
        """The same, for tasks that must run in this process."""

    @abstractmethod
    def step(self, box: int, work: Work, into: Sequence[int]) -> None: ...

    @abstractmethod
    def results(self, box: int, work: Callable[[Inbox], Result]) -> Iterator[Result]:
        """One for each address, in their order."""

    @abstractmethod
    def drop(self, *boxes: int) -> None:
        """These will not be read again."""

    @abstractmethod
    def close(self) -> None: ...


def pack(table: pa.Table, sink: pa.NativeFile) -> None:
    """Not compressed: that took a quarter of a large job's time."""
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def packed(table: pa.Table) -> pa.Buffer:
    pack(table, sink := pa.BufferOutputStream())
    return sink.getvalue()


def unpacked(content: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
