"""A follower's state at one cutoff, as formulas read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Floats, Ints, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import Measure
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.formulas import Formulas
from feast_encodings.kernel.memories import Memories
from feast_encodings.kernel.state import state_of
from feast_encodings.kernel.visibility import AtCutoff
from feast_encodings.kernel.windows import Windows
from feast_encodings.plan.piles import among, by_code
from feast_encodings.plan.summaries import Subject


@dataclass(frozen=True)
class Standing:
    """It never changes, so another thread can read it."""

    encoding: Encoding
    database: Database
    cutoff: int
    formulas: Mapping[Columns, Formulas]
    measures: Mapping[Subject, Sequence[Measure]]
    #: For each key, the categories by code.
    tokens: Mapping[Columns, pa.ChunkedArray]
    #: Their `code` is a pile's id. A memory's is that of its category's first pile.
    cells: Mapping[Subject, pa.Table]

    def state(self, subject: Subject) -> Windows | Memories:
        at = AtCutoff(self.cutoff, self.encoding.scheme.step)
        return state_of(subject[1], self.measures[subject], at, self.encoding.target, self.database)

    def of_categories(self, key: Columns, codes: Ints, origin: int) -> dict[str, Floats]:
        """For formulas, with ages as of the time `origin`."""
        found: dict[str, Floats] = {}
        for subject in (s for s in self.cells if s[0] == key and s[1].level is Level.CATEGORY):
            cells = by_code(self.cells[subject])
            finder = self.state(subject).finder(cells.filter(among(to_numpy(cells["code"]), codes)))
            seen = finder.seen(Asks.at(codes, origin))
            found |= {name: to_numpy(each).astype(float) for name, each in seen.items()}
        return {name: found[name] for name in self.formulas[key].columns(Level.CATEGORY)}

    def shared(self) -> dict[Columns, dict[str, float]]:
        """For each key, the state that is not a category's own."""
        found: dict[Columns, dict[str, float]] = {key: {} for key in self.tokens}
        for (key, scope), cells in self.cells.items():
            if scope.level is not Level.CATEGORY:
                seen = (
                    self.state((key, scope))
                    .finder(by_code(cells))
                    .seen(Asks.at(np.zeros(1, int), self.cutoff))
                )
                for each in [key] if key else self.tokens:
                    found[each] |= {name: float(to_numpy(one)[0]) for name, one in seen.items()}
        return found
