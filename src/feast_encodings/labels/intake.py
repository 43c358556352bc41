"""Source rows -> labels: filter, date and check them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Floats, Ints, Mask, decoded, to_numpy
from feast_encodings.common.database import Database
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions import limits
from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT, instant, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.schemes import Expanding, Fitted
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.definitions.target import Target
from feast_encodings.errors import DataError, DefinitionError
from feast_encodings.keys.binning import kind_by, values_by
from feast_encodings.keys.declared import declared_numbers
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import stored_form, stored_key
from feast_encodings.labels.labels import ARRIVED, EVENT, LABEL, STATED, TIME, WEIGHT, Labels, Tally
from feast_encodings.labels.outcomes import check_binary, label_values, refuse, weights
from feast_encodings.labels.timestamps import read_times


@dataclass(frozen=True)
class Intake:
    """Reads rows for one definition. `event_time` is the source's timestamp column."""

    encoding: Encoding
    event_time: str
    schema: pa.Schema
    database: Database
    #: For analysis: other columns for the labels to keep, along with their event times.
    studied: Sequence[str] | None = None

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
        for column in self.columns:
            if pa.types.is_union(datatype := schema.field(column).type):
                raise DefinitionError(
                    f"column '{column}' is {' in some files and '.join(f.name for f in datatype)} "
                    "in others. Rewrite them with one type."
                )
        for key in self.encoding.keys:
            for code in self.encoding.statistics_of(key).values():
                if isinstance(code, Code):
                    declared_numbers(code.categories or (), key.grouping, self.kinds)

    @property
    def _needed(self) -> dict[str, str]:
        inputs = dict.fromkeys(self.studied or (), "an input")
        return {**inputs, **self.encoding.columns, self.event_time: "the source's timestamp_field"}

    @property
    def columns(self) -> list[str]:
        """The columns to read. One too many is harmless, so `where` need not be parsed."""
        where, needed = (self.encoding.where or "").lower().replace('""', '"'), self._needed
        return [name for name in self.schema.names if name in needed or name.lower() in where]

    @property
    def kinds(self) -> dict[str, Kind]:
        encoding, schema = self.encoding, self.schema
        return {
            name: kind_by(encoding.bins, name, schema.field(encoding.column_for(name)).type)
            for name in encoding.category_columns
        }

    def labels(self, rows: pa.Table) -> Labels:
        skipped: Counter[str] = Counter()
        if self.encoding.where:
            passing = self.database.passing(rows, self.encoding.where)
            skipped["where"] = rows.num_rows - len(passing)
            rows = rows.take(passing)
        target = self.encoding.target
        values, others = label_values(rows, target)
        times, present = self._times(rows)
        if target.matures_after is not None:
            values, times = self._matured(rows, values, times, present.pop("not known yet"))
        if (column := self.encoding.created_column) and self._hides_late_rows:
            created, has_time = read_times(column, rows[column])
            times = np.where(has_time, np.maximum(times, created), times)
        numbers: dict[str, Any] = {TIME: times, **self._weighed(rows, values)}
        if self.encoding.push_source:
            is_pushed = ARRIVED in rows.column_names
            arrived = to_numpy(rows[ARRIVED]) if is_pushed else np.full(len(times), FIRST_INSTANT)
            numbers |= {STATED: times, ARRIVED: arrived} if target.event_id else {}
            numbers[TIME] = times = np.maximum(times, arrived)
        if self.studied is not None:
            numbers[EVENT] = read_times(self.event_time, rows[self.event_time])[0]
        has_value = {"no label": ~np.isnan(values)}
        if WEIGHT in numbers:
            has_value["no weight"] = ~np.isnan(numbers[WEIGHT])
        # With an event_id, a row that has a time but no value withdraws its event.
        present = ({} if target.event_id else has_value) | present
        usable = np.ones(rows.num_rows, bool)
        for reason, has in (present | {"far in the future": times < LAST_INSTANT}).items():
            skipped[reason] = int((usable & ~has).sum())
            usable &= has
        self._check_creation(rows, times, usable)
        lacks_value = ~np.logical_and.reduce(list(has_value.values()))
        with np.errstate(invalid="ignore"):
            small = numbers[LABEL].astype(np.int8)
        if ((small == numbers[LABEL]) | ~usable | lacks_value).all():
            numbers[LABEL] = small
        if target.event_id:
            numbers |= {
                n: pa.array(numbers[n], mask=lacks_value) for n in (LABEL, WEIGHT) if n in numbers
            }

        kinds, bins, column_for = self.kinds, self.encoding.bins, self.encoding.column_for
        columns = {
            name: values_by(bins, name, rows[column_for(name)], kinds[name]) for name in kinds
        }
        columns |= {name: rows[name] for name in self.studied or () if name not in kinds}
        table = pa.table(columns | numbers)
        table = table if usable.all() else table.filter(usable)
        if target.event_id and (missing := table[target.event_id].null_count):
            raise DataError(
                f"column '{target.event_id}' is null in {missing:,} rows, and event_id needs a "
                "value in each. Fill it, or filter with where=."
            )
        return Labels(self._stored(table), kinds, target, Tally(+skipped, others))

    def _stored(self, table: pa.Table) -> pa.Table:
        """`table`, with its keys and ids in the form in which they are stored."""
        kinds, keys = self.kinds, self.encoding.key_columns

        def store(name: str) -> pa.Array:
            try:
                return (stored_key if name in keys else stored_form)(table[name], kinds[name])
            except pa.ArrowException as error:
                raise DataError(
                    f"column '{name}' does not fit {kinds[name]}. Store it as text. {error}"
                ) from None

        largest_first = sorted(kinds, key=lambda name: -table[name].nbytes)
        stored = dict(zip(largest_first, in_parallel(store, largest_first), strict=True))
        for name in keys:
            _check_length(name, stored[name].dictionary)
        return pa.table({name: stored.get(name, table[name]) for name in table.column_names})

    def _times(self, rows: pa.Table) -> tuple[Ints, dict[str, Mask]]:
        """When each label became known, and for each reason why it may not be, where it is."""
        target = self.encoding.target
        times, dated = read_times(self.event_time, rows[self.event_time])
        early = dated & (times <= FIRST_INSTANT)
        refuse(self.event_time, rows[self.event_time], early, "from before 1900", "Make them null")
        if target.delay:
            times += nanoseconds(target.delay)
        is_known = dated
        if target.known_at:
            known_at, is_known = read_times(target.known_at, rows[target.known_at])
            np.maximum(times, known_at, out=times)
        return times, {"no event time": dated, "not known yet": is_known}

    @property
    def _hides_late_rows(self) -> bool:
        return bool(self.encoding.created and self.encoding.created.late == "hide")

    def _check_creation(self, rows: pa.Table, times: Ints, usable: Mask) -> None:
        """A row is late if it was created after the materialize that would first have used it."""
        column, scheme = self.encoding.created_column, self.encoding.scheme
        if not column or self._hides_late_rows or not isinstance(scheme, Expanding):
            return
        created, has_time = read_times(column, rows[column])
        first_seen = (times // scheme.step + 1) * scheme.step
        if (late := usable & has_time & (created - first_seen > nanoseconds(scheme.lag))).any():
            row = late.argmax()
            raise DataError(
                f"'{column}' says that {late.sum():,} rows were created after the cutoff at which "
                f"training would see their labels, such as one created at "
                f"{instant(int(created[row]))} for {instant(int(first_seen[row]))}. If their "
                "labels were not known before, pass created='hide' to the view. If they were, and "
                "the rows were only loaded late, pass created='backfill'."
            )

    def _matured(
        self, rows: pa.Table, values: Floats, known_at: Ints, is_known: Mask
    ) -> tuple[Floats, Ints]:
        """Silence until maturity is a 0, and stays one, so that the past never changes."""
        times = read_times(self.event_time, rows[self.event_time])[0]
        times += nanoseconds(self.encoding.target.matures_after or timedelta(0))
        return np.where(is_known & (known_at <= times), np.nan_to_num(values), 0), times

    def _weighed(self, rows: pa.Table, values: Floats) -> dict[str, Floats]:
        """LABEL, and WEIGHT if there is one. With trials, LABEL is what the row adds to the sum."""
        target, name = self.encoding.target, str(self.encoding.target.column)
        weight = weights(rows, target.weight, "weight") if target.weight else None
        trials = weights(rows, target.trials, "trials") if target.trials else None
        if not target.classes and any(
            f.statistic.needs_binary_labels for f in self.encoding.features
        ):
            check_binary(name, values, trials)
        if trials is None:
            return {LABEL: values} if weight is None else {LABEL: values, WEIGHT: weight}
        impossible = (trials == 0) & (np.abs(values) > 0)
        refuse(name, values, impossible, "not 0 though their trials are", "Fix the trials")
        if weight is None:
            return {LABEL: values, WEIGHT: trials}
        return {LABEL: values * weight, WEIGHT: trials * weight}


def _check_length(name: str, values: pa.Array) -> None:
    if values.type in (pa.large_string(), pa.large_binary()):
        long = to_numpy(pc.binary_length(values)) > limits.KEY_BYTES
        refuse(name, values, long, f"over {limits.KEY_BYTES:,} bytes long", "Hash or shorten them")


def check_row_ids(labels: Labels, scheme: Expanding | Fitted) -> None:
    """A training row that cannot be told from the others would see its own label."""
    if isinstance(scheme, Expanding):
        return
    for name, role in scheme.columns.items():
        if role != "group" and (missing := labels.table[name].null_count):
            raise DataError(
                f"column '{name}' is null in {missing:,} labelled rows, and "
                f"{role} needs a value in each. Fill it, or filter with where=."
            )
    if labels.target.event_id:  # which is the row_id, and repeats for revisions
        return
    ids = decoded(labels.table[scheme.row_id])
    ascending = pc.all(pc.less(ids[:-1], ids[1:]), min_count=0).as_py()
    if not ascending and len(counts := ids.value_counts()) < len(ids):
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))
        raise duplicate_ids(scheme, len(repeated), repeated[0]["values"].as_py())


def duplicate_ids(scheme: Fitted, count: int, example: object) -> DataError:
    return DataError(
        f"row ids must be unique, but column '{scheme.row_id}' has duplicates: {count:,} ids, such "
        f"as {example!r}. Use a unique column as row_id; to keep related rows in one fold, pass "
        "theirs as group=."
    )


def check_positive(target: Target, others: Sequence[tuple[str, ...] | None]) -> None:
    """A `positive` in no batch of a source with several labels is taken for a typo."""
    found = sorted({value for batch in others for value in batch or ()})
    if None not in others and len(found) > 1:
        raise DefinitionError(
            f"positive={target.positive!r} never occurs in '{target.column}', which holds "
            f"{found[:5]}. Pass one of its values."
        )
