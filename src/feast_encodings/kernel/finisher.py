"""Terms from categories' state that was put aside earlier. Only its ages have moved since."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from feast_encodings.common.arrays import Floats
from feast_encodings.definitions.evidence import Level
from feast_encodings.kernel.formulas import Formulas


class Finisher:
    """`shared` is the state that is not a category's own, as of the cutoff. That is `elapsed`
    nanoseconds after the time at which the categories' ages were measured."""

    def __init__(
        self, formulas: Formulas, shared: Mapping[str, float | None], elapsed: int
    ) -> None:
        own, others = formulas.columns(Level.CATEGORY), (Level.OVERALL, Level.ACROSS)
        self.names, self.columns, self._program = formulas.names, list(own), formulas.program()
        self._ageing = [float(elapsed * is_age) for is_age in own.values()]
        values = (shared[name] for name in formulas.columns(*others))
        self._shared = [math.nan if value is None else value for value in values]

    def terms(self, state: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, self.rows(state).T, strict=True))

    def rows(self, state: Floats) -> Floats:
        """A row of `names` for each row of `columns`."""
        found = self._of_one(state[0].tolist()) if len(state) == 1 else None
        return self._of_many(state).T if found is None else found

    def _of_many(self, state: Floats) -> Floats:
        found = np.empty((len(self.names), len(state)))
        with np.errstate(all="ignore"):
            terms = self._program.of_arrays(*np.add(state, self._ageing).T, *np.array(self._shared))
        for row, values in zip(found, terms, strict=True):
            row[:] = values
        return found

    def _of_one(self, state: Sequence[float]) -> Floats | None:
        own = map(float.__add__, state, self._ageing)
        try:
            return np.array([self._program.of_floats(*own, *self._shared)])
        except (ArithmeticError, ValueError):
            return None
