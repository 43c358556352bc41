"""Refreshing a partitioned source, and data that does not fit in memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from feast import FileSource

from feast_encodings import EncodingView
from harness import Contender, race
from offline import DAILY
from release import released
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


def compared(rows, shape, runs):
    """Yields the name and figures of each run, which is a way of `large_runs.py` and whether it is
    the release's. All must give the same values."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, released() as release:
        for number in range(rows // shape.rows):
            table = events(shape, seed=number)
            table = table.set_column(0, "id", [np.arange(shape.rows) + number * shape.rows])
            pq.write_table(table, f"{folder}/{number:03}.parquet")
        totals = []
        for way, is_release in runs:
            command = [sys.executable, Path(__file__).with_name("large_runs.py"), way, folder]
            found = json.loads(
                subprocess.check_output(command, env=release if is_release else None)
            )
            totals.append(found["total"])
            np.testing.assert_allclose(totals, totals[0], rtol=1e-9)
            yield way, "0.1.0" if is_release else "now", (found["build"], found["training"])


def run_scale(sizes=(10_000_000, 100_000_000)):
    """With a tenth as many categories as rows. Needs about 40 GB of temporary disk."""
    print("\n| rows | release | build + promote | peak RSS | training-set | peak RSS |")
    print("|--:|---|--:|--:|--:|--:|")
    runs = ("commands", False), ("commands", True)
    for rows in sizes:
        for _, release, steps in compared(rows, Shape(2_000_000, (rows // 10,)), runs):
            cells = (f"{seconds:.0f} s | {gigabytes:.1f} GB" for seconds, gigabytes in steps)
            print(f"| {rows:,} | {release} | {' | '.join(cells)} |", flush=True)


def run_spark(sizes=(10_000_000, 50_000_000)):
    shuffled = "shuffled bytes a row"
    print(f"\n| rows | engine | release | build | {shuffled} | training set | {shuffled} |")
    print("|--:|---|---|--:|--:|--:|--:|")
    runs = ("duckdb", False), ("spark", False), ("spark", True)
    for rows in sizes:
        for engine, release, steps in compared(rows, Shape(1_000_000, (100_000,), "hot"), runs):
            cells = (f"{seconds:.0f} s | {size / rows:.0f}" for seconds, size in steps)
            print(f"| {rows:,} | {engine} | {release} | {' | '.join(cells)} |", flush=True)
