"""Source rows -> labels: filter, date and check them."""

from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Expanding, Fitted
from feast_encodings.engine.arrays import Floats, Ints, Mask, coded, decoded, to_numpy
from feast_encodings.engine.database import Database
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.labels import LABEL, TIME, Labels
from feast_encodings.engine.matching import ABSENT, Wanted, stored_form, stored_key
from feast_encodings.engine.parallel import in_parallel
from feast_encodings.engine.timestamps import read_times
from feast_encodings.errors import DataError, DefinitionError

_NUMBERS = (Kind.INTEGER, Kind.UNSIGNED, Kind.FLOAT, Kind.FLOAT32, Kind.BOOLEAN)


@dataclass(frozen=True)
class Intake:
    """Reads rows for one definition. `event_time` is the source's timestamp column."""

    encoding: Encoding
    event_time: str
    schema: pa.Schema
    database: Database

    def __post_init__(self) -> None:
        schema = self.schema
        for column, role in self._needed.items():
            if column not in schema.names:
                similar = get_close_matches(column, schema.names, n=1)
                hint = f"Did you mean '{similar[0]}'?" if similar else "Name one that it has."
                raise DefinitionError(
                    f"the source has no column '{column}', which is {role}. {hint} "
                    f"Its columns are: {', '.join(schema.names)}."
                )

    @property
    def _needed(self) -> dict[str, str]:
        return {**self.encoding.columns, self.event_time: "the source's timestamp_field"}

    @property
    def columns(self) -> list[str]:
        """The columns to read. One too many is harmless, so `where` need not be parsed."""
        where, needed = (self.encoding.where or "").lower().replace('""', '"'), self._needed
        return [name for name in self.schema.names if name in needed or name.lower() in where]

    @property
    def kinds(self) -> dict[str, Kind]:
        return {c: Kind.of(c, self.schema.field(c).type) for c in self.encoding.category_columns}

    def labels(self, rows: pa.Table) -> tuple[Labels, Counter[str]]:
        """The labels, and how many rows were skipped for each reason."""
        skipped: Counter[str] = Counter()
        if self.encoding.where:
            passing = self.database.passing(rows, self.encoding.where)
            skipped["where"] = rows.num_rows - len(passing)
            rows = rows.take(passing)
        values = self._values(rows)
        times, reasons = self._times(rows)
        usable = np.ones(rows.num_rows, bool)
        for reason, present in {"no label": ~np.isnan(values), **reasons}.items():
            skipped[reason] = int((usable & ~present).sum())
            usable &= present

        kinds = self.kinds
        keys = {column for key in self.encoding.keys for column in key.columns}
        binary = ((values == 0) | (values == 1) | ~usable).all()
        labels = (values == 1).view(np.int8) if binary else values
        table = rows.select(list(kinds)).append_column(TIME, [times]).append_column(LABEL, [labels])
        if not usable.all():
            table = table.filter(usable)

        def store(name: str) -> pa.Array:
            return (stored_key if name in keys else stored_form)(table[name], kinds[name])

        largest_first = sorted(kinds, key=lambda name: -table[name].nbytes)
        stored = dict(zip(largest_first, in_parallel(store, largest_first), strict=True))
        stored = {name: stored[name] for name in kinds}
        return Labels(pa.table({**stored, TIME: table[TIME], LABEL: table[LABEL]}), kinds), +skipped

    def _values(self, rows: pa.Table) -> Floats:
        """Each row's label as a number, or NaN if it is not known."""
        target = self.encoding.target
        name, kind = target.column, Kind.of(target.column, rows[target.column].type)
        if target.positive is None and kind not in _NUMBERS:
            if pa.types.is_null(rows[name].type):
                return np.full(rows.num_rows, np.nan)
            raise DefinitionError(
                f"the target '{name}' holds {kind}, not numbers. Say which value counts as 1, "
                f"as in Target('{name}', positive=...)."
            )
        if target.positive is None:
            values = to_numpy(decoded(rows[name]).cast(pa.float64(), safe=False))
            refuse(name, values, np.isinf(values), "infinite", "Make them null or finite")
            return values
        column = stored_form(rows[name], kind)
        positive = Wanted.of(name, pa.array([target.positive]), kind)
        distinct, codes = coded(column)
        code = positive.among(distinct)[0]
        if code == ABSENT and len(others := distinct.drop_null()) > 1:
            raise DefinitionError(
                f"positive={target.positive!r} never occurs in '{name}', which holds "
                f"{others[:5].to_pylist()}. Pass one of its values."
            )
        return np.where(to_numpy(column.is_valid()), codes == code, np.nan)

    def _times(self, rows: pa.Table) -> tuple[Ints, dict[str, Mask]]:
        """When each label became known, and for each reason why it may not be, where it is."""
        target = self.encoding.target
        times, dated = read_times(self.event_time, rows[self.event_time])
        early = dated & (times <= FIRST_INSTANT)
        refuse(self.event_time, rows[self.event_time], early, "from before 1900", "Make them null")
        present = {"no event time": dated}
        if target.delay:
            times += nanoseconds(target.delay)
        if target.known_at:
            known, present["not known yet"] = read_times(target.known_at, rows[target.known_at])
            np.maximum(times, known, out=times)
        present["not known yet"] = present.get("not known yet", dated) & (times < LAST_INSTANT)
        return times, present


def check_row_ids(labels: Labels, scheme: Expanding | Fitted) -> None:
    """A training row that cannot be told from the others would see its own label."""
    if isinstance(scheme, Expanding):
        return
    for name in filter(None, (scheme.row_id, scheme.fold_column)):
        if missing := decoded(labels.table[name]).null_count:
            raise DataError(
                f"column '{name}' is null in {missing:,} labelled rows, and "
                f"{scheme.columns[name]} needs a value in each. Fill it, or filter with where=."
            )
    ids = decoded(labels.table[scheme.row_id])
    ascending = pc.all(pc.less(ids[:-1], ids[1:]), min_count=0).as_py()
    if not ascending and len(counts := ids.value_counts()) < len(ids):
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))
        raise DataError(
            f"row ids must be unique, but column '{scheme.row_id}' has duplicates: "
            f"{len(repeated):,} ids, such as {repeated[0]['values'].as_py()!r}. Use a unique "
            "column as row_id; to keep related rows in one fold, pass theirs as group=."
        )


def refuse(name: str, values: Floats | pa.ChunkedArray, bad: Mask, what: str, fix: str) -> None:
    if bad.any():
        raise DataError(
            f"column '{name}' has {bad.sum():,} values that are {what}, such as "
            f"{values[int(bad.argmax())]}. {fix}, or filter them out with where=."
        )
