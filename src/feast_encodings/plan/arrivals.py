"""All that a follower has read, and which labels begin or cease to count at each cutoff."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import to_numpy
from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT
from feast_encodings.definitions.target import Target
from feast_encodings.keys.kinds import Kind
from feast_encodings.labels.labels import TIME, Labels
from feast_encodings.labels.revisions import Change, resolved
from feast_encodings.plan import label_file
from feast_encodings.plan.label_file import ROW, LabelFile

#: Stands for the name of `event_id`, as SQL gets none of the user's names.
_ID = "__id"


class Arrivals:
    def __init__(self, schema: pa.Schema, kinds: Mapping[str, Kind], target: Target) -> None:
        self._schema = schema.append(pa.field(ROW, pa.int64()))
        self._kinds, self._target = kinds, target
        self._file = LabelFile(self._renamed(schema.empty_table()).schema)
        #: The last cutoff, how many rows there were then, and the first time that it did not pass.
        self._cutoff, self._rows, self._next_time = FIRST_INSTANT, 0, FIRST_INSTANT

    def add(self, table: pa.Table) -> None:
        self._file.add(self._renamed(table))
        self._next_time = min(self._next_time, int(to_numpy(table[TIME]).min(initial=LAST_INSTANT)))

    def are_due(self, cutoff: int) -> bool:
        return self._next_time < cutoff

    def changes(self, cutoff: int) -> Iterator[Change]:
        """Since the last cutoff. A label that one adds, a later one may remove."""
        passed = f"{ROW} < {self._rows} AND {TIME} < {self._cutoff}"
        for due in self._due(cutoff):
            met = due.slice(0, 0)
            if event_id := self._target.event_id:
                is_known = f"{TIME} < {cutoff} AND ({ROW} < {due[ROW][0].as_py()} OR {passed})"
                met = self._where(f"{is_known} AND {_ID} IN (FROM ids)", ids=due.select([event_id]))
            old = self._counting(met, cutoff)
            new = self._counting(pa.concat_tables([met, due]).combine_chunks(), cutoff)
            was, is_now = to_numpy(old.table[ROW]), to_numpy(new.table[ROW])
            yield Change(old.where(~np.isin(was, is_now)), new.where(~np.isin(is_now, was)))
        first = f"SELECT coalesce(min({TIME}), {LAST_INSTANT}) FROM labels WHERE {TIME} >= {cutoff}"
        self._next_time = self._file.query(first)[0][0].as_py()
        self._cutoff, self._rows = cutoff, self._file.rows

    def _due(self, cutoff: int) -> Iterator[pa.Table]:
        """In order, the rows that it is the first to pass. Without an OR, DuckDB skips the rest."""
        start, limit = 0, f"LIMIT {label_file.LABELS_AT_ONCE}"
        for end, since in ((self._rows, self._cutoff), (self._file.rows, FIRST_INSTANT)):
            is_due = f"{ROW} < {end} AND {TIME} >= {since} AND {TIME} < {cutoff}"
            while len(rows := self._where(f"{is_due} AND {ROW} >= {start} {limit}")):
                yield rows
                start = rows[ROW][-1].as_py() + 1
            start = end

    def _where(self, condition: str, **tables: pa.Table) -> pa.Table:
        """In the order of ROW, which DuckDB keeps where there is no join."""
        tables = {name: self._renamed(table) for name, table in tables.items()}
        found = self._file.query(f"FROM labels WHERE {condition}", **tables)
        return found.rename_columns(self._schema.names).cast(self._schema)

    def _renamed(self, table: pa.Table) -> pa.Table:
        names = (_ID if name == self._target.event_id else name for name in table.column_names)
        return table.rename_columns(list(names))

    def _counting(self, table: pa.Table, cutoff: int) -> Labels:
        return resolved(Labels(table, self._kinds, self._target)).before(cutoff)
