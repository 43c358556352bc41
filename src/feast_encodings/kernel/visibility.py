"""The three ways in which labels become visible to a row.

A label's `position`, which is its time, fold or rank, puts it in a numbered *slot*. A row's state
is an aggregate of just the slots that it may see. Nothing that can round is ever subtracted, so a
hidden label leaves no trace, not even a rounding error.
"""

import math
from dataclasses import dataclass

from feast_encodings.common.sql import floor_divide
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.evidence import Horizon

NO_FOLD = -1


@dataclass(frozen=True)
class Timeline:
    """A row sees the labels whose position is before its cutoff, a multiple of `step`."""

    step: int
    #: Whether labels have an `until`, the position of the one that replaces them.
    is_revised: bool = False

    def slot_width(self, horizon: Horizon) -> int:
        """Labels enter and leave a window only at multiples of this."""
        return math.gcd(self.step, nanoseconds(horizon.window)) if horizon.window else self.step

    def slot(self, horizon: Horizon) -> str:
        return f"{floor_divide('position', self.slot_width(horizon))} + 1"

    def frame(self, horizon: Horizon) -> str:
        if not horizon.window:
            return "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
        slots = nanoseconds(horizon.window) // self.slot_width(horizon)
        return f"RANGE BETWEEN {slots - 1} PRECEDING AND CURRENT ROW"


@dataclass(frozen=True)
class OtherFolds:
    """A row sees the labels whose position, one of `count` folds from 0, is not its own."""

    count: int
    of_one_row: bool = False
    step = 1

    def slot(self, horizon: Horizon) -> str:
        return "position"


@dataclass(frozen=True)
class AtCutoff:
    """Every row sees the labels whose position is before one cutoff."""

    cutoff: int
    #: From one cutoff of the scheme to the next.
    step: int = 1

    def slot(self, horizon: Horizon) -> str:
        return "0"

    def condition(self, horizon: Horizon) -> str:
        if not horizon.window:
            return f"position < {self.cutoff}"
        start = self.cutoff - nanoseconds(horizon.window)
        return f"position < {self.cutoff} AND position >= {start}"


Visibility = Timeline | OtherFolds | AtCutoff
