"""The user's entity frame, as rows for the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd
from feast.infra.offline_stores.offline_utils import DEFAULT_ENTITY_DF_EVENT_TIMESTAMP_COL

from feast_encodings.engine.arrays import Ints
from feast_encodings.engine.timestamps import read_times
from feast_encodings.errors import RequestError

EVENT_TIME = DEFAULT_ENTITY_DF_EVENT_TIMESTAMP_COL


@dataclass(frozen=True)
class EntityFrame:
    frame: pd.DataFrame
    join_key_map: Mapping[str, str] = field(default_factory=dict)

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
        times, present = read_times(name, self.frame[name])
        if not present.all():
            raise RequestError(
                f"'{name}' is null in {(~present).sum():,} rows of the entity frame, first in row "
                f"{present.argmin()}, counting from 0. Give each row a time, or drop those rows."
            )
        return times
