"""Real Spark, on separate executor processes, against the oracle and against DuckDB."""

import os
import shutil
import sys
from datetime import timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.data_format import DeltaFormat
from feast.errors import SavedDatasetLocationAlreadyExists
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage
from feast.types import Int64

import oracle
import test_repeats
from cases import GRADES, TARGETS, frame_of, instant, keys_of, table_of
from feast_encodings import (
    HORIZONS,
    Code,
    Count,
    DataError,
    Expanding,
    Frequency,
    Key,
    KFold,
    LeaveOneOut,
    Max,
    Mean,
    Median,
    Membership,
    Min,
    Ordered,
    Quantile,
    RequestError,
    Sigmoid,
    Std,
    Target,
    WoE,
)
from feast_encodings.plan import anchors
from repos import Repo, assert_close, day, ours

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]
MINUTE = timedelta(minutes=1)
SETTINGS = {
    "spark.master": "local-cluster[1,2,1024]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "America/Los_Angeles",
    # For a few rows, planning and compiling take far longer than running.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not shutil.which("java"):
        pytest.skip("Java is not installed")
    import pyspark

    folder = tmp_path_factory.mktemp("spark")
    home = shutil.copytree(
        os.path.dirname(pyspark.__file__), folder / "home", copy_function=os.symlink
    )
    environment = {
        "SPARK_HOME": home,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, str(value))
        (home / "RELEASE").touch()
        settings = SETTINGS | {"spark.sql.warehouse.dir": str(folder / "warehouse")}
        session = pyspark.sql.SparkSession.builder.config(map=settings).getOrCreate()
        session.sparkContext.setLogLevel("OFF")
        yield session
        session.stop()


def generated(count=40):
    random = np.random.default_rng(0)

    def pick(*values):
        return values[random.integers(len(values))]

    return [
        {
            "id": n,
            "uid": f"u{n}",
            "a": pick("x", "x", "y", "z", "", None),
            "b": pick(1, 1, 2, None),
            "customer": pick("ann", "bo", None),
            "split": pick(0, 1, 2),
            "at": 5 * int(random.integers(-12, 24)),
            "known": pick(None, *range(-60, 120, 15)),
            "amount": pick(None, *random.normal(50, 20, 9)),
            "flag": pick(None, 0, 0, 1, 1),
            "grade": pick(None, *GRADES),
            "weight": pick(1, 0.3, 2.5, 0),
            "trials": pick(1, 2, 4),
        }
        for n in range(count)
    ]


ROWS = generated()
READERS = [*ROWS, {"id": 999, "uid": "new", "a": "unseen", "b": 3, "at": 90}]
DECAY, WINDOW = {"half_life": MINUTE / 5}, {"window": 22 * MINUTE}
ANYWHERE = {
    "m": Mean(),
    "sigmoid": Mean(Sigmoid(3, 2), min_count=2),
    "auto": Mean("auto"),
    "n": Count(),
    "share": Frequency(),
    "std": Std(),
    "min": Min(),
    "max": Max(),
}
COARSE = {"ratio": Mean("variance_ratio"), "stein": Mean("james_stein")}
CASES = {
    "Expanding": (
        Expanding(15 * MINUTE, 5 * MINUTE),
        "binary",
        ANYWHERE | COARSE | {"woe": WoE(**WINDOW), "fast": Mean(0, **DECAY), "few": WoE(memory=3)},
    ),
    "Expanding, unrounded": (
        Expanding(None),
        "regression",
        ANYWHERE | COARSE | {"fast": Mean(0, **DECAY), "recent": Count(**WINDOW), "q": Median()},
    ),
    "Expanding, with memories": (Expanding(None), "weighted", HORIZONS | {"s": Std(memory=4)}),
    "Expanding, with no target": (Expanding(MINUTE), "none", {"n": Count(memory=5)}),
    "KFold": (
        KFold("uid", 3),
        "classes",
        ANYWHERE | COARSE | {"woe": WoE(), "q": Quantile(0.3, 2), "median": Median()},
    ),
    "KFold, many folds": (KFold("id", 13), "trials", {"m": Mean(), "woe": WoE()}),
    "LeaveOneOut": (LeaveOneOut("id"), "weighted", ANYWHERE | COARSE),
    "Ordered, by text": (Ordered("id", order_by="uid"), "regression", {"m": Mean()}),
    "Ordered": (Ordered("uid", permutations=2), "matured", ANYWHERE | {"woe": WoE()}),
}


def on_spark(path, **config):
    repo = Repo(path, encodings={"engine": "spark"}, **config)
    repo.write(table_of(ROWS))
    return repo


@pytest.mark.parametrize("case", CASES)
def test_the_oracle(spark, tmp_path, case):
    scheme, target, statistics = CASES[case]
    repo, target = on_spark(tmp_path), Target(**TARGETS[target], known_at="known")
    keys = [("a", "b"), Key("b", bins=[2])]
    view = repo.apply(keys=keys, scheme=scheme, target=target, statistics=statistics)
    repo.materialize(instant(80))
    timed = isinstance(scheme, Expanding)
    online, offline = repo.online(keys_of(READERS), view), repo.offline(frame_of(READERS), view)
    cutoff = oracle.cutoff_of(80, scheme) if timed else 80
    for name, values in oracle.encode(view.encoding, ROWS, READERS, cutoff, online=True).items():
        assert_close(online[name], values, name)
    for name, values in oracle.encode(view.encoding, ROWS, READERS, None if timed else 80).items():
        assert_close(offline[name], values, name)


@pytest.mark.parametrize("scheme", [KFold("id"), Expanding(15 * MINUTE)])
def test_revisions(spark, tmp_path, scheme):
    repo, target = on_spark(tmp_path), Target("amount", known_at="known", event_id="id")
    revised = (row | {"id": row["id"] % 25} for row in ROWS)
    rows = list({(row["id"], oracle.time_of(row, target)): row for row in revised}.values())
    repo.write(table_of(rows))
    timed = isinstance(scheme, Expanding)
    statistics = {"s": Std(), "max": Max(), "q": Median()} | (HORIZONS if timed else {})
    view = repo.apply(keys=["a"], scheme=scheme, target=target, statistics=statistics)
    for end in (30, 90):
        repo.materialize(instant(end))
    online, offline = repo.online(keys_of(rows), view), repo.offline(frame_of(rows), view)
    for name, values in oracle.encode(view.encoding, rows, rows, 90, online=True).items():
        assert_close(online[name], values, name)
    for name, values in oracle.encode(view.encoding, rows, rows, None if timed else 90).items():
        assert_close(offline[name], values, name)


def test_a_refresh_stores_only_its_changes(spark, tmp_path):
    repo, target = on_spark(tmp_path), Target("amount", known_at="known")
    statistics = HORIZONS | {"s": Std(half_life=20 * MINUTE)}
    view = repo.apply(
        keys=["a"], scheme=Expanding(15 * MINUTE), target=target, statistics=statistics
    )
    with patch.object(anchors, "LEAST_CATEGORIES", 0):
        for end in (30, 90):
            repo.materialize(instant(end))
    assert repo.encodings.live("risk").anchor == "v1"
    online = repo.online(keys_of(READERS), view)
    for name, values in oracle.encode(view.encoding, ROWS, READERS, 90, online=True).items():
        assert_close(online[name], values, name)


@pytest.mark.parametrize("scheme", [KFold("uid", noise=0.5), Expanding(15 * MINUTE)])
def test_either_engine_reads_what_the_other_wrote_with_the_same_noise_and_codes(
    spark, tmp_path, scheme
):
    repo, rows = on_spark(tmp_path), frame_of(READERS)
    statistics = {"m": Mean(), "o": Code("ordinal"), "h": Code("hash", buckets=97)}
    view = repo.apply(
        keys=[Key("a", parent="b")],
        target=Target("amount", delay=MINUTE),
        scheme=scheme,
        statistics=statistics,
    )
    results = []
    for engine, minutes in (("duckdb", 200), ("spark", 300)):
        ours(
            "-c",
            repo.path,
            "build",
            "risk",
            "--engine",
            engine,
            "--promote",
            "--cutoff",
            instant(minutes),
        )
        repo.configure(encodings={"engine": "spark" if engine == "duckdb" else "duckdb"})
        results.append(repo.offline(rows, view))
    pd.testing.assert_frame_equal(results[0], results[1], rtol=1e-9)


def test_a_spark_source_and_rows_that_stay_on_the_cluster(spark, tmp_path):
    from feast.infra.offline_stores.contrib.spark_offline_store.spark_source import SparkSource

    repo = Repo(
        tmp_path, encodings={"engine": "spark"}, offline_store={"type": "spark", "spark_conf": {}}
    )
    rows = repo.write({"Shop": [1, 1, 2, 1, None], "y": [1, 0, 1, 1, 0], "size": [7, 7, 8, 7, 9]})
    spark.read.parquet(str(repo.path / "events.parquet")).createOrReplaceTempView("events")
    named = {"timestamp_field": "event_timestamp", "query": "SELECT * FROM events"}
    view = repo.view(
        source=SparkSource(name="s", field_mapping={"Shop": "k"}, **named),
        statistics={"n": Count()},
    )
    entity, schema = (
        Entity(name="id", value_type=ValueType.INT64),
        [Field(name=n, dtype=Int64) for n in ("id", "size")],
    )
    sizes = FeatureView(
        name="sizes", entities=[entity], schema=schema, source=SparkSource(name="t", **named)
    )
    repo.store.apply([view, entity, sizes])
    repo.store.materialize(day(0), day(9), ["risk"])
    assert repo.online({"k": [1, None]}, view)["k_n"] == [3, 1]
    assert not list(repo.path.rglob("staging/*"))

    sql = "SELECT Shop AS k, id, event_timestamp + INTERVAL 12 HOURS AS event_timestamp"
    sql += " FROM events ORDER BY id DESC"
    job = repo.store.get_historical_features(spark.sql(sql), ["risk:k_n", "sizes:size"])
    found = job.to_spark_df().toPandas()
    assert (list(found.id), list(found.k_n), list(found["size"])) == (
        [4, 3, 2, 1, 0],
        [0, 2, 0, 1, 0],
        list(rows["size"][::-1]),
    )

    (out := repo.path / "out").mkdir()
    (out / "_notes.txt").write_text("mine")
    rows.to_parquet(out / "earlier.parquet")
    good, keyless = (
        repo.store.get_historical_features(text, ["risk:k_n"])
        for text in (sql, "SELECT * FROM events")
    )
    with pytest.raises(SavedDatasetLocationAlreadyExists):
        good.persist(SavedDatasetFileStorage("out"))
    with pytest.raises(RequestError, match="only as Parquet"):
        good.persist(SavedDatasetFileStorage("out", DeltaFormat()), allow_overwrite=True)
    with pytest.raises(RequestError, match="'risk'.*needs one column 'k'"):
        keyless.persist(SavedDatasetFileStorage("out"), allow_overwrite=True)
    assert sorted(file.name for file in out.iterdir()) == ["_notes.txt", "earlier.parquet"]
    good.persist(SavedDatasetFileStorage("out"), allow_overwrite=True)
    assert list(pd.read_parquet(out).sort_values("id").k_n) == [0, 1, 0, 2, 0]
    assert (out / "_notes.txt").read_text() == "mine"
    assert list(repo.path.glob("out*")) == [out]


def test_the_command_reads_entity_files_on_the_executors(spark, tmp_path):
    repo = on_spark(tmp_path)
    view = repo.apply(
        keys=["a"], target=Target("flag", delay=MINUTE), scheme=Expanding(15 * MINUTE)
    )
    readers = [reader for reader in READERS if reader["a"]]  # CSV has no empty text
    rows = frame_of(readers).astype({"a": "category", "id": "uint32"})
    rows.to_parquet(entities := tmp_path / "rows.parquet")
    command = ["-c", repo.path, "training-set", "risk", "-e", entities, "-o", tmp_path / "out"]
    ours(*command)
    metadata, *parts = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert metadata == "_encodings.json"
    assert {".snappy" in part for part in parts} == {True}  # Spark's names
    found = pd.read_parquet(tmp_path / "out")
    assert list(found.id) == list(rows.id)
    assert_close(found.a_mean, oracle.encode(view.encoding, ROWS, readers, None)["a_mean"])
    rows.assign(event_timestamp=rows.event_timestamp.dt.tz_localize(None)).to_csv(
        naive := tmp_path / "rows.csv", index=False
    )
    ours(*command, "--overwrite", "-e", naive)
    assert_close(pd.read_parquet(tmp_path / "out").a_mean, found.a_mean)
    rows.assign(event_timestamp=rows.event_timestamp + pd.Timedelta(1)).to_parquet(entities)
    assert "Round times to microseconds" in ours(*command, "--overwrite", code=2)


def test_naive_times_are_utc_in_a_session_of_any_zone(spark, tmp_path):
    repo = on_spark(tmp_path)
    view = repo.apply(keys=["a"], target=Target("flag", delay=MINUTE), scheme=Expanding(MINUTE))
    frame = frame_of(READERS)
    naive = pa.table(frame.assign(event_timestamp=frame.event_timestamp.dt.tz_localize(None)))
    expected = oracle.encode(view.encoding, ROWS, READERS, None)["a_mean"]
    assert spark.conf.get("spark.sql.session.timeZone") == "America/Los_Angeles"
    for rows in (naive, pl.from_arrow(naive)):
        found = repo.store.get_historical_features(rows, ["risk:a_mean"]).to_spark_df().toArrow()
        assert_close(found["a_mean"].to_pylist(), expected)
        assert found["event_timestamp"].to_pylist() == list(frame.event_timestamp)


def test_row_ids_are_checked_and_counted(spark, tmp_path):
    repo, rows = on_spark(tmp_path), frame_of(READERS)
    repo.apply(keys=[("a", "b")], target=Target("flag"), scheme=KFold("uid"))
    repo.encodings.promote("risk", repo.encodings.build("risk", engine="duckdb"))

    def membership(rows):
        job = repo.store.get_historical_features(rows, ["risk:a_b_mean"])
        job.to_spark_df()
        return job.membership["risk"]

    labelled = sum(row["flag"] is not None for row in ROWS)
    assert membership(rows) == Membership(labelled, len(rows) - labelled)
    with pytest.raises(RequestError, match="other keys"):
        membership(rows.assign(uid=rows.uid[::-1].to_numpy()))
    with pytest.raises(RequestError, match="another form"):
        membership(rows.assign(uid=rows.uid.str.upper()))


def test_fractional_and_decayed_sums_repeat_to_the_bit(spark, tmp_path):
    repo, rows = Repo(tmp_path, encodings={"engine": "spark"}), test_repeats.ROWS
    for part in range(3):
        repo.write(rows[part::3], f"events/{part}")
    source = FileSource(path="events", timestamp_field="event_timestamp")
    view = repo.apply(source=source, statistics=test_repeats.DECAYED | {"m": Mean()})
    reads = [repo.offline(rows, view).filter(like="k_") for _ in range(3)]
    assert len({read.to_numpy().tobytes() for read in reads}) == 1


def test_an_executors_error_is_raised_as_itself(spark, tmp_path):
    repo = on_spark(tmp_path)
    repo.write({"k": ["a"], "y": [float("inf")]})
    repo.apply()
    with pytest.raises(DataError, match="'risk'.*infinite"):
        repo.encodings.build("risk")
