"""Real Feast against the brute-force oracle."""

from hypothesis import given
from hypothesis import strategies as st

import oracle
from cases import (
    applied,
    definitions,
    expanding,
    fitted,
    frame_of,
    instant,
    keys_of,
    sources,
    strangers,
)
from repos import assert_close, assert_identical


def assert_matches(actual, expected):
    for name, values in expected.items():
        assert_close(actual[name], values, name)


@given(sources(), strangers, definitions(expanding))
def test_expanding_history(rows, others, definition):
    readers = rows + others
    with applied(rows, definition) as (repo, view):
        actual = repo.offline(frame_of(readers), view)
    assert_matches(actual, oracle.encode(view.encoding, rows, readers))


@given(sources(), strangers, definitions(fitted), st.sampled_from([60, 200]))
def test_fitted_history(rows, others, definition, end):
    readers = rows + others
    with applied(rows, definition) as (repo, view):
        repo.materialize(instant(end))
        actual = repo.offline(frame_of(readers), view)
    assert_matches(actual, oracle.encode(view.encoding, rows, readers, end))


@given(sources(), strangers, definitions(expanding | fitted), st.integers(0, 150))
def test_online_values_are_right_and_are_the_offline_ones(rows, others, definition, end):
    readers = [{**row, "id": None, "uid": None, "at": end} for row in rows + others]
    with applied(rows, definition) as (repo, view):
        repo.materialize(instant(end))
        online, offline = repo.online(keys_of(readers), view), repo.offline(frame_of(readers), view)
    scheme = view.encoding.scheme
    cutoff = oracle.cutoff_of(end, scheme) if hasattr(scheme, "every") else end
    expected = oracle.encode(view.encoding, rows, readers, cutoff, online=True)
    assert_matches(online, expected)
    for name in expected:
        assert_identical(online[name], offline[name], name)


@given(sources(), strangers, definitions(expanding), st.integers(0, 100))
def test_a_pinned_view_sees_nothing_past_its_cutoff(rows, others, definition, end):
    readers = rows + others
    with applied(rows, definition) as (repo, view):
        repo.materialize(instant(end))
        repo.store.apply([pinned := view.pin("v1")])
        actual = repo.offline(frame_of(readers), pinned)
    cutoff = oracle.cutoff_of(end, view.encoding.scheme)
    assert_matches(actual, oracle.encode(view.encoding, rows, readers, cutoff))
