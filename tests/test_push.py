"""Labels that are pushed: durable, dated by their arrival, and counted once."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pytest
from feast import FileSource, PushSource
from feast.data_source import PushMode

from feast_encodings import Count, EncodingError, Expanding, Mean, StorageError, Target, WoE
from feast_encodings.labels.labels import ARRIVED
from feast_encodings.versions import pushed
from feast_encodings.versions.folder import Folder
from repos import assert_close, day, either_memory

LABELS = PushSource(
    name="labels", batch_source=FileSource(path="events", timestamp_field="event_timestamp")
)
TARGET = Target("y", known_at="at", event_id="id")
OPTIONS = {"source": LABELS, "target": TARGET, "scheme": Expanding(None)}


def rows(*each):
    """Each is an id, a key, a label, and the day on which that was known."""
    frame = pd.DataFrame(each, columns=["id", "k", "y", "at"])
    return frame.assign(at=frame["at"].map(day), event_timestamp=day(0))


@pytest.fixture
def pushing(repo):
    repo.write(rows((0, "a", 0, 0)), "events/0")
    repo.risk = repo.apply(**OPTIONS, statistics={"n": Count(), "m": Mean(0)})
    return repo


def push(repo, *each, **options):
    """Gives a time just after it."""
    repo.store.push("labels", rows(*each), **options)
    return datetime.now(UTC) + timedelta(microseconds=1)


def seen(repo, *times):
    found = repo.offline({"k": "a", "event_timestamp": times}, repo.risk)
    return list(zip(found.k_n, found.k_m, strict=True))


@either_memory
def test_a_label_counts_once_from_its_first_arrival_until_its_correction(pushing, memory):
    start = datetime.now(UTC)
    first, retried = push(pushing, (1, "a", 1, 1)), push(pushing, (1, "a", 1, 1))
    corrected, stale = push(pushing, (1, "a", 3, 2)), push(pushing, (1, "a", 1, 1))
    same_day = push(pushing, (1, "a", 5, 2))
    overtaken = push(pushing, (1, "a", 9, 1.5))
    times = day(9), start, first, retried, corrected, stale, same_day, overtaken
    expected = [(1, 0)] * 2 + [(2, 0.5)] * 2 + [(2, 1.5)] * 2 + [(2, 2.5)] * 2
    with memory():
        assert seen(pushing, *times) == expected
        pushing.materialize(datetime.now(UTC))
        pushing.write(rows((1, "a", 1, 1), (1, "a", 5, 2)), "events/1")
        assert seen(pushing, *times) == expected
        pushing.materialize(datetime.now(UTC))
        pushing.store.apply([pin := pushing.risk.pin("v2")])
        assert_close(
            pushing.offline({"k": "a", "event_timestamp": times}, pin).k_m, [m for _, m in expected]
        )
    assert pushing.online({"k": ["a"]}, pushing.risk) == {"k": ["a"], "k_n": [2], "k_m": [2.5]}


@pytest.mark.parametrize("to", list(PushMode))
def test_every_mode_stores_the_rows_once(repo, to):
    repo.write(rows((0, "a", 0, 0)), "events/0")
    options = OPTIONS | {"target": TARGET.with_(event_id=None)}
    repo.risk = repo.apply(**options, statistics={"n": Count(), "m": Mean(0)})
    assert seen(repo, push(repo, (1, "a", 1, 1), to=to)) == [(2, 0.5)]


def test_a_frame_that_is_filled_anew_between_two_pushes_loses_nothing(pushing):
    frame = rows((7, "c", 1, 1))
    pushing.store.push("labels", frame, to=PushMode.ONLINE)
    frame["id"] = 8
    pushing.store.push("labels", frame, to=PushMode.OFFLINE)
    pushing.materialize(datetime.now(UTC))
    assert pushing.online({"k": ["c"]}, pushing.risk)["k_n"] == [2]


def test_values_as_json_has_them(pushing):
    text = {"id": ["1", 2.0], "k": "a", "y": [True, "2"], "extra": [[1], {}]}
    times = {"at": "2020-01-02T00:00:00Z", "event_timestamp": "2020-01-01"}
    pushing.store.push("labels", pd.DataFrame(text | times))
    assert seen(pushing, push(pushing, (1, "a", 1, 1))) == [(3, 1)]


def test_pushed_columns_are_renamed_as_the_batch_sources_are(repo):
    repo.write(rows((0, "a", 0, 0)).rename(columns={"k": "key"}))
    files = FileSource(
        path="events.parquet", timestamp_field="event_timestamp", field_mapping={"key": "k"}
    )
    options = OPTIONS | {"source": PushSource(name="labels", batch_source=files)}
    repo.risk = repo.apply(**options, statistics={"n": Count(), "m": Mean(0)})
    repo.store.push("labels", rows((1, "a", 1, 1)).rename(columns={"k": "key"}))
    assert seen(repo, datetime.now(UTC)) == [(2, 0.5)]


def test_a_later_push_does_not_stop_a_training_set_from_being_pinned(pushing):
    frame = pd.DataFrame({"k": ["a"], "event_timestamp": push(pushing, (1, "a", 1, 1))})
    job = pushing.store.get_historical_features(frame, pushing.risk.references)
    trained = job.to_df()
    push(pushing, (1, "a", 0, 2))
    pushing.store.apply(pins := job.pins())
    pd.testing.assert_frame_equal(pushing.offline(frame, pins[0]), trained)


GOOD = rows((1, "a", 1, 1), (2, "a", 0, 1))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (GOOD.drop(columns="at"), "no column 'at'"),
        (GOOD.assign(y=[1, float("inf")]), "infinite"),
        (GOOD.assign(y=[1, 1e300]), "too large|neither 0 nor 1"),
        (GOOD.assign(y=[1, "yes"]), "'y' has 'yes'"),
        (GOOD.assign(y=[1, 2]), "'other'.*neither 0 nor 1"),
        (GOOD.assign(id=[1, 1]), "two revisions"),
        (GOOD.assign(id=[1, None]), "event_id needs a value"),
        (GOOD.assign(id=[1, "x"]), "'id' has 'x'"),
        (GOOD.assign(at=["soon", None]), "must hold timestamps"),
        (GOOD.assign(event_timestamp=[day(0), None]), "is null in 1 pushed"),
    ],
)
def test_a_bad_push_is_refused_whole_by_every_view(pushing, bad, message):
    pushing.apply(**OPTIONS, name="other", statistics={"woe": WoE()})
    with pytest.raises(EncodingError, match=message):
        pushing.store.push("labels", bad)
    assert not list(pushing.path.glob("data/encodings/*/*/pushed/entries/*.entry"))


@pytest.fixture
def log(tmp_path):
    return pushed.PushLog(Folder.at(str(tmp_path), {}))


def column(log, name, first, last):
    return [value for batch in log.batches(first, last) for value in batch[name].to_pylist()]


def test_many_pushes_are_read_in_batches(log):
    for n in range(7):
        log.append(pa.table({"x": [n, n]}))
    with patch.object(pushed, "_ROWS_IN_SEGMENT", 5):
        assert list(map(len, log.batches(1, 7))) == [6, 6, 2]


def test_no_push_is_lost_or_dated_before_a_seal_while_others_compact(log, tmp_path):
    def write(writer):
        for n in range(60):
            log.append(pa.table({"x": [writer * 60 + n]}))

    with patch.object(pushed, "KEPT_FOR", 1e9), ThreadPoolExecutor(4) as pool:
        writers, seals = [pool.submit(write, n) for n in range(3)], []
        while not all(each.done() for each in writers):
            seals.append((log.seal(cutoff := time.time_ns()), cutoff))
        [each.result() for each in writers]
    with patch.object(pushed, "KEPT_FOR", 0), ThreadPoolExecutor(2) as pool:
        for _ in range(40):
            last = log.seal(time.time_ns())
            both = [pool.submit(log.compact) for _ in range(2)]
            assert sorted(column(log, "x", 1, last)) == list(range(180))
            [each.result() for each in both]
    assert sum(len(column(log, "x", *each)) for each in log.ranges()) == 180
    for number, cutoff in seals[:: len(seals) // 20 + 1]:
        assert min(column(log, ARRIVED, number + 1, last), default=cutoff) >= cutoff
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) < 12


def test_a_push_that_stalled_past_a_compaction_says_so(log):
    with patch.object(pushed, "KEPT_FOR", 0), pytest.raises(StorageError, match="Push it again"):
        log.append(pa.table({"x": [1]}))
