"""A time means the same instant in every form."""

import os
import time
from datetime import datetime, timedelta, timezone

import pandas as pd
import pyarrow as pa
import pytest

from feast_encodings import (
    Count,
)
from repos import DAY, HOUR

EARLY = datetime(1965, 3, 2)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Auckland"])
@pytest.mark.parametrize(
    "times",
    [
        *(
            pa.array([EARLY - timedelta(seconds=1), EARLY], pa.timestamp(unit))
            for unit in ("s", "ms", "us", "ns")
        ),
        pa.array([EARLY - HOUR, EARLY], pa.timestamp("us", "Asia/Kolkata")),
        pa.array([EARLY.date() - DAY, EARLY.date()]),
        pa.array(["1965-03-01T23:59:59.999999999", "1965-03-02"]),
        pa.array(["1965-03-02 04:59:59+05:00", "1965-03-02T00:00:00Z"]),
    ],
)
def test_times_of_any_type_in_any_machine_zone(repo, monkeypatch, zone, times):
    repo.write({"k": ["a"] * 2, "y": [1, 1], "event_timestamp": times})
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "TZ", zone)
        time.tzset()
        view = repo.apply(statistics={"n": Count()})
        repo.materialize(EARLY + HOUR)
        assert repo.online({"k": ["a"]}, view)["k_n"] == [1]
        assert list(repo.offline({"k": "a", "event_timestamp": times.to_pandas()}, view).k_n) == [
            0,
            1,
        ]
        mixed = [EARLY.replace(tzinfo=timezone(HOUR)), EARLY, pd.Timestamp(EARLY + DAY, tz="UTC")]
        assert list(
            repo.offline({"k": "a", "event_timestamp": pd.Series(mixed, dtype=object)}, view).k_n
        ) == [0, 1, 2]
    time.tzset()
