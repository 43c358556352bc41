"""The source column's type decides what matches, the same offline and online."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feast.protos.feast.types.Value_pb2 import Value

from feast_encodings import Count, DataError, LeaveOneOut, RequestError
from repos import day, either_memory

NAN, BIG, WIDE = float("nan"), 2**53 + 1, 10**20 - 5
ID = UUID("12345678-1234-5678-1234-56781234abcd")
NOON = datetime(2020, 5, 6, 12, tzinfo=UTC)


def served(repo, column, keys=("k",), **others):
    """Row i of the source is repeated i + 1 times, so a count tells which row was found."""
    table = pa.table({"k": column, **others})
    table = table.take(np.repeat(np.arange(len(table)), np.arange(len(table)) + 1))
    repo.write(table.append_column("y", [[1] * len(table)]))
    view = repo.apply(keys=list(keys), statistics={"n": Count()})
    repo.materialize(day(500))
    return view


def assert_finds(repo, view, columns, expected):
    name = view.features[0].name
    assert repo.online({k: list(v) for k, v in columns.items()}, view)[name] == expected
    for time in (day(400), day(500)):  # computed from labels, and read from the version
        assert list(repo.offline({**columns, "event_timestamp": time}, view)[name]) == expected


@pytest.mark.parametrize(
    ("source", "asked", "expected"),
    [
        (
            [7, None],
            [7, 7.0, "7", "7.0", np.int8(7), Decimal(7), 7.5, "x", 2**70],
            [1] * 6 + [0] * 3,
        ),
        ([7, None], [None, NAN, pd.NA, pd.NaT, ""], [2, 2, 2, 2, 0]),
        ([BIG, BIG - 1], [BIG, str(BIG), BIG - 1, None], [1, 1, 2, 0]),
        (pa.array([2**64 - 1, 3], pa.uint64()), [2**64 - 1, -1, 3.0], [1, 0, 2]),
        (
            ["7", "007", "", None],
            [7, 7.0, "7", "007", "", None, NAN, "None"],
            [1, 1, 1, 2, 3, 4, 4, 0],
        ),
        (
            ["é", "e\u0301", "😀", "a\x00b", "'\""],
            ["é", "e\u0301", "😀", "a\x00b", "'\"", "a"],
            [1, 2, 3, 4, 5, 0],
        ),
        ([7.0, 0.5, NAN, -0.0], [7, "7", "0.5", None, NAN, 0, "nan"], [1, 1, 2, 3, 3, 4, 0]),
        (pa.array([0.1], pa.float32()), [0.1, np.float32(0.1), "0.1"], [1, 1, 1]),
        ([True, False, None], [True, 1, "true", "False", 0.0, None, 2], [1, 1, 1, 2, 2, 3, 0]),
        (
            [date(2020, 5, 6)],
            [date(2020, 5, 6), "2020-05-06", pd.Timestamp("2020-05-06"), NOON],
            [1, 1, 1, 0],
        ),
        (
            [NOON],
            [NOON, NOON.replace(tzinfo=None), "2020-05-06T14:00+02:00", date(2020, 5, 6)],
            [1, 1, 1, 0],
        ),
        (
            pa.array([ID.bytes], pa.uuid()),
            [ID, str(ID), str(ID).upper(), ID.bytes, "x"],
            [1, 1, 1, 1, 0],
        ),
        ([str(ID)], [ID], [1]),
        ([b"\xff\x00", b"a"], [b"\xff\x00", "a", b"b"], [1, 2, 0]),
        (pa.array([Decimal(BIG)], pa.decimal128(20, 0)), [BIG, Decimal(BIG), BIG - 1], [1, 1, 0]),
        (
            pa.array([WIDE, WIDE + 1, -7], pa.decimal128(38, 0)),
            [WIDE, str(WIDE + 1), Decimal(WIDE + 1), WIDE + 2, -7.0],
            [1, 2, 2, 0, 3],
        ),
        (["(0, 10]"], [pd.Interval(0, 10), pd.Interval(0.0, 10.0), pd.Interval(0, 9)], [1, 1, 0]),
        (
            pa.array([Decimal("1.10")], pa.decimal128(5, 2)),
            [1.1, Decimal("1.1"), "1.10"],
            [1, 1, 1],
        ),
        (pa.array(["a", None]).dictionary_encode(), ["a", None, "b"], [1, 2, 0]),
        (pa.nulls(1), [None, "a"], [1, 0]),
    ],
)
def test_values_of_any_type(repo, source, asked, expected):
    view = served(repo, source)
    assert_finds(repo, view, {"k": pd.Series(asked, dtype=object)}, expected)
    assert_finds(repo, view, {"k": pd.Series(asked[::-1], dtype=object)}, expected[::-1])
    for value, count in zip(asked, expected, strict=True):  # and in the dtype that pandas infers
        frame = pd.DataFrame({"k": [value], "event_timestamp": day(400)})
        assert repo.offline(frame, view).k_n[0] == count, value


@pytest.mark.parametrize("source", [[7, 8, None], ["7", "8", None], [7.0, 8.0, None]])
def test_pandas_dtypes(repo, source):
    view = served(repo, source)
    numbers = pd.Series([8, None, 7, 9], dtype="Int64")
    dtypes = [
        "Int64",
        "float64",
        "Float32",
        "category",
        "string",
        "int32[pyarrow]",
        "string[pyarrow]",
    ]
    for column in [*map(numbers.astype, dtypes), numbers.astype("string").astype("category")]:
        assert_finds(repo, view, {"k": column}, [2, 3, 1, 0])


def test_crosses_cannot_collide(repo):
    left, right = ["a_b", "a", "", None, "a", "ab"], ["c", "b_c", None, "", "bc", "c"]
    view = served(repo, left, keys=[("k", "j")], j=right)
    asked = {"k": [*left, None, "a"], "j": [*right, None, "c"]}
    assert_finds(repo, view, asked, [1, 2, 3, 4, 5, 6, 0, 0])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([7], "never match"),
        ({"a": 1}, "never match"),
        (float(BIG), "too large"),
        (np.float32(2**24), "float32 too large"),
    ],
)
def test_a_key_that_cannot_match_is_an_error_and_not_a_prior(repo, value, message):
    view = served(repo, [7])
    with pytest.raises(RequestError, match=f"'risk'.*column 'k'.*{message}"):
        repo.online({"k": [value]}, view)
    with pytest.raises(RequestError, match=f"'risk'.*column 'k'.*{message}"):
        repo.offline({"k": [value], "event_timestamp": day(1)}, view)


def test_a_key_with_very_many_categories(repo):
    """It is encoded by hash, stored with a dictionary of its own, and split into shards."""
    codes = np.random.default_rng(0).integers(0, 400_000, 1_100_000)
    keys, counts = pa.array(codes).cast(pa.string()), np.bincount(codes)
    repo.write({"k": keys, "y": codes % 2, "event_timestamp": np.zeros(len(codes), "M8[s]")})
    view = repo.apply(statistics={"n": Count()})
    repo.materialize(day(500))
    assert_finds(repo, view, {"k": keys[::500].to_pandas()}, counts[codes[::500]].tolist())


@either_memory
def test_twenty_digit_ids_under_a_fitted_scheme(repo, memory):
    ids = pa.array([WIDE + n for n in range(9)], pa.decimal128(21, 0))
    rows = repo.write({"id": ids, "k": ids.take([0, 0, 0, 1, 1, 2, 2, 2, 2]), "y": [1] * 9})
    with memory():
        view = repo.apply(scheme=LeaveOneOut("id"), statistics={"n": Count()})
        repo.materialize()
        assert list(repo.offline(rows, view).k_n) == [2, 2, 2, 1, 1, 3, 3, 3, 3]


def test_decimals_with_a_scale_are_not_rounded_into_one_category(repo):
    ids = pa.array([BIG, BIG - 1], pa.decimal128(38, 9))
    view = served(repo, [BIG, BIG - 1])
    assert_finds(repo, view, {"k": ids.to_pandas(types_mapper=pd.ArrowDtype)}, [1, 2])
    with pytest.raises(DataError, match="'k'.*as text.*more digits than a float"):
        served(repo, ids)


def test_a_category_that_no_row_has_changes_nothing(repo):
    view = served(repo, [7, None])
    column = pd.Categorical([7, None, "x"], pd.Index([float(BIG), "x", 7], dtype=object))
    assert_finds(repo, view, {"k": column}, [1, 2, 0])


def test_protos_may_stand_beside_plain_values(repo):
    view = served(repo, [7, 8])
    for asked in ([Value(int64_val=7), 8], [7, Value(int64_val=8)]):
        assert repo.online({"k": asked}, view)["k_n"] == [1, 2]


def test_mixed_objects_come_back_whole_as_arrow(repo):
    served(repo, [7])
    rows = {"k": [7, "x"], "due": [NOON.date(), NOON], "big": [WIDE, 1], "event_timestamp": NOON}
    found = repo.store.get_historical_features(pd.DataFrame(rows), ["risk:k_n"]).to_arrow()
    assert found.select(["k", "due", "big", "k_n"]).to_pylist()[1] == {
        "k": "x",
        "due": NOON,
        "big": 1,
        "k_n": 0,
    }


def test_where_reads_the_widest_decimals(repo):
    ids = pa.array([WIDE, WIDE + 1], pa.decimal256(76, 38))
    repo.write({"k": ["a", "a"], "y": [1, 1], "big": ids})
    repo.apply(where=f"big = {WIDE}")
    assert repo.encodings.build("risk").rows.used == 1
