"""Materializing and serving, against stock views of the same values."""

from datetime import timedelta

import numpy as np
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, String

from feast_encodings import Count, Mean
from harness import Contender, Timing, latencies, race, report
from offline import DAILY
from workloads import END, START, Shape, as_text, draw_keys, events, names, refs, repo_of

SHAPE = Shape(300_000, (30_000,) * 6)
STATISTICS = {"rate": Mean(), "rate_7d": Mean(half_life=timedelta(days=7)), "n": Count()}


def stock_objects(ours, view, stock, shape):
    """An entity and an ordinary view for each key, over the values that we serve."""
    frame = ours.frame(shape.keys)
    entities, views = [], []
    for key in shape.keys:
        features = [f"{key}_{name}" for name in STATISTICS]
        rows = frame[[key]].drop_duplicates().assign(event_timestamp=END)
        ready = ours.store.get_historical_features(rows, [f"{view.name}:{f}" for f in features])
        ready.to_df().to_parquet(path := stock.path / f"{key}.parquet")
        entities.append(Entity(name=key, value_type=ValueType.STRING))
        schema = [Field(name=key, dtype=String), *(Field(name=f, dtype=Float64) for f in features)]
        source = FileSource(path=str(path), timestamp_field="event_timestamp")
        views.append(
            FeatureView(name=f"by_{key}", entities=entities[-1:], schema=schema, source=source)
        )
    return entities, views


def requests_of(shape, count, rows, spread="skewed"):
    random = np.random.default_rng(1)
    return [
        {
            key: as_text(draw_keys(random, rows, categories, spread)).to_pylist()
            for key, categories in zip(shape.keys, shape.categories, strict=True)
        }
        for _ in range(count)
    ]


def compare_reads(work, calls, features, requests):
    mine, theirs = (call(requests[0]) for call in calls)
    for name in features:  # stock views have nothing for an unseen key
        assert all(
            b is None or abs(a - b) < 1e-9 for a, b in zip(mine[name], theirs[name], strict=True)
        )
    seconds = latencies(calls, requests)
    for percentile in (50, 99):
        timings = map(Timing, np.percentile(seconds, percentile, axis=1))
        report(f"{work}, p{percentile}", next(timings), "stock views", next(timings))


def run_online():
    with repo_of(events(SHAPE)) as ours, repo_of(provider="local") as stock:
        view = ours.view(keys=SHAPE.keys, statistics=STATISTICS, **DAILY)
        ours.reset(view)
        entities, views = stock_objects(ours, view, stock, SHAPE)
        race(
            "materialize, SQLite",
            Contender("ours", lambda: ours.store.materialize(START, END), lambda: ours.reset(view)),
            [
                Contender(
                    "stock views",
                    lambda: stock.store.materialize(START, END),
                    lambda: stock.reset(*entities, *views),
                )
            ],
            agree=False,
        )
        calls = [
            lambda rows, f=refs(view): ours.store.get_online_features(f, rows).to_dict(),
            lambda rows, f=refs(*views): stock.store.get_online_features(f, rows).to_dict(),
        ]
        for rows, count in ((1, 3_000), (1_000, 100)):
            requests = requests_of(SHAPE, count, rows)
            compare_reads(f"online read, SQLite, {rows:,} rows", calls, names(view), requests)
