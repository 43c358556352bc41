"""The label-free codes."""

import pandas as pd
import pytest
from feast import FileSource

from feast_encodings import Code, DataError, DefinitionError, Expanding, KFold, LeaveOneOut, Ordered
from repos import DAY, day, either_memory

ROWS = {"k": ["c", "a", "c", None, "b"], "j": [1, 2, 2, 1, 1], "y": [1, 0, 0, 1, 1]}
ASKED = ["c", "a", None, "b", "new"]


def codes(repo, view, rows, time=None):
    """Each row's features, which are the same offline and online."""
    names = [feature.name for feature in view.features]
    online = pd.DataFrame(repo.online(rows, view))[names]
    offline = repo.offline({**rows, "id": 0, "event_timestamp": time or day(500)}, view)[names]
    pd.testing.assert_frame_equal(online, offline)
    return online.to_numpy().tolist()


@pytest.mark.parametrize("scheme", [Expanding(DAY), KFold("id"), LeaveOneOut("id"), Ordered("id")])
def test_every_kind_under_every_scheme(repo, scheme):
    repo.write(ROWS)
    cases = [
        (Code("ordinal"), [""], [[1], [2], [3], [4], [-1]]),
        (Code("ordinal", order=["new", "a", None]), [""], [[-1], [2], [3], [-1], [1]]),
        (
            Code("one_hot", categories=["a", "new"]),
            ["_a", "_new"],
            [[0, 0], [1, 0], [0, 0], [0, 0], [0, 1]],
        ),
        (
            Code("sum", categories=["a", "b", "c"]),
            ["_a", "_b"],
            [[-1, -1], [1, 0], [0, 0], [0, 1], [0, 0]],
        ),
        (
            Code("binary", bits=3),
            ["_0", "_1", "_2"],
            [[0, 0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0], [0, 0, 0]],
        ),
        (
            Code("gray", bits=3),
            ["_0", "_1", "_2"],
            [[0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 1, 0], [0, 0, 0]],
        ),
        # The last hex digit of each value's MD5.
        (Code("hash", buckets=16), [""], [[3], [1], [8], [15], [10]]),
    ]
    for code, suffixes, expected in cases:
        view = repo.apply(scheme=scheme, statistics={"c": code})
        repo.materialize()
        assert [feature.name for feature in view.features] == [f"k_c{end}" for end in suffixes]
        assert codes(repo, view, {"k": ASKED}) == expected, code


def test_crosses_and_other_types(repo):
    repo.write(ROWS)
    statistics = {
        "o": Code("ordinal"),
        "d": Code("one_hot", categories=[("c", 2), ("z", 9)]),
        "h": Code("hash", buckets=10**6),
    }
    view = repo.apply(keys=[("k", "j")], statistics=statistics)
    repo.materialize()
    found = codes(repo, view, {"k": ["c", "c", "z", "c"], "j": [2, "2", 9.0, 2.5]})
    assert [row[:3] for row in found] == [[3, 1, 0], [3, 1, 0], [-1, 0, 1], [-1, 0, 0]]
    assert found[0][3] == found[1][3] != found[2][3]


def test_a_category_has_no_number_before_it_appears(repo):
    repo.write(ROWS)
    view = repo.apply(statistics={"c": Code("ordinal")})
    assert list(repo.offline({"k": "a", "event_timestamp": [day(1), day(2)]}, view).k_c) == [-1, 2]


def test_a_code_never_changes_even_when_rows_are_backdated_or_deleted(repo):
    repo.write(ROWS)
    view = repo.apply(statistics={"c": Code("ordinal")})
    repo.materialize()
    repo.write({"k": ["b", "new", "c"], "y": [1] * 3, "event_timestamp": [day(4), day(-9), day(0)]})
    assert list(repo.offline({"k": ASKED, "event_timestamp": day(9)}, view).k_c) == [
        1,
        -1,
        -1,
        4,
        5,
    ]
    repo.materialize()
    assert codes(repo, view, {"k": ASKED}) == [[1], [-1], [-1], [4], [5]]
    repo.write(ROWS)
    repo.materialize()
    assert codes(repo, view, {"k": ASKED}) == [[1], [2], [3], [4], [-1]]


def test_overflow_is_an_error(repo):
    repo.write(ROWS)
    repo.apply(statistics={"c": Code("binary", bits=2)})
    with pytest.raises(DataError, match="'risk'.*'k'.*4 categories overflow 2 bits. Use bits=3"):
        repo.materialize()


def test_wrong_codes(repo):
    for options, message in [
        ({"kind": "one_hot"}, "needs categories="),
        ({"kind": "ordinal", "bits": 3}, "does not use bits="),
        ({"kind": "gray", "bits": 1, "order": ["a", "b"]}, "overflow"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            Code(**options)
    repo.write(ROWS)
    with pytest.raises(DefinitionError, match="'a'.*can never match 'j'"):
        repo.apply(keys=["j"], statistics={"c": Code("one_hot", categories=["a"])})


@either_memory
@pytest.mark.parametrize("keys", [["8", "7"], ["8.0", "7.0"], ["0.5", "1.25"], ["True", "False"]])
def test_numbers_stay_when_a_csv_key_changes_type(repo, keys, memory):
    source = FileSource(path="events.csv", timestamp_field="event_timestamp")

    def numbers(values):
        times = [day(n) for n in range(len(values))]
        rows = pd.DataFrame({"k": values, "y": 1, "event_timestamp": times})
        rows.to_csv(repo.path / "events.csv", index=False)
        view = repo.apply(source=source, statistics={"c": Code("ordinal")})
        with memory():
            trained = repo.offline({"k": values, "event_timestamp": day(9)}, view).k_c
            repo.materialize()
        assert repo.online({"k": values}, view)["k_c"] == list(trained)
        return list(trained)

    assert numbers(keys) == [1, 2]
    assert numbers(["other", *keys[::-1]]) == [3, 2, 1]
    assert numbers(keys[::-1]) == [2, 1]
    assert numbers([f"0{keys[0]}", "other", *keys]) == [4, 3, 1, 2]
