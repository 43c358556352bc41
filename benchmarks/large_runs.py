"""One build and one training set of a folder of events, timed in a process of their own.

It uses only what release 0.1.0 has too. `scale.py` runs it, and reads the JSON that it prints.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from datetime import timedelta
from functools import partial

import pyarrow.compute as pc
import pyarrow.dataset as ds
from feast import FileSource
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage

from feast_encodings import Expanding, Target
from harness import quiet
from workloads import END, refs, repo_of

#: The command. On Python 3.14, the release's would abort at exit with its objects still frozen.
PROGRAM = """
import atexit, gc
from feast_encodings.cli.main import main
atexit.register(gc.unfreeze)
main()
"""
SPARK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "8g",
    "spark.sql.shuffle.partitions": "16",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def by_commands(repo, view, events):
    """Yields seconds and peak resident gigabytes."""
    for arguments in (
        ["build", view.name, "--promote"],
        ["training-set", view.name, "-e", events, "-o", "out.parquet"],
    ):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *arguments], cwd=repo.path, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, arguments
        yield time.perf_counter() - start, usage.ru_maxrss / 1e6


def by_calls(repo, view, files, shuffled=lambda: 0):
    """Yields seconds and shuffled bytes."""
    job = repo.store.get_historical_features(f"SELECT k0, event_timestamp FROM {files}", refs(view))
    for step in (
        partial(repo.encodings.build, view, END),
        partial(job.persist, SavedDatasetFileStorage("out.parquet")),
    ):
        start, before = time.perf_counter(), shuffled()
        step()
        yield time.perf_counter() - start, shuffled() - before


def on_duckdb(repo, view, events):
    return by_calls(repo, view, f"'{events}/*.parquet'")


def on_spark(repo, view, events):
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    context = SparkSession.builder.master("local[2]").config(map=SPARK).getOrCreate().sparkContext
    context.setLogLevel("ERROR")

    def shuffled():
        executors = context._jsc.sc().statusStore().executorList(True)
        return sum(executors.apply(n).totalShuffleWrite() for n in range(executors.size()))

    return by_calls(repo, view, f"parquet.`{events}`", shuffled)


WAYS = {
    "commands": (by_commands, {"memory_limit": "2GB"}),
    "duckdb": (on_duckdb, {}),
    "spark": (on_spark, {"engine": "spark"}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (way, settings), events = WAYS[sys.argv[1]], sys.argv[2]
    with repo_of(encodings=settings) as repo, quiet():
        repo.source = FileSource(path=events, timestamp_field="event_timestamp")
        target, scheme = Target("y", known_at="known_at"), Expanding(timedelta(days=1))
        repo.reset(view := repo.view(keys=["k0"], target=target, scheme=scheme))
        build, training = way(repo, view, events)
        batches = ds.dataset(repo.path / "out.parquet").to_batches(columns=["k0_mean"])
        total = sum(pc.sum(batch[0], min_count=0).as_py() for batch in batches)
    print(json.dumps({"build": build, "training": training, "total": total}))
