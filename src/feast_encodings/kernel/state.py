"""The ways to get from labels to state, and the choice between them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import pyarrow as pa

from feast_encodings.common.database import Database
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.finder import Finder
from feast_encodings.kernel.formulas import Needs
from feast_encodings.kernel.memories import Memories, without_memory
from feast_encodings.kernel.quantiles import RevisedQuantile
from feast_encodings.kernel.queries import derived
from feast_encodings.kernel.revised import Revisions
from feast_encodings.kernel.sums import RunningSums
from feast_encodings.kernel.visibility import AtCutoff, Timeline, Visibility
from feast_encodings.kernel.windows import Windows


class State(Protocol):
    """How some measures are computed. A *cell* stands for labels of one category in one slot."""

    @property
    def inputs(self) -> list[str]:
        """The columns of `prepared` labels that it reads, beside `code`."""

    @property
    def splits_by_slot(self) -> bool:
        """Whether a run of slots can be `collapsed` for rows outside it."""

    @property
    def derived(self) -> Mapping[str, str]:
        """Those of its inputs that `prepared` must compute, as SQL."""

    def cells(self, rows: pa.Table) -> pa.Table:
        """From labels, as few rows as `finder` can do with."""

    def merged(self, cells: pa.Table) -> pa.Table:
        """Cells from several batches, as `finder` needs them."""

    def collapsed(self, cells: pa.Table) -> pa.Table:
        """Each category's cells as one in its last slot, or one for each era."""

    def finder(self, rows: pa.Table) -> Finder:
        """From labels, or from cells."""


def states_for(
    needs: Needs, visibility: Visibility, target: Target, database: Database
) -> list[State]:
    """The needs must be of one level."""
    sums: dict[Scope, Sequence[Measure]] = {}
    memories: dict[Scope, dict[Scope, Sequence[Measure]]] = {}
    states: list[State] = []
    is_revised = isinstance(visibility, Timeline) and visibility.is_revised
    remembered = {without_memory(scope) for scope in needs if scope.horizon.memory}
    for scope, measures in needs.items():
        if isinstance(visibility, Timeline) and is_revised and scope.level is not Level.ACROSS:
            states += [RevisedQuantile(scope, m, visibility) for m in measures if not m.of_cells]
            if not (measures := [measure for measure in measures if measure.of_cells]):
                continue
        is_sums = RunningSums.can_compute(scope, list(measures), visibility)
        # Plain sums come out the same beside a memory, which has sorted their cells already.
        rides = is_sums and scope in remembered and not scope.horizon.half_life
        if scope.horizon.memory or rides or (is_revised and not is_sums):
            memories.setdefault(without_memory(scope), {})[scope] = measures
        elif is_sums:
            sums[scope] = measures
        else:
            states.append(Windows(scope, measures, visibility, target, database))
    make = Revisions if is_revised else Memories
    states += [make(each, visibility, target, database) for each in memories.values()]
    if not sums or isinstance(visibility, AtCutoff):
        return states
    return [RunningSums(sums, visibility, target, database), *states]


def state_of(
    scope: Scope, measures: Sequence[Measure], at: AtCutoff, target: Target, database: Database
) -> Windows | Memories:
    """For one scope at a cutoff, whose cells can be stored."""
    (state,) = states_for({scope: measures}, at, target, database)
    assert isinstance(state, Windows | Memories)
    return state


def prepared(
    labels: pa.Table, states: Iterable[State], target: Target, database: Database
) -> pa.Table:
    """Labels, as `Labels.at` gives them, with what these states derive. It serves every key."""
    if not (columns := {name: sql for state in states for name, sql in state.derived.items()}):
        return labels
    found = derived(labels, columns, target, database)
    return pa.table([*labels.columns, *found.columns], labels.column_names + found.column_names)
