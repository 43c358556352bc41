"""Real Feast against the brute-force oracle: every statistic, scheme and kind of target."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
from cases import (
    SCHEMES,
    TARGETS,
    applied,
    definitions,
    frame_of,
    instant,
    keys_of,
    revised,
    sources,
    strangers,
)
from feast_encodings import Expanding
from feast_encodings.kernel import shards
from feast_encodings.plan.membership import RollCall
from repos import assert_close, assert_identical, either_memory, short_of_memory


@pytest.fixture(autouse=True, scope="module")
def _ids_may_come_with_any_keys():
    """Among so few rows, those with a known id and other keys are often the majority."""
    with patch.object(RollCall, "check_members"):
        yield


def assert_matches(actual, expected):
    for name, values in expected.items():
        assert_close(actual[name], values, name)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scheme", SCHEMES)
@given(sources(), strangers, st.sampled_from([200, 60, 77]), st.data())
def test_in_memory(scheme, target, rows, others, end, data):
    check_history_and_online_values(scheme, target, rows, others, end, data)


@pytest.mark.parametrize("scheme", SCHEMES)
@given(sources(), strangers, st.sampled_from([200, 60, 77]), st.data())
def test_through_tables_on_disk(scheme, rows, others, end, data):
    with short_of_memory():
        check_history_and_online_values(scheme, None, rows, others, end, data)


def check_history_and_online_values(scheme, target, rows, others, end, data, **config):
    check(rows, data.draw(definitions(scheme, target)), others, end, **config)


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "matured"])
@given(strangers, st.sampled_from([200, 60, 77]), st.data())
def test_revisions_over_time(target, others, end, data):
    check(*data.draw(revised("Expanding", target)), others, end)


@either_memory
@pytest.mark.parametrize("scheme", SCHEMES)
@given(strangers, st.sampled_from([200, 60, 77]), st.data())
def test_revisions(memory, scheme, others, end, data):
    with memory():
        check(*data.draw(revised(scheme)), others, end)


def check(rows, definition, others, end, **config):
    readers = rows + others
    newcomers = [{**row, "id": None, "uid": None, "at": end} for row in readers]
    with applied(rows, definition, **config) as (repo, view):
        repo.materialize(instant(end))
        history = repo.offline(frame_of(readers + newcomers), view)
        online = repo.online(keys_of(newcomers), view)

    timed = isinstance(definition["scheme"], Expanding)
    assert_matches(
        history[: len(readers)], oracle.encode(view.encoding, rows, readers, None if timed else end)
    )
    cutoff = oracle.cutoff_of(end, definition["scheme"]) if timed else end
    expected = oracle.encode(view.encoding, rows, newcomers, cutoff, online=True)
    assert_matches(online, expected)
    for name in expected:
        assert_identical(online[name], history[name][len(readers) :], name)


@given(sources(), strangers, definitions("Expanding"), st.integers(0, 100))
def test_a_pinned_view_sees_nothing_past_its_cutoff(rows, others, definition, end):
    readers = rows + others
    with applied(rows, definition) as (repo, view):
        repo.materialize(instant(end))
        repo.store.apply([pinned := view.pin("v1")])
        actual = repo.offline(frame_of(readers), pinned)
    cutoff = oracle.cutoff_of(end, view.encoding.scheme)
    assert_matches(actual, oracle.encode(view.encoding, rows, readers, cutoff))


@pytest.mark.parametrize("scheme", SCHEMES)
@given(sources(), strangers, st.sampled_from([3, 10**6]), st.data())
def test_the_paths_for_large_inputs(scheme, rows, others, shard, data):
    """Small shards split the categories; many readers make the encoder use its grid."""
    definition, readers = data.draw(definitions(scheme)), rows + others
    with patch.object(shards, "LABELS_IN_SHARD", shard), applied(rows, definition) as (repo, view):
        repo.materialize(instant(500))
        frame = frame_of(readers)
        actual = repo.offline(frame.loc[frame.index.repeat(300)], view)[299::300]
    assert_matches(actual, oracle.encode(view.encoding, rows, readers))
