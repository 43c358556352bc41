"""Exponential decay that stays finite over any number of half-lives.

A label's weight grows with its time, so that sums need no updating, and a row scales the sum down
to its cutoff. Doubles cannot hold that growth for long, so time is cut into *eras*, each with its
own scale. A sum from one era is carried into the next, where it soon weighs nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from feast_encodings.common.sql import stacked
from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import number

HALF_LIVES_IN_ERA = 768
_CENTRE = HALF_LIVES_IN_ERA // 2
#: What a label weighs at the start of its era.
FIRST_GROWTH = 2.0**-_CENTRE
_ELAPSED = f"(position + {-FIRST_INSTANT})"


@dataclass(frozen=True)
class Decay:
    half_life: timedelta

    @property
    def era(self) -> int:
        """Its longest span, in nanoseconds."""
        return min(HALF_LIVES_IN_ERA * nanoseconds(self.half_life), 2**63 - 1)

    def growth(self, since_start_of_era: str) -> str:
        half_lives = f"CAST({since_start_of_era} AS DOUBLE) / {number(nanoseconds(self.half_life))}"
        return _power_of_two(f"{half_lives} - {_CENTRE}")

    def eras(self, labels: str) -> str:
        """The labels with their `era` and `growth`, for aggregates that cannot carry a sum over.

        Each era starts with a copy of the last sixth of the one before; an older label weighs under
        2^-128 of any in the era. Those copies are not `native`.
        """
        era, offset = f"({_ELAPSED} // {self.era})", f"{_ELAPSED} % {self.era}"
        return stacked(
            f"SELECT *, {era} AS era, {self.growth(offset)} AS growth, true AS native "
            f"FROM {labels}",
            f"SELECT *, {era} + 1, {self.growth(f'{offset} - {self.era}')}, false "
            f"FROM {labels} WHERE {offset} >= {self.era - self.era // 6}",
        )

    def at_cutoff(self, state: str, age: str, once: Callable[[str], str]) -> str:
        """A sum of grown weights, as it weighs `age` nanoseconds after the start of its era."""
        half_lives = f"CAST({age} AS DOUBLE) / {number(nanoseconds(self.half_life))}"
        # In two halves: the whole factor underflows long before the product does.
        half = once(_power_of_two(f"({_CENTRE} - {half_lives}) / 2"))
        return f"{state} * {half} * {half}"


def _power_of_two(exponent: str) -> str:
    return f"exp(({exponent}) * ln(2e0))"  # twice as fast as pow
