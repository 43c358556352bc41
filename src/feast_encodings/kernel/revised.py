"""State when labels can be replaced: each cell counts from its slot `until` another.

Most cells last for good, and running sums take those. A step that has any other is a *cut*. The
state is that of a category's labels up to its last cut, which series.py works out anew at each
change, followed by the running state since.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

import numpy as np

from feast_encodings.common.arrays import in_order
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.kernel.memories import Memories, placed
from feast_encodings.kernel.running import changes, running_sums
from feast_encodings.kernel.series import Columns, ranks_within, stacked, taken
from feast_encodings.kernel.visibility import NEVER, Timeline


@dataclass(frozen=True)
class Revisions(Memories):
    #: A cell of an early slot can end in any later one.
    splits_by_slot: ClassVar[bool] = False

    @property
    def _places(self) -> dict[str, str]:
        assert isinstance(self.visibility, Timeline)
        return super()._places | {self._ends: self.visibility.end(self.scope.horizon)}

    @property
    def _ends(self) -> str:
        return f"ends_{nanoseconds(self.scope.horizon.window or timedelta(0))}"

    def _over_time(self, cells: Columns) -> Columns:
        places, order = in_order(placed(cells)[1])
        cells = taken(cells, order[is_seen := (cells[self._ends] > cells["slot"])[order]])
        places, ends = places[is_seen], cells.pop(self._ends)
        runs = all(m.summand or m.inputs for names in self._names.values() for m in names)
        steps = np.cumsum(is_first := changes(places)) - 1
        is_cut = np.zeros(is_first.sum(), bool)
        is_cut[steps[(ends != NEVER) | (not runs)]] = True
        at_cut, cuts = is_cut[steps], np.flatnonzero(is_first & is_cut[steps])
        cuts_so_far = np.cumsum(is_cut)[steps]
        together, in_turn = self._series(in_turn=False), self._series(in_turn=True)

        # The cells of each cut come and go. Its number stands in for their code.
        inside = np.flatnonzero(at_cut)
        own = taken(cells, inside) | {"code": cuts_so_far[inside] - 1}
        members, ending = ranks_within(own["code"]), np.flatnonzero(ends[inside] != NEVER)
        gone = together.nothing(own["code"][ending], ends[inside][ending])
        of_cuts = together.merged(stacked([own, gone]), np.append(members, members[ending]))

        # Between cuts, the state runs on. It stays in order, as no cell is in a stretch's way.
        outside = np.flatnonzero(~at_cut)
        codes, following = cells["code"][outside], cuts_so_far[outside]
        running = super()._over_time(taken(cells, outside) | {"code": codes + following})
        starts = changes(running["code"])
        running |= running_sums({"n": running["n"]}, starts, self.database) | {"code": codes}
        if not len(cuts):
            return running

        # At a cut, the stretch before it joins the labels that came earlier still.
        cut_codes, cut_slots = cells["code"][cuts], cells["slot"][cuts]
        lasts = np.flatnonzero(np.roll(starts, -1) & (following < len(cuts)))
        lasts = lasts[cut_codes[following[lasts]] == codes[lasts]]
        stretches = taken(running, lasts) | {"slot": cut_slots[following[lasts]]}
        turns = np.concatenate([2 * following[lasts], 2 * of_cuts["code"] + 1])
        is_taken = np.zeros(2 * len(cuts), bool)
        is_taken[turns] = True
        numbers = np.zeros(len(is_taken), np.int64)
        numbers[is_taken] = ranks_within(np.repeat(cut_codes, 2)[is_taken])
        of_cuts["code"] = cut_codes[of_cuts["code"]]
        earlier = in_turn.merged(stacked([stretches, of_cuts]), numbers[turns])

        rows = stacked([earlier, running, in_turn.nothing(cut_codes, cut_slots)])
        is_since = np.arange(len(rows["code"])) >= len(earlier["code"])
        return in_turn.paired(rows, rows["code"], is_since)[0]
