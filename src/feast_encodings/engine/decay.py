"""Exponential decay that stays finite over any number of half-lives.

A label's weight grows with its time, so that sums need no updating, and a reader scales the sum
down to its cutoff. Doubles cannot hold that growth for long, so time is cut into *eras*, each
with its own scale. An era starts with a copy of the last sixth of the one before; a label older
than that weighs under 2^-128 of any label in the era.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.evidence import number
from feast_encodings.engine.sql import Dialect, stacked

HALF_LIVES_IN_ERA = 768
_CENTRE = HALF_LIVES_IN_ERA // 2
_ELAPSED = f"(time + {-FIRST_INSTANT})"


@dataclass(frozen=True)
class Decay:
    half_life: timedelta

    @property
    def _era(self) -> int:
        return min(HALF_LIVES_IN_ERA * nanoseconds(self.half_life), 2**63 - 1)

    def _half_lives(self, duration: str) -> str:
        return f"CAST({duration} AS DOUBLE) / {number(nanoseconds(self.half_life))}"

    def eras(self, labels: str, dialect: Dialect) -> str:
        """The labels with their `era` and `growth`; copies into the next era are not `native`."""
        era = f"({_ELAPSED} {dialect.whole_division} {self._era})"
        offset = f"{_ELAPSED} % {self._era}"
        return stacked(
            f"SELECT *, {era} AS era, {self._growth(offset)} AS growth, true AS native "
            f"FROM {labels}",
            f"SELECT *, {era} + 1, {self._growth(f'{offset} - {self._era}')}, false "
            f"FROM {labels} WHERE {offset} >= {self._era - self._era // 6}",
        )

    def _growth(self, offset: str) -> str:
        return f"pow(2e0, {self._half_lives(offset)} - {_CENTRE})"

    def at_cutoff(self, state: str, era: str, once: Callable[[str], str]) -> str:
        """A sum of grown weights, as a reader at `cutoff` weighs it."""
        age = self._half_lives(f"cutoff + {-FIRST_INSTANT} - CAST({era} AS BIGINT) * {self._era}")
        # In two parts: the whole factor underflows long before the product does.
        power = once(f"{_CENTRE} - {age}")
        half = f"floor({power} / 2)"
        return f"{state} * {once(f'pow(2e0, {half})')} * {once(f'pow(2e0, {power} - {half})')}"
