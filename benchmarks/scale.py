"""Refreshing a partitioned source, and data that does not fit in memory."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from feast import FileSource

from feast_encodings import EncodingView
from harness import Contender, race
from offline import DAILY
from workloads import END, Shape, events, repo_of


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
