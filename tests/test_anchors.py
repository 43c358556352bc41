"""A version of many categories stores and writes only those that changed, and is the same."""

import errno
import itertools
import sqlite3
import tempfile
from contextlib import contextmanager, suppress
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from feast import FileSource
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
from cases import TARGETS, frame_of, instant, keys_of, mergeable, strangers, table_of
from feast_encodings import (
    HORIZONS,
    Count,
    EncodingError,
    Mean,
    Median,
    Sigmoid,
    Target,
    VersionError,
    WoE,
)
from feast_encodings.lifecycle import anchoring
from feast_encodings.plan import anchors, large_fit
from feast_encodings.plugin.online.online_table import FeastTable
from feast_encodings.versions.folder import Folder
from repos import DAY, Repo, assert_close, assert_identical, assert_same_online, day

FOLDER = FileSource(path="events", timestamp_field="event_timestamp")
STATISTICS = HORIZONS | {"week": Mean(half_life=7 * DAY), "woe": WoE(), "n": Count()}
KEYS = {"k": ["c0", "c1", "c2", "c99", "new", "unseen", None]}


@contextmanager
def anchored(in_file=40):
    with (
        patch.object(anchors, "LEAST_CATEGORIES", 0),
        patch.object(large_fit, "CATEGORIES_IN_FILE", in_file),
    ):
        yield


@pytest.fixture
def small_is_large():
    with anchored():
        yield


def add(repo, number, keys, labels=None, ids=None):
    labels = [n % 2 for n in range(len(keys))] if labels is None else labels
    ids = np.arange(len(keys)) + number * 10**6 if ids is None else ids
    rows = {"k": keys, "y": pd.array(labels, "Int64"), "id": ids, "event_timestamp": day(number)}
    repo.write(pd.DataFrame(rows), f"events/{number}")


def started(repo, categories=100, **options):
    for number in (0, 1):
        add(repo, number, [f"c{n}" for n in range(categories)])
    view = repo.apply(**{"source": FOLDER, "statistics": STATISTICS} | options)
    repo.materialize(day(2))
    return view


def refreshed(repo, number, keys=("c1", "new"), **options):
    add(repo, number, list(keys), **options)
    repo.materialize(day(number + 1))
    return repo.encodings.live("risk")


def with_values(repo, view, end, folder):
    """Another repo, with a version of the same labels that stores values."""
    plain = Repo(folder)
    plain.write(pd.read_parquet(repo.path / "events").reset_index(drop=True))
    plain.apply(statistics=view.encoding.statistics, target=view.encoding.target)
    plain.materialize(end)
    assert not plain.encodings.live("risk").values[0].state
    return plain


def online_bytes(repo):
    with sqlite3.connect(repo.path / "data/online.db") as online:
        tables = online.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        sizes = (online.execute(f"SELECT total(length(value)) FROM {name}") for (name,) in tables)
        return sum(size.fetchone()[0] for size in sizes)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=settings.default.max_examples // 2)
@given(strangers, st.data())
def test_every_formula_in_every_version_equals_the_oracle(target, others, data):
    """The source's rows come in parts and out of order, so some are late."""
    source, definition = data.draw(mergeable(target))
    readers, known = source[:4] + others, []
    with (
        tempfile.TemporaryDirectory() as folder,
        anchored(in_file=6),
        patch.object(anchoring.Anchoring, "_is_worn", False),
    ):
        (repo := Repo(folder)).write(table_of([]), "events/none")
        for cutoff, part in ((20, source[::3]), (40, source[1::3]), (130, source[2::3])):
            repo.write(table_of(part), f"events/{cutoff}")
            view, known = repo.apply(source=FOLDER, **definition), known + part
            version = repo.encodings.build("risk", instant(cutoff))
            repo.encodings.promote("risk", version, max_drift=float("inf"))
            assert all(values.state for values in version.values)
            expected = oracle.encode(view.encoding, known, readers, cutoff, online=True)
            online = repo.online(keys_of(readers), view)
            now = frame_of(readers).assign(event_timestamp=pd.Timestamp.now("UTC"))
            replayed = repo.encodings.replay("risk", now)
            for name, values in expected.items():
                assert_close(online[name], values, f"{name} at {cutoff}")
                assert_identical(replayed[name], online[name], f"{name} replayed at {cutoff}")


def test_a_refresh_writes_a_small_share_online_and_on_disk(repo):
    def written(work):
        with (
            patch.object(FeastTable, "write", autospec=True, side_effect=FeastTable.write) as write,
            patch.object(Folder, "_put", autospec=True, side_effect=Folder._put) as put,
        ):
            work()
        online = sum(len(row) for call in write.call_args_list for row in call.args[1].values())
        return np.array([online, sum(len(call.args[2]) for call in put.call_args_list)])

    with anchored(in_file=30_000):
        full = written(lambda: started(repo, 30_000))
        for number in (2, 3, 4):
            assert (written(lambda n=number: refreshed(repo, n, [f"c{n}"])) < full / 50).all()
    assert sum(file.rows for file in repo.encodings.live("risk").values[0].changes) == 3


@pytest.mark.usefixtures("small_is_large")
def test_a_value_is_the_same_to_the_bit_alone_and_among_others(repo):
    random, keys = np.random.default_rng(0), [f"c{n}" for n in range(300)]
    times = pd.Timestamp(day(0)) + pd.to_timedelta(random.random(3_000), "D")
    rows = {"k": keys * 10, "y": random.integers(0, 2, 3_000), "event_timestamp": times}
    repo.write(rows, "events/spread")
    statistics = {"w": WoE(half_life=DAY / 3), "m": Mean(Sigmoid(3, 2), memory=3, half_life=DAY)}
    view = started(repo, statistics=statistics)
    together, alone = repo.online({"k": keys}, view), [repo.online({"k": [k]}, view) for k in keys]
    for name in ("k_w", "k_m"):
        assert_identical(together[name], [each[name][0] for each in alone])


@pytest.mark.usefixtures("small_is_large")
def test_the_columns_of_state_keep_their_names(repo):
    """Stored versions are read by these names, so a change needs a migration."""
    started(repo)
    state = repo.encodings.live("risk").values[0].state
    assert " ".join(sorted([*state.nothing, *state.shared])) == (
        "m13c2113ed3 m3485ee0954 m5e231c44ba m625ff734b0 m68caf1a0f4 m8bc2a9ecc1 "
        "m9aac0af381 ma251385cb9 ma965cd8cd2 md8bdb7cc04 mf836a06b9b"
    )


def test_it_is_the_version_that_values_would_be(repo, tmp_path):
    """With a category that is new, one that is corrected, and one that has lost its labels."""
    with anchored():
        view = started(repo, target=Target("y", delay=0 * DAY, event_id="id"))
        refreshed(repo, 2)
        ids = [0, 2, 10**6 + 2]
        version = refreshed(repo, 3, ["c0", "c2", "c2"], labels=[1, None, None], ids=ids)
    plain = with_values(repo, view, day(4), tmp_path / "plain")
    expected = plain.encodings.live("risk")
    assert (version.anchor, version.values[0].rows, version.rows) == ("v1", 100, expected.rows)
    assert version.information_value == pytest.approx(expected.information_value)
    assert version.priors == pytest.approx(expected.priors)
    assert_same_online(repo, plain, view, KEYS)
    exports = (each.encodings.export("risk").sort_by("k").to_pandas() for each in (repo, plain))
    pd.testing.assert_frame_equal(*exports, rtol=1e-9)
    assert repo.encodings.diff("risk", "v1", "v3").keys[0].features[0].relative_change > 0
    assert repo.encodings.verify("risk").ok


@pytest.mark.usefixtures("small_is_large")
def test_rollback_pins_and_gc_across_a_new_anchor(repo):
    view = started(repo)
    first, served = online_bytes(repo), {}
    for number in range(2, 9):
        version = refreshed(repo, number, [f"c{n}" for n in range(60 if number < 4 else 2)])
        served[version.id] = repo.online(KEYS, view)
        repo.store.apply([view.pin(version.id)] * (number == 2))
        repo.encodings.gc("risk", keep=1)
        if version.id == "v4":
            assert not version.anchor  # 120 changes were written, and an anchor is 100
            assert repo.encodings.rollback("risk").anchor == "v1"
            assert repo.online(KEYS, view) == served["v3"]
    assert version.anchor == "v4"
    assert [each.id for each in repo.encodings.versions("risk")] == ["v2", "v4", "v6", "v7", "v8"]
    assert (
        repo.online(KEYS, [f"risk_v2:{feature.name}" for feature in view.features]) == served["v2"]
    )
    assert repo.encodings.verify("risk").ok
    assert online_bytes(repo) < 4.5 * first  # the pin's too, and not the first anchor's


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("loss", ["state", "summary", "manifest", "growth", "time", "definition"])
def test_a_build_that_cannot_use_its_anchor_is_still_right(repo, tmp_path, loss):
    view, end = started(repo), 200 if loss == "time" else 4
    version, first = refreshed(repo, 2), repo.encodings.show("risk", "v1")
    lost = {
        "state": f"{version.values[0].files[0].sha256}.parquet",
        "summary": f"{next(iter(first.summaries.values()))[0].sha256}.parquet",
        "manifest": "v1.json",
    }
    if loss in lost:
        next(repo.path.rglob(lost[loss])).unlink()
    if loss == "definition":
        view = repo.apply(source=FOLDER, statistics={"m": Mean(3)})
    add(repo, 3, [f"more{n}" for n in range(900 if loss == "growth" else 1)])
    repo.materialize(day(end))
    assert bool(repo.encodings.live("risk").anchor) == (loss == "summary")
    assert_same_online(repo, with_values(repo, view, day(end), tmp_path / "plain"), view, KEYS)


@pytest.mark.usefixtures("small_is_large")
def test_statistics_that_cannot_be_merged_are_stored_as_values(repo):
    started(repo, statistics={"q": Median()})
    assert not refreshed(repo, 2).values[0].state


@pytest.mark.usefixtures("small_is_large")
def test_lost_rows_of_an_anchor_are_an_error_until_the_next_materialize(repo):
    view = started(repo)
    refreshed(repo, 2)
    expected = repo.online(KEYS, view)
    with sqlite3.connect(repo.path / "data/online.db") as online:
        (table,) = online.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchone()
        online.execute(f"DELETE FROM {table} WHERE instr(entity_key, CAST('/1000/0/' AS BLOB))")
    repo.configure()
    with pytest.raises(VersionError, match="lost rows of version v2"):
        repo.online(KEYS, view)
    assert not repo.encodings.verify("risk").ok
    repo.materialize(day(3))
    assert repo.online(KEYS, view) == expected


@pytest.mark.usefixtures("small_is_large")
def test_a_store_whose_rows_expire_gets_its_anchor_again(repo):
    started(repo)
    with (
        patch.object(FeastTable, "expires", True),
        patch.object(FeastTable, "write", autospec=True, side_effect=FeastTable.write) as write,
    ):
        refreshed(repo, 2)
    assert any("1000/0/0" in call.args[1] for call in write.call_args_list)


@pytest.mark.usefixtures("small_is_large")
def test_a_failure_at_any_write_leaves_a_whole_version(repo):
    """Every category changes each day, so every other version is an anchor."""
    started(repo, 5, statistics={"n": Count()})
    keys, outcomes = [f"c{n}" for n in range(5)], set()
    for number in range(2, 30):
        add(repo, number, keys)
        steps = itertools.count()

        def failing(function, steps=steps, at=number // 2 + 1):
            def wrapped(*args, **options):
                if next(steps) >= at + 3:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return function(*args, **options)

            return wrapped

        with (
            patch.object(Folder, "_put", failing(Folder._put)),
            patch.object(FeastTable, "write", failing(FeastTable.write)),
            suppress(EncodingError, OSError),
        ):
            repo.materialize(day(number + 1))
        (count,) = set(repo.online({"k": keys}, "risk:k_n")["k_n"])
        outcomes.add(count - number)
        repo.materialize(day(number + 1))
        assert repo.online({"k": keys}, "risk:k_n")["k_n"] == [number + 1] * 5
    assert outcomes == {0, 1}


@pytest.mark.usefixtures("small_is_large")
def test_a_copy_needs_no_anchor(repo, tmp_path):
    view = started(repo)
    refreshed(repo, 2)
    production = Repo(tmp_path / "production")
    add(production, 0, ["other"])
    production.apply(source=FOLDER, statistics=STATISTICS)
    production.encodings.copy("risk", "v2", repo.path / "data/encodings")
    production.encodings.promote("risk", "v2")
    assert production.online(KEYS, view) == repo.online(KEYS, view)
