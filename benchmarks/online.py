"""Materializing and serving, against stock views of the same values."""

import http.client
import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import redis
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, String

from harness import Contender, Timing, latencies, quiet, race, report
from offline import DAILY
from servers import free_port, listening
from timed_reads import STATISTICS
from workloads import END, START, Shape, as_text, draw_keys, events, names, refs, repo_of

SHAPE = Shape(300_000, (30_000,) * 6)


def stock_objects(ours, view, stock, shape):
    """An entity and an ordinary view for each key, over the values that we serve."""
    frame = ours.frame(shape.keys)
    entities, views = [], []
    for key in shape.keys:
        features = [f"{key}_{name}" for name in STATISTICS]
        rows = frame[[key]].drop_duplicates().assign(event_timestamp=END)
        ready = ours.store.get_historical_features(rows, [f"{view.name}:{f}" for f in features])
        entity, ordinary = stock_view(stock, key, ready.to_df())
        entities.append(entity)
        views.append(ordinary)
    return entities, views


def stock_view(stock, key, ready):
    ready.to_parquet(path := stock.path / f"{key}.parquet")
    features = ready.columns.drop([key, "event_timestamp"])
    schema = [Field(name=key, dtype=String), *(Field(name=f, dtype=Float64) for f in features)]
    source = FileSource(path=str(path), timestamp_field="event_timestamp")
    entity = Entity(name=key, value_type=ValueType.STRING)
    return entity, FeatureView(name=f"by_{key}", entities=[entity], schema=schema, source=source)


def requests_of(shape, count, rows, spread="skewed", seed=1):
    random = np.random.default_rng(seed)
    return [
        {
            key: as_text(draw_keys(random, rows, categories, spread)).to_pylist()
            for key, categories in zip(shape.keys, shape.categories, strict=True)
        }
        for _ in range(count)
    ]


def compare_reads(work, calls, features, requests, percentiles=(50, 99)):
    mine, theirs = (call(requests[0]) for call in calls)
    for name in features:  # stock views have nothing for an unseen key
        assert all(
            b is None or abs(a - b) < 1e-9 for a, b in zip(mine[name], theirs[name], strict=True)
        )
    seconds = latencies(calls, requests)
    for percentile in percentiles:
        timings = map(Timing, np.percentile(seconds, percentile, axis=1))
        report(f"{work}, p{percentile}", next(timings), "stock views", next(timings))


@contextmanager
def served(shape, store, **settings):
    """Our repo and a stock one, with the same values ready to materialize."""
    with (
        repo_of(events(shape), encodings=settings, **store) as ours,
        repo_of(provider="local", project="stock", **store) as stock,
    ):
        ours.reset(view := ours.view(keys=shape.keys, statistics=STATISTICS, **DAILY))
        entities, views = stock_objects(ours, view, stock, shape)
        stock.reset(*entities, *views)
        yield ours, view, stock, entities, views


def readers(ours, view, stock, views):
    return [
        lambda rows, f=refs(view): ours.store.get_online_features(f, rows).to_dict(),
        lambda rows, f=refs(*views): stock.store.get_online_features(f, rows).to_dict(),
    ]


def compare_on(name, store, flush):
    with served(SHAPE, store) as (ours, view, stock, entities, views):

        def materialize(repo, *objects):
            return lambda: repo.store.materialize(START, END), lambda: (
                flush(),
                repo.reset(*objects),
            )

        stock_views = Contender("stock views", *materialize(stock, *entities, *views))
        race(
            f"materialize, {name}",
            Contender("ours", *materialize(ours, view)),
            [stock_views],
            agree=False,
        )
        with quiet():
            ours.store.materialize(START, END)
        calls = readers(ours, view, stock, views)
        first = f"online read of 1, {name}, a process's first 2,000"
        compare_reads(first, calls, names(view), requests_of(SHAPE, 2_000, 1, seed=2))
        for other_traffic in requests_of(SHAPE, 20, 1_000, seed=3):
            calls[0](other_traffic)
        for rows, count in ((1, 2_000), (1_000, 40)):
            compare_reads(
                f"online read of {rows:,}, {name}",
                calls,
                names(view),
                requests_of(SHAPE, count, rows),
            )
        # Far less than the table's 7 MB, and then nothing: every bucket comes from the store.
        for cache, size in (("a cache of 3% of the table", 200_000), ("a cold cache", 0)):
            ours.configure(encodings={"online_cache": size})
            for rows, count in ((1, 1_000), (1_000, 15)):
                requests = requests_of(SHAPE, count, rows, "uniform")
                compare_reads(
                    f"online read of {rows:,}, {name}, {cache}", calls, names(view), requests, [50]
                )
        ours.configure(encodings={})
        if name == "Redis":
            compare_servers(ours, view, stock, views)
        else:
            compare_providers(stock, views)


def compare_servers(ours, view, stock, views):
    seconds, entities = [], requests_of(SHAPE, 300, 100)
    for repo, features in ((ours, refs(view)), (stock, refs(*views))):
        port = free_port()
        command = [
            Path(sys.executable).with_name("feast"),
            "serve",
            "--port",
            port,
            "--max-requests",
            0,
        ]
        with listening(command, port, cwd=repo.path), ThreadPoolExecutor(4) as pool:

            def post(rows, port=port, features=features):
                body = json.dumps({"features": features, "entities": rows}).encode()
                client = http.client.HTTPConnection("127.0.0.1", port)
                client.request(
                    "POST", "/get-online-features", body, {"content-type": "application/json"}
                )
                response = client.getresponse()
                assert response.status == 200
                response.read()

            list(pool.map(post, entities[:20]))
            start = time.perf_counter()
            list(pool.map(post, entities))
            seconds.append(Timing((time.perf_counter() - start) / len(entities)))
    report(
        "`feast serve` on Redis, 100 rows, 4 clients, time a request",
        seconds[0],
        "stock views",
        seconds[1],
    )


def compare_providers(stock, views):
    local, frame = stock.store, pd.read_parquet(views[0].batch_source.path).iloc[:, :2]
    stock.configure(provider="feast_encodings.EncodingProvider")
    stores, features = (stock.store, local), refs(*views)
    calls = [lambda rows, s=s: s.get_online_features(features, rows).to_dict() for s in stores]
    seconds = np.median(latencies(calls, requests_of(SHAPE, 6_000, 1), turns=150), axis=1)
    report(
        "ordinary views through our provider, online read of 1",
        Timing(seconds[0]),
        "the local provider",
        Timing(seconds[1]),
    )
    ours, theirs = (
        lambda s=s: s.get_historical_features(frame, refs(views[0])).to_df().iloc[:, -1]
        for s in stores
    )
    race(
        "ordinary views through our provider, retrieval",
        Contender("ours", ours),
        [Contender("the local provider", theirs)],
        repeats=7,
    )


def run_online():
    compare_on("SQLite", {}, lambda: None)
    if not shutil.which("redis-server"):
        print("| Redis is not installed | | | | | |")
        return
    port = free_port()
    with listening(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port):
        store = {"online_store": {"type": "redis", "connection_string": f"127.0.0.1:{port}"}}
        compare_on("Redis", store, redis.Redis("127.0.0.1", port).flushall)
