"""Refreshing a partitioned source, and data that does not fit in memory."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from feast import FileSource
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage

from feast_encodings import EncodingView
from harness import Contender, race
from offline import DAILY
from workloads import END, Shape, events, refs, repo_of


def partitioned(repo, shape):
    (repo.path / "events").mkdir()
    source = FileSource(path="events", timestamp_field="event_timestamp")
    return EncodingView(name="view", source=source, keys=shape.keys, **DAILY)


def refresh(shape):
    table, size = events(shape), shape.rows // 100
    with repo_of() as repo:
        view, last = partitioned(repo, shape), repo.path / "events/099.parquet"
        for number in range(99):
            pq.write_table(
                table.slice(number * size, size), repo.path / f"events/{number:03}.parquet"
            )

        def prepare(built):
            last.unlink(missing_ok=True)
            repo.reset(view)
            if built:
                repo.encodings.build(view, END)
            pq.write_table(table.slice(99 * size), last)

        def output(version):
            values = repo.encodings.export(view, version=version, key=shape.keys[-1])
            return values.sort_by(shape.keys[-1])[-1]

        def build():
            return repo.encodings.build(view, END)

        race(
            f"build with 1% new rows, {shape}, up to {shape.categories[-1]:,} categories",
            Contender("ours", build, lambda: prepare(True), output),
            [Contender("our full build", build, lambda: prepare(False), output)],
        )


def run_refresh():
    for most in (100_000, 1_000_000):
        refresh(Shape(5_000_000, (50, 2_000, 50_000, most), in_time_order=True))


def command(repo, *args):
    """Seconds, and peak resident gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("feast-encodings"), *args],
        cwd=repo.path,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, args
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def run_scale():
    """Needs about 40 GB of temporary disk."""
    print("\n| rows | categories | build + promote | peak RSS | training-set | peak RSS |")
    print("|--:|--:|--:|--:|--:|--:|")
    for rows in (10_000_000, 100_000_000):
        shape = Shape(2_000_000, (rows // 10,))
        with repo_of(encodings={"memory_limit": "2GB"}) as repo:
            view = partitioned(repo, shape)
            for number in range(rows // shape.rows):
                table = events(shape, seed=number)
                table = table.set_column(0, "id", [np.arange(shape.rows) + number * shape.rows])
                pq.write_table(table, repo.path / f"events/{number:03}.parquet")
            repo.reset(view)
            built = command(repo, "build", "view", "--promote")
            streamed = command(repo, "training-set", "view", "-e", "events", "-o", "out.parquet")
            assert pq.read_metadata(repo.path / "out.parquet").num_rows == rows
            shutil.rmtree(repo.path / "events")
        cells = [
            f"{seconds:.0f} s | {gigabytes:.1f} GB" for seconds, gigabytes in (built, streamed)
        ]
        print(f"| {rows:,} | {rows // 10:,} | {' | '.join(cells)} |", flush=True)


def shuffled_bytes(session):
    stages = session.sparkContext._jsc.sc().statusStore().executorList(True)
    return sum(stages.apply(n).totalShuffleWrite() for n in range(stages.size()))


def run_spark(sizes=(1_000_000, 10_000_000, 50_000_000)):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
    settings |= {
        "spark.driver.memory": "8g",
        "spark.sql.shuffle.partitions": "16",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    print(
        "\n| rows | engine | build | shuffled bytes a row | training set | shuffled bytes a row |"
    )
    print("|--:|---|--:|--:|--:|--:|")
    for rows in sizes:
        shape = Shape(1_000_000, (100_000,), "hot")
        with repo_of() as repo:
            view = partitioned(repo, shape)
            for number in range(rows // shape.rows):
                pq.write_table(
                    events(shape, seed=number), repo.path / f"events/{number:03}.parquet"
                )
            sums = []
            for engine in ("duckdb", "spark"):
                repo.configure(encodings={"engine": engine})
                repo.reset(view)
                files = {
                    "duckdb": "'events/*.parquet'",
                    "spark": f"parquet.`{repo.path}/events`",
                }[engine]
                job = repo.store.get_historical_features(
                    f"SELECT k0, event_timestamp FROM {files}", refs(view)
                )
                cells = []
                for step in (
                    partial(repo.encodings.build, view, END),
                    partial(job.persist, SavedDatasetFileStorage(engine)),
                ):
                    start, before = time.perf_counter(), shuffled_bytes(session)
                    step()
                    cells += [
                        f"{time.perf_counter() - start:.0f} s",
                        f"{(shuffled_bytes(session) - before) / rows:.0f}" * (engine == "spark"),
                    ]
                sums.append(
                    pq.read_table(repo.path / engine, columns=["k0_mean"])[0]
                    .drop_null()
                    .to_numpy()
                    .sum()
                )
                print(f"| {rows:,} | {engine} | {' | '.join(cells)} |", flush=True)
            np.testing.assert_allclose(*sums, rtol=1e-9)
            session.catalog.clearCache()
