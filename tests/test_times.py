"""A time means the same instant in every form."""

import os
import time
from datetime import date, datetime, timedelta, timezone
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from feast_encodings import Count, DataError, Target
from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT
from feast_encodings.labels.timestamps import read_times
from repos import DAY, HOUR, day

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


TEN = pd.Timestamp("2024-01-01 10:00").value
MIDNIGHT = pd.Timestamp("2024-01-01").value
TEXTS = {
    "2024-01-01 10:00:00 UTC": TEN,
    "2024-01-01 10:00:00.000 +0000": TEN,
    "2024-01-01 02:00:00.000 -0800": TEN,
    "2024-01-01 15:30:00 +05:30": TEN,
    "2024-01-01 11:00:00+01": TEN,
    "2024-01-01T10:00Z": TEN,
    " 2024-01-01 10:00:00 ": TEN,
    "2024-01-01T10:00:00.000000001": TEN + 1,
    "2024-01-01 10:00:00.000000001999 UTC": TEN + 1,
    "2024-01-01": MIDNIGHT,
    "9999-12-31": LAST_INSTANT,
    "9999-12-31 23:59:59.999999 -0800": LAST_INSTANT,
    "2262-12-31": LAST_INSTANT,
    "2400-02-29": LAST_INSTANT,
    "infinity": LAST_INSTANT,
    "-Infinity": FIRST_INSTANT,
    "0001-01-01T00:00:00+01:00": FIRST_INSTANT,
    "": None,
    None: None,
}
OBJECTS = [
    (date(2024, 1, 1), MIDNIGHT),
    (datetime(2024, 1, 1, 10), TEN),
    (datetime(2024, 1, 1, 11, tzinfo=timezone(HOUR)), TEN),
    (pd.Timestamp(TEN + 1), TEN + 1),
    (pd.Timestamp(TEN + 2, tz="Asia/Kolkata"), TEN + 2),
    (np.datetime64(TEN + 3, "ns"), TEN + 3),
    (np.datetime64("2024-01-01"), MIDNIGHT),
    ("2024-01-01 10:00:00 UTC", TEN),
    (date.max, LAST_INSTANT),
    (datetime.max.replace(tzinfo=timezone(-HOUR)), LAST_INSTANT),
    (pd.Timestamp("9999-12-31"), LAST_INSTANT),
    (np.datetime64("9999-12-31"), LAST_INSTANT),
    (datetime.min, FIRST_INSTANT),
    *((missing, None) for missing in (None, pd.NaT, np.nan, pd.NA, np.datetime64("NaT"))),
]


def instants(column):
    return [t if present else None for t, present in zip(*read_times("at", column), strict=True)]


@pytest.mark.parametrize(
    "column",
    [
        lambda texts: pa.array(texts, pa.string()),
        lambda texts: pa.chunked_array([texts[:1], texts[1:]], pa.string_view()),
        lambda texts: pa.array(texts, pa.string()).dictionary_encode(),
        *(
            lambda texts, dtype=dtype: pd.Series(texts, dtype=dtype)
            for dtype in (object, "string", "category", pd.ArrowDtype(pa.string()))
        ),
    ],
)
def test_text_times_alone_and_together(column):
    assert instants(column(list(TEXTS))) == list(TEXTS.values())
    for text, expected in TEXTS.items():
        assert instants(column([text])) == [expected], text


def test_an_object_means_the_same_beside_any_other():
    for pair in permutations(OBJECTS, 2):
        values, expected = zip(*pair, strict=True)
        assert instants(pd.Series(values, dtype=object)) == list(expected), values


def test_far_dates_and_categoricals():
    ends = [date.max, None, date.min]
    for column in (pa.array(ends), pa.array(ends, pa.date64()), pd.Series(ends, dtype="category")):
        assert instants(column) == [LAST_INSTANT, None, FIRST_INSTANT]
    zoned = pd.Series([pd.Timestamp(TEN + 1, tz="Asia/Tokyo"), None], dtype="category")
    assert instants(zoned) == [TEN + 1, None]
    mixed = pd.Series([date(2024, 1, 1), "2024-01-01 10:00", "unused"], dtype="category")[:2]
    assert instants(mixed) == [MIDNIGHT, TEN]
    assert instants(pd.Series([np.nan])) == [None]
    assert instants(pd.Series([], dtype=object)) == []


@pytest.mark.parametrize(
    "column",
    [
        pa.array([20240101]),
        pd.Series([1.5, None]),
        pd.Series([datetime(2024, 1, 1), 1704067200], dtype=object),
        pd.Series([1], dtype="category"),
        *(pa.array([text]) for text in ("1704067200", "01/02/2024", "9999-13-01", "never")),
        pa.array(["2024-01-01 10:00:00 EST"]),
    ],
)
def test_what_is_no_time_is_an_error(column):
    with pytest.raises(DataError, match="'at' must hold timestamps"):
        read_times("at", column)


def test_a_label_known_in_9999_is_not_known_yet(repo):
    known = ["2020-01-01 10:00:00 UTC", "9999-12-31", "infinity"]
    repo.write({"k": ["a"] * 3, "y": [1] * 3, "known": known})
    view = repo.apply(target=Target("y", known_at="known"), statistics={"n": Count()})
    times = pd.Series([day(0).date(), "2020-02-01 00:00:00.000 +0000", date.max], dtype=object)
    assert list(repo.offline({"k": "a", "event_timestamp": times}, view).k_n) == [0, 1, 1]
