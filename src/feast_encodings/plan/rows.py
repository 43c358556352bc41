"""The rows to encode."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from feast_encodings.common.arrays import Column, Ints, to_numpy
from feast_encodings.errors import RequestError
from feast_encodings.labels.labels import EVENT
from feast_encodings.labels.timestamps import read_times


class Rows(Protocol):
    def column(self, name: str, role: str) -> Column: ...

    def times(self) -> Ints: ...


@dataclass(frozen=True)
class TableRows:
    table: pa.Table
    time: str = EVENT
    #: For a key's column, the one of the table that stands for it.
    aliases: Mapping[str, str] = field(default_factory=dict)

    def column(self, name: str, role: str) -> Column:
        name = self.aliases.get(name, name)
        if name not in self.table.column_names:
            raise RequestError(f"the rows have no column '{name}', which is {role}. Add it.")
        return self.table[name]

    def times(self) -> Ints:
        if self.time == EVENT:
            return to_numpy(self.table[EVENT])
        return required_times(self.time, self.column(self.time, "their time"))


def required_times(name: str, column: Column, first_row: int = 0) -> Ints:
    times, present = read_times(name, column)
    if not present.all():
        raise RequestError(
            f"'{name}' is null in row {first_row + present.argmin()} of the entity frame, counting "
            f"from 0, and in {(~present).sum() - 1:,} more. Give each row a time, or drop those."
        )
    return times
