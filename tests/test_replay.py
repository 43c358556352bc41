"""What was served, how training differs from it, and naming what a model was trained on."""

import json
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from feast import FeatureService
from feast.feature_logging import LoggingConfig
from feast.infra.offline_stores.file_source import FileLoggingDestination, SavedDatasetFileStorage

from feast_encodings import (
    HORIZONS,
    Count,
    DuckDBSource,
    Expanding,
    KFold,
    Mean,
    RequestError,
    VersionError,
)
from feast_encodings.versions import ledger
from feast_encodings.versions.tables import Tables
from repos import DAY, HOUR, START, assert_close, assert_identical, day, either_memory, ours, refs

MINUTE = timedelta(minutes=1)


@contextmanager
def at(moment):
    """The ledger dates its entries as if it were then."""
    with patch.object(ledger, "datetime", wraps=datetime) as clock:
        clock.now.return_value = moment
        yield


def traffic(n=600, hours=12):
    random = np.random.default_rng(0)
    times = START + pd.to_timedelta(np.sort(random.integers(0, hours * 3_600, n)), "s")
    return pd.DataFrame(
        {"k": random.integers(0, 4, n), "y": random.integers(0, 2, n), "event_timestamp": times}
    )


def run_cron(repo, hours, late):
    for hour in hours:
        with at(moment := START + hour * HOUR + late):
            repo.materialize(moment)


@pytest.fixture
def lived(repo):
    """v1 from day 2, v2 late on day 4, no run on day 5, v3 on day 6, and v2 again from day 7."""
    repo.write({"k": ["a"] * 9, "y": [1] * 9})
    view = repo.apply(statistics={"n": Count()})
    for moment in (day(2), day(4) + 5 * HOUR, day(6)):
        with at(moment):
            repo.materialize(moment)
    with at(day(7)):
        repo.encodings.rollback(view)
    return repo


ROWS = pd.DataFrame({"k": "a", "event_timestamp": [day(n + 0.1) for n in (8, 1, 6, 4, 5, 2)] * 9})


@either_memory
def test_each_row_gets_the_version_that_was_live_and_each_is_read_once(lived, memory):
    with memory(), patch.object(Tables, "get", autospec=True, side_effect=Tables.get) as read:
        found = lived.encodings.replay("risk", ROWS)
    assert found.encoding_version.tolist() == ["v2", None, "v3", "v1", "v2", "v1"] * 9
    assert_close(found.k_n, [4, None, 6, 2, 4, 2] * 9)
    pd.testing.assert_frame_equal(found[list(ROWS)], ROWS)
    assert read.call_count == 3


def test_the_command_and_a_changed_definition(lived):
    lived.apply(statistics={"n": Count(), "m": Mean()})
    with at(day(8)):
        lived.materialize(day(8))
    ROWS[:3].to_csv(entities := lived.path / "rows.csv", index=False)
    command = "-c", lived.path, "replay", "risk", "-e", entities, "-o", lived.path / "out.parquet"
    ours(*command)
    found = pq.read_table(lived.path / "out.parquet").to_pydict()
    assert (found["k_n"], found["k_m"]) == ([8, None, 6], [1, None, None])
    assert "--overwrite" in ours(*command, code=2)
    with pytest.raises(RequestError, match="no column 'k'"):
        lived.encodings.replay("risk", ROWS.drop(columns="k"))
    assert lived.encodings.replay("risk", ROWS[:0]).shape == (0, 5)


def test_gc_keeps_a_span_replayable_and_what_it_removed_is_named(lived):
    for number in (8, 9, 10):
        with at(day(number)):
            lived.materialize(day(number))
    since_day_5 = (datetime.now(UTC) - day(5)) / DAY
    gc = ours("-c", lived.path, "gc", "risk", "--keep", 1, "--replayable", since_day_5, "--json")
    assert gc[0]["versions"] == ["v1"]
    assert lived.encodings.replay("risk", ROWS[ROWS.event_timestamp > day(5)]).k_n.notna().all()
    with pytest.raises(VersionError, match="v1 was live from 2020-01-03 .* to 2020-01-05 05:00"):
        lived.encodings.replay("risk", ROWS)


def served_check(repo, view):
    checks = repo.encodings.audit(view, samples=1).checks
    return next(check for check in checks if check.name == "training equals replay")


def test_the_audit_names_the_latency_that_makes_training_equal_the_replay(repo):
    rows = repo.write(traffic())
    view = repo.apply(scheme=Expanding(HOUR), statistics=HORIZONS)
    run_cron(repo, range(1, 12), 10 * MINUTE)
    check, live = served_check(repo, view), rows[rows.event_timestamp > START + 71 * MINUTE]
    share = (live.event_timestamp.dt.minute < 10).mean()
    assert check.result == "finding"
    assert float(check.detail.split("%")[0]) == pytest.approx(100 * share, abs=0.2)
    assert "'k_last' was off by" in check.detail
    assert check.detail.endswith("use latency=timedelta(minutes=10)")

    mended = repo.apply(
        scheme=Expanding(HOUR, latency=10 * MINUTE + MINUTE / 120), statistics=HORIZONS
    )
    assert served_check(repo, mended).result == "ok"
    training, replay = repo.offline(live, mended), repo.encodings.replay(mended, live)
    for feature in mended.features:
        assert_close(training[feature.name], replay[feature.name])
    repo.materialize(START + 12 * HOUR + MINUTE)
    assert repo.encodings.live("risk").cutoff == START + 12 * HOUR


@pytest.mark.parametrize("every", [None, HOUR])
def test_the_audit_names_the_every_that_is_really_run(repo, every):
    repo.write(traffic())
    view = repo.apply(scheme=Expanding(every))
    assert served_check(repo, view).result == ("skipped" if every else "info")
    run_cron(repo, range(3, 12, 3), timedelta(0))
    check = served_check(repo, view)
    assert check.result == "finding"
    assert check.detail.endswith("use every=timedelta(hours=3)")


def test_the_replay_equals_feasts_log_of_what_was_served(repo):
    refresh = 0.05
    repo.configure(encodings={"online_refresh": f"PT{refresh}S"})
    repo.write(traffic())
    view = repo.view(scheme=Expanding(HOUR), statistics=HORIZONS)
    logs = LoggingConfig(destination=FileLoggingDestination(path="logs"))
    repo.store.apply(
        [view, service := FeatureService(name="model", features=[view], logging_config=logs)]
    )
    server, start = repo.fresh_store(), datetime.now(UTC)
    runs = [lambda hour=hour: repo.materialize(START + hour * HOUR) for hour in (2, 3, 5)]
    for step in (*runs[:2], lambda: None, lambda: repo.encodings.rollback(view), runs[2]):
        step()
        for _ in range(6):
            repo.encodings.log(
                service, server.get_online_features(service, {"k": [0, 3, 99, None]})
            )
            time.sleep(refresh / 2)

    log = repo.store.provider.retrieve_feature_service_logs(
        service, start, datetime.now(UTC), repo.store.config, repo.store.registry
    ).to_df()
    assert len(log) == 5 * 6 * 4
    for change in repo.encodings.history(view):
        log = log[
            ~log["__log_timestamp"].between(change.at, change.at + timedelta(seconds=refresh))
        ]
    replay = repo.encodings.replay(view, log[["k", "__log_timestamp"]])
    assert replay.encoding_version.tolist() == log.risk__version.tolist()
    assert set(log.risk__version) == {"v1", "v2", "v3"}
    for feature in view.features:
        assert_identical(replay[feature.name], log[f"risk__{feature.name}"])


@pytest.mark.parametrize("materialized", [None, 3, 99])
def test_a_jobs_pins_give_its_training_set_again(repo, materialized):
    rows = repo.write(traffic())
    views = [repo.apply(scheme=Expanding(HOUR), statistics=HORIZONS)]
    if materialized:
        views.append(repo.apply(name="folds", scheme=KFold("id"), statistics={"oof": Mean()}))
        repo.materialize(START + materialized * HOUR)
    job = repo.store.get_historical_features(rows, [ref for view in views for ref in refs(view)])
    trained, pins = job.to_df(), job.pins()
    version = "v2" if materialized == 3 else "v1"
    assert (job.encoding_versions["risk"], pins[0].name) == (version, f"risk_{version}")
    assert getattr(repo.encodings.live("risk"), "id", None) == (materialized and "v1")

    repo.write(traffic().assign(y=0))
    repo.store.apply(pins)
    again = repo.store.get_historical_features(rows, [ref for pin in pins for ref in refs(pin)])
    for found in (again.to_df(), job.to_df()):
        pd.testing.assert_frame_equal(found, trained, rtol=1e-12)
    assert again.pins()[0].declaration.pin.version == version


def test_pins_are_refused_once_the_source_has_changed(repo):
    rows = repo.write(traffic())
    job = repo.store.get_historical_features(rows, refs(repo.apply()))
    job.to_df()
    repo.write(traffic(601))
    with pytest.raises(RequestError, match="Call pins.. first"):
        job.pins()


def test_a_saved_training_set_records_its_pins(repo):
    rows = repo.write(traffic())
    source = DuckDBSource(
        name="q", query="FROM 'events.parquet'", timestamp_field="event_timestamp"
    )
    job = repo.store.get_historical_features(rows, refs(repo.apply(source=source)))
    storage = SavedDatasetFileStorage(str(repo.path / "saved.parquet"))
    repo.store.create_saved_dataset(job, "saved", storage, tags={"model": "a"})
    tags = repo.store.get_saved_dataset("saved").tags
    named = {"risk": {"version": "v1", "content": repo.encodings.show("risk", "v1").content}}
    assert (json.loads(tags["feast_encodings.pins"]), tags["model"]) == (named, "a")
    assert (
        json.loads(pq.read_schema(repo.path / "saved.parquet").metadata[b"feast_encodings.pins"])
        == named
    )

    repo.write(traffic(601))
    command = (
        "-c",
        repo.path,
        "training-set",
        "risk",
        "-e",
        repo.path / "events.parquet",
        "--json",
        "-o",
    )
    assert ours(*command, repo.path / "a.parquet", "--no-pin")["versions"] == {"risk": None}
    assert ours(*command, repo.path / "b.parquet")["versions"] == {"risk": "v2"}
