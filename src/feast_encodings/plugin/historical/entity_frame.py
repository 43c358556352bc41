"""The user's entity rows, in whichever form Feast lets them through."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from feast.infra.offline_stores.offline_utils import DEFAULT_ENTITY_DF_EVENT_TIMESTAMP_COL

from feast_encodings.common.arrays import Ints, decoded
from feast_encodings.errors import RequestError
from feast_encodings.keys.objects import as_arrow
from feast_encodings.plan.rows import required_times
from feast_encodings.sources.interface import in_batches

EVENT_TIME = DEFAULT_ENTITY_DF_EVENT_TIMESTAMP_COL


@dataclass(frozen=True)
class EntityFrame:
    """Some rows, from `first_row` on. If they came as Arrow, `frame` only wraps `table`."""

    frame: pd.DataFrame
    table: pa.Table | None = None
    first_row: int = 0
    join_key_map: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_table(cls, table: pa.Table, first_row: int = 0) -> "EntityFrame":
        indexes = [name for name in table.column_names if name.startswith("__index_level_")]
        table = table.drop_columns(indexes).replace_schema_metadata()
        plain = [
            c.cast(pa.large_string()) if c.type == pa.string_view() else c for c in table.columns
        ]
        table = pa.table(plain, table.column_names)
        return cls(table.to_pandas(types_mapper=pd.ArrowDtype), table, first_row)

    def __len__(self) -> int:
        return len(self.frame)

    def slice(self, start: int, length: int) -> "EntityFrame":
        return EntityFrame(self.frame[start : start + length], None, self.first_row + start)

    def mapped(self, join_key_map: Mapping[str, str]) -> "EntityFrame":
        return replace(self, join_key_map=join_key_map)

    def to_arrow(self) -> pa.Table:
        if self.table is not None:
            return self.table
        columns = [_carried(column) for _, column in self.frame.items()]
        return pa.table(columns, list(map(str, self.frame.columns)))

    def to_pandas(self) -> pd.DataFrame:
        return self.frame if self.table is None else self.table.to_pandas(integer_object_nulls=True)

    def column(self, name: str, role: str) -> pd.Series:
        name = self.join_key_map.get(name, name)
        if (count := list(self.frame.columns).count(name)) != 1:
            why = " Without it a training row would see its own label." if role == "row_id" else ""
            raise RequestError(
                f"the entity frame needs one column '{name}', which is {role}, and has {count}."
                f"{why} Its columns are: {', '.join(map(str, self.frame.columns))}."
            )
        return self.frame[name]

    @property
    def time_column(self) -> str | None:
        """As in Feast: `event_timestamp`, or else the only column of times."""
        if EVENT_TIME in self.frame.columns:
            return EVENT_TIME
        names = [name for name, dtype in self.frame.dtypes.items() if dtype.kind == "M"]
        return names[0] if len(names) == 1 else None

    def times(self) -> Ints:
        if (name := self.time_column) is None:
            raise RequestError(
                f"cannot tell which column of the entity frame is each row's time. Name it "
                f"'{EVENT_TIME}'."
            )
        return required_times(name, self.frame[name], self.first_row)


def _carried(column: pd.Series) -> pa.Array:
    """Arrow finds the type of objects that are all alike, but would narrow mixed ones."""
    if isinstance(column.dtype, pd.SparseDtype) or (
        column.dtype == object and len(set(map(type, column.dropna()))) > 1
    ):
        with suppress(RequestError):  # lists and dicts are Arrow's to read
            return decoded(as_arrow(column))
    try:
        return pa.array(column, from_pandas=True)
    except OverflowError:
        return decoded(as_arrow(column))


@dataclass(frozen=True)
class EntityStream:
    """Rows that may not fit in memory."""

    tables: Callable[[], Iterator[pa.Table]]
    #: The same rows as a Spark DataFrame, if they are on a cluster.
    on_spark: Any = None

    def whole(self) -> EntityFrame:
        return EntityFrame.of_table(pa.concat_tables(self.tables()))


def as_entities(
    rows: Any, run_sql: Callable[[str], Iterator[pa.Table]]
) -> EntityFrame | EntityStream:
    if isinstance(rows, EntityStream):
        return rows
    if isinstance(rows, pd.DataFrame):
        return EntityFrame(rows.set_axis(pd.RangeIndex(len(rows)), copy=False))
    if isinstance(rows, str):
        return EntityStream(lambda: run_sql(rows))
    if isinstance(rows, ds.Dataset):
        return EntityStream(
            lambda: in_batches(
                rows.to_batches(batch_readahead=2, fragment_readahead=1), rows.schema
            )
        )
    if hasattr(rows, "__arrow_c_stream__"):
        return EntityFrame.of_table(pa.table(rows))
    raise RequestError(
        "encodings are computed for the rows that you name. Pass entity_df as a pandas or Polars "
        "DataFrame, an Arrow table or dataset, or SQL."
    )
