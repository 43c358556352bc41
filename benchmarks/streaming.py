"""A follower on Redis, under 2,000 pushed labels a second."""

import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import redis
from feast import PushSource

import online
from feast_encodings import HORIZONS, EncodingView, Expanding, Mean, Target
from harness import quiet
from servers import free_port, on_redis, redis_server
from workloads import END, START, Shape, as_text, events, names, refs, repo_of

SHAPE, EVERY = Shape(1_000_000, (1_000_000,), "distinct"), timedelta(seconds=5)
STATISTICS = HORIZONS | {"rate_7d": Mean(half_life=timedelta(days=7))}
RATE, PUSHES_A_SECOND = 2_000, 10


def labels(shape, first, count, random, revised=0):
    """New events, but for the first `revised`, which are the source's."""
    ids = np.append(random.integers(0, shape.rows, revised), first + np.arange(revised, count))
    now, outcomes = datetime.now(UTC), random.integers(0, 2, count)
    columns = {"id": ids, "event_timestamp": now, "known_at": now, "y": outcomes}
    for key, categories in zip(shape.keys, shape.categories, strict=True):
        columns[key] = as_text(random.integers(0, categories, count)).to_pylist()
    return pd.DataFrame(columns)


@contextmanager
def following(shape, port):
    """Gives a repo, its view, the follower's process, and the bytes of one version online."""
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(port, folder),
        repo_of(events(shape), **on_redis(port)) as repo,
    ):
        view = EncodingView(
            name="view",
            source=PushSource(name="labels", batch_source=repo.source),
            keys=shape.keys,
            target=Target("y", known_at="known_at", event_id="id"),
            scheme=Expanding(EVERY),
            statistics=STATISTICS,
        )
        repo.reset(view)
        with quiet():
            repo.store.materialize_incremental(datetime.now(UTC))
        full, start = _bytes_written(port), time.time()
        command = [Path(sys.executable).with_name("feast-encodings"), "follow"]
        with psutil.Popen(
            [*command, "--commit-every", "120"], cwd=repo.path, stdout=subprocess.PIPE
        ) as follower:
            try:
                follower.stdout.readline()
                print(f"{shape}: the follower started in {time.time() - start:.0f} s.")
                while len(repo.encodings.history(view)) < 2:
                    time.sleep(1)
                time.sleep(EVERY.total_seconds())
                yield repo, view, follower, full
                status = Path(f"/proc/{follower.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
                print(f"Its peak was {peak / 1e6:,.0f} MB.")
            finally:
                follower.terminate()


def _bytes_written(port):
    return redis.Redis("127.0.0.1", port).info("stats")["total_net_input_bytes"]


def run_follow():
    with following(SHAPE, port := free_port()) as (repo, view, follower, full):
        before = _bytes_written(port)
        repo.store.push("labels", labels(SHAPE, SHAPE.rows, 1_000, np.random.default_rng(0)))
        time.sleep(EVERY.total_seconds() + 2)
        written = _bytes_written(port) - before
        print(f"1,000 labels wrote {written:,} bytes, {written / full:.2%} of a version.")
        _under_load(SHAPE, repo, view, follower, seconds=300)
        compare_reads("while following", SHAPE, repo, view, port)


def run_chargebacks():
    """One pushed label in a hundred corrects an old one, and each has a very large category."""
    shape = Shape(10_000_000, (50, 200_000), "skewed")
    with following(shape, free_port()) as (repo, view, follower, _):
        _under_load(shape, repo, view, follower, seconds=150, revised=0.01)


def _under_load(shape, repo, view, follower, seconds, revised=0):
    pushed, seen, samples, done = [], [], [], threading.Event()

    def read():
        server = type(repo.store)(repo_path=str(repo.path))
        while not done.wait(0.02):
            keys = {key: ["category_1"] for key in shape.keys}
            response = server.get_online_features(refs(view), keys)
            seen.append((time.time(), response.encoding_cutoffs["view"].timestamp()))

    (reader := threading.Thread(target=read)).start()
    random, start, size = np.random.default_rng(1), time.time(), RATE // PUSHES_A_SECOND
    for number in range(seconds * PUSHES_A_SECOND):
        time.sleep(max(start + number / PUSHES_A_SECOND - time.time(), 0))
        frame = labels(shape, 2 * shape.rows + number * size, size, random, round(size * revised))
        begun = time.time()
        repo.store.push("labels", frame)
        pushed.append((begun, time.time()))
        if (number + 1) % (seconds * PUSHES_A_SECOND // 5) == 0:
            files = sum(1 for _ in (repo.path / "data/encodings/bench/view/pushed").rglob("*"))
            samples.append(f"{follower.memory_info().rss / 1e6:,.0f} MB and {files:,} files")
    rate = len(pushed) * size / (time.time() - start)
    time.sleep(3 * EVERY.total_seconds())
    done.set()
    reader.join()
    (begun, stored), (times, cutoffs) = np.array(pushed).T, np.array(seen).T
    # A response has every label that was stored before its cutoff.
    waits = times[np.searchsorted(np.maximum.accumulate(cutoffs), stored, "right")] - begun
    print(f"At {rate:,.0f} labels a second, a push took {np.median(stored - begun) * 1e3:.0f} ms.")
    print(f"Push to visible: p50 {np.median(waits):.2f} s, p99 {np.quantile(waits, 0.99):.2f} s.")
    print(f"The follower and the log, at each fifth of the run: {'; '.join(samples)}.")


def compare_reads(how, shape, repo, view, port):
    """Against a stock view of the skewed requests' categories. Decay moves our values meanwhile."""
    requests = {
        rows: online.requests_of(shape, count, rows) for rows, count in ((1, 2_000), (1_000, 40))
    }
    keys = {key for each in requests.values() for request in each for key in request["k0"]}
    with repo_of(provider="local", project="stock", **on_redis(port)) as stock:
        ready = repo.store.get_online_features(refs(view), {"k0": list(keys)}).to_df()
        entity, ordinary = online.stock_view(stock, "k0", ready.assign(event_timestamp=END))
        stock.reset(entity, ordinary)
        with quiet():
            stock.store.materialize(START, END)
        calls = online.readers(repo, view, stock, [ordinary])
        for rows, each in requests.items():
            online.compare_reads(f"read of {rows:,} {how}", calls, names(view)[:3], each, [50])
