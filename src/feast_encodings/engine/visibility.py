"""The three ways in which labels become visible to readers.

A label falls in a numbered *slot*, and so does a reader. The reader's state is an aggregate of
just the slots that it may see. No label's value is ever subtracted, so a hidden one cannot leave a
trace, not even a rounding error.
"""

import math
from dataclasses import dataclass

from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.evidence import Horizon
from feast_encodings.engine.sql import Dialect

NO_FOLD = -1


@dataclass(frozen=True)
class Timeline:
    """A reader sees the labels whose `time` is before its cutoff, a multiple of `step`."""

    step: int

    def slot_width(self, horizon: Horizon) -> int:
        """Labels enter and leave a window only at multiples of this."""
        return math.gcd(self.step, nanoseconds(horizon.window)) if horizon.window else self.step

    def slot(self, horizon: Horizon, dialect: Dialect) -> str:
        return f"{dialect.floor_divide('time', self.slot_width(horizon))} + 1"

    def frame(self, horizon: Horizon) -> str:
        if not horizon.window:
            return "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
        slots = nanoseconds(horizon.window) // self.slot_width(horizon)
        return f"RANGE BETWEEN {slots - 1} PRECEDING AND CURRENT ROW"


@dataclass(frozen=True)
class OtherFolds:
    """A reader sees the labels whose `fold`, one of `count` from 0, is not its own."""

    count: int
    of_one_row: bool = False
    step = 1

    def slot(self, horizon: Horizon, dialect: Dialect) -> str:
        return "fold"


@dataclass(frozen=True)
class AtCutoff:
    """Every reader sees the labels whose `time` is before one cutoff."""

    cutoff: int
    step = 1

    def slot(self, horizon: Horizon, dialect: Dialect) -> str:
        return "0"

    def condition(self, horizon: Horizon) -> str:
        if horizon.window:
            return f"time < {self.cutoff} AND time >= {self.cutoff - nanoseconds(horizon.window)}"
        return f"time < {self.cutoff}"


Visibility = Timeline | OtherFolds | AtCutoff
