"""The three ways in which labels become visible to a row.

A label's `position`, which is its time, fold or rank, puts it in a numbered *slot*. A row's state
is an aggregate of just the slots that it may see. Nothing that can round is ever subtracted, so a
hidden label leaves no trace, not even a rounding error.
"""

import math
from dataclasses import dataclass

from feast_encodings.common.sql import floor_divide
from feast_encodings.definitions.clock import LAST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import Horizon

NO_FOLD = -1
NEVER = 2**63 - 1


@dataclass(frozen=True)
class Timeline:
    """A row sees the labels whose position is before its cutoff, a multiple of `step`."""

    step: int
    #: Whether labels have an `until`, the position of the one that replaces them.
    is_revised: bool = False
    #: Whether they are known to be whole numbers that weigh 1, whose sums cannot round.
    is_whole: bool = False

    def end(self, horizon: Horizon) -> str:
        """The slot from which a revised label no longer counts, or NEVER."""
        end = "until"
        if horizon.window:
            end = f"least(until, position + {nanoseconds(horizon.window)})"
        return f"if({end} < {LAST_INSTANT}, {floor_divide(end, self.step)} + 1, {NEVER})"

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
    #: Whether every label is known to be from before it.
    sees_all: bool = False

    def slot(self, horizon: Horizon) -> str:
        return "0"

    def needs_positions(self, horizon: Horizon) -> bool:
        return bool(not self.sees_all or horizon.window or horizon.half_life)

    @property
    def last_slot(self) -> int:
        """Of those that it sees on a Timeline. Only the end of time is no multiple of `step`."""
        return -(-self.cutoff // self.step)

    def condition(self, horizon: Horizon) -> str:
        if not horizon.window:
            return f"position < {self.cutoff}"
        start = self.cutoff - nanoseconds(horizon.window)
        return f"position < {self.cutoff} AND position >= {start}"


Visibility = Timeline | OtherFolds | AtCutoff
