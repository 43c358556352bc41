"""What an SQL engine must do for us."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Self, TypeVar

import pyarrow as pa

from feast_encodings.engine.sql import Dialect, stacked
from feast_encodings.engine.state import StateQuery

Item = TypeVar("Item")
Result = TypeVar("Result")
_numbers = count()

#: Up to here, a row for each slot is a small table.
FEW_SLOTS = 1_000_000


class Backend(ABC):
    """Tables are known by name and last until `close`. Functions may run on other machines."""

    dialect: Dialect
    #: Without one, `latest` takes only distinct pairs of `code` and `tick`.
    has_as_of_join = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def new_name(self) -> str:
        return f"encodings_{next(_numbers)}"

    def state(self, query: StateQuery, slots: tuple[int, int]) -> str:
        """The SQL of a state query whose slots are in this range."""
        return query.sql

    def shard_count(self, *tables: str) -> int:
        """Into how many parts the categories must be split, for a query on these to fit."""
        return 1

    def shards(self, sql: str, count: int) -> list[str]:
        """The result split by `code`, alike for every query. Each can follow FROM."""
        return [f"({sql})"]

    @staticmethod
    def union(tables: Sequence[str]) -> str:
        each = (f"SELECT * FROM {table}" for table in tables)
        return tables[0] if len(tables) == 1 else f"({stacked(*each)})"

    def side_by_side(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For work in this process that runs queries which do not depend on each other."""
        return list(map(work, items))

    def sums_are_done(self) -> None:  # noqa: B027
        """From here on no query adds floats up, so rows may be read in any order."""

    @abstractmethod
    def run(self, tasks: Sequence[Callable[[], Result]], *, heavy: bool) -> list[Result]:
        """A heavy task needs a whole batch's worth of memory."""

    @abstractmethod
    def load(self, feeds: Sequence[Callable[[], Iterable[pa.Table]]], schema: pa.Schema) -> str: ...

    @abstractmethod
    def table(self, sql: str) -> str: ...

    @abstractmethod
    def map(self, sql: str, function: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> str:
        """Apply a function to the result, batch by batch."""

    @abstractmethod
    def each_part(
        self, table: str, parts: int, function: Callable[[pa.Table], Result]
    ) -> dict[int, Result]:
        """Apply a function to the rows, if any, of each value of the column `part`, from 0."""

    @abstractmethod
    def latest(
        self, readers: str, slot: str, state: str, columns: Sequence[str], slots: tuple[int, int]
    ) -> str:
        """SQL for `readers` with these columns of their code's last state row up to `slot`."""

    @abstractmethod
    def collect(self, sql: str) -> pa.Table:
        """For small results only."""

    @abstractmethod
    def drop(self, *tables: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
