"""Rows that are pushed: checking them, and reading them as part of the source."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from feast_encodings.common.arrays import decoded, to_numpy
from feast_encodings.errors import DataError, RequestError
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.objects import as_arrow
from feast_encodings.labels.intake import Intake
from feast_encodings.labels.labels import ARRIVED, LABEL, WEIGHT
from feast_encodings.labels.outcomes import refuse
from feast_encodings.labels.revisions import resolved
from feast_encodings.labels.timestamps import read_times
from feast_encodings.sources.interface import Piece, Source
from feast_encodings.versions.pushed import PushLog

#: Starts the name of each piece of pushed rows.
PUSHED = "pushed:"
_LARGEST = 1e100


class WithPushed(Source):
    def __init__(self, batch: Source, log: PushLog) -> None:
        self.name, self.event_time, self._batch, self._log = (
            batch.name,
            batch.event_time,
            batch,
            log,
        )

    @property
    def schema(self) -> pa.Schema:
        return self._batch.schema

    @property
    def pieces(self) -> list[Piece]:
        return self.pieces_of(self.schema.names)

    def pieces_of(self, columns: Sequence[str]) -> list[Piece]:
        pushed = (
            Piece(
                f"{PUSHED}{first}",
                f"{first}-{last}",
                partial(pushed_rows, self._log, first, last, self.schema),
            )
            for first, last in self._log.ranges()
        )
        return [*self._batch.pieces_of(columns), *pushed]


def pushed_rows(
    log: PushLog, first: int, last: int, schema: pa.Schema, columns: Sequence[str]
) -> Iterator[pa.Table]:
    rows = None
    for rows in log.batches(first, last):
        if lacking := set(columns) - set(rows.column_names):
            raise DataError(
                f"rows were pushed without '{min(lacking)}', which the definition now reads. Move "
                f"them to the batch source and remove {log.folder.path}, or give the view another "
                "name."
            )
        yield rows.select([*columns, ARRIVED])
    if rows is None:
        yield pa.schema(map(schema.field, columns)).empty_table()


def checked(frame: pd.DataFrame, intake: Intake) -> pa.Table:
    """The rows as they are to be stored, in the batch source's types. Raises for any that a build
    or a follower would fail on."""
    if lacking := [name for name in intake.columns if name not in frame.columns]:
        raise RequestError(f"the pushed rows have no column '{lacking[0]}'. Add it.")
    names = [name for name in intake.schema.names if name in frame.columns]
    rows = pa.table({name: _Column(name, frame[name], intake).converted() for name in names})
    if missing := rows[intake.event_time].null_count:
        raise RequestError(f"'{intake.event_time}' is null in {missing:,} pushed rows. Fill it.")
    labels = resolved(
        intake.labels(rows.append_column(ARRIVED, pa.repeat(time.time_ns(), len(rows))))
    )
    for name in (name for name in (LABEL, WEIGHT) if name in labels.table.column_names):
        sizes = to_numpy(labels.table[name])
        refuse(name.strip("_"), sizes, np.abs(sizes) > _LARGEST, "too large to add up", "Fix them")
    return rows


@dataclass(frozen=True)
class _Column:
    name: str
    values: pd.Series
    intake: Intake

    def converted(self) -> pa.Array:
        encoding, datatype = self.intake.encoding, self.intake.schema.field(self.name).type
        target = encoding.target
        if self.name in (self.intake.event_time, target.known_at, encoding.created_column):
            times, present = read_times(self.name, self.values)
            return pa.array(times, pa.timestamp("ns", "UTC"), mask=~present)
        is_matched = target.positive is not None or target.classes
        if self.name in encoding.category_columns or (self.name == target.column and is_matched):
            return self._as_kind(Kind.of(self.name, datatype))
        if self.name in encoding.columns:
            return self._as_kind(Kind.FLOAT32 if datatype == pa.float32() else Kind.FLOAT)
        try:
            is_nested = pa.types.is_nested(datatype)
            plain = pa.array(self.values) if is_nested else decoded(as_arrow(self.values))
            return plain.cast(
                getattr(datatype, "value_type", datatype)
                if pa.types.is_dictionary(datatype)
                else datatype
            )
        except pa.ArrowException as error:
            raise RequestError(f"pushed column '{self.name}' is not {datatype}. {error}") from None

    def _as_kind(self, kind: Kind) -> pa.Array:
        found = Wanted.of(self.name, self.values, kind)
        if found.rows is None:
            return found.values
        if (is_other := found.rows == ABSENT).any():
            raise RequestError(
                f"pushed column '{self.name}' has {self.values.iloc[is_other.argmax()]!r:.60}, "
                f"which is not {kind}. Fix it."
            )
        return found.values.take(found.rows)
