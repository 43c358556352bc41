"""Training sets."""

from datetime import timedelta
from functools import partial

import category_encoders as ce
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from feast import Entity, FeatureView, Field, ValueType
from feast.types import Float64, String

import features
import peers
from feast_encodings import HORIZONS, Expanding, KFold, Mean, Ordered, Target
from feast_encodings.keys.hashing import seeded
from flights_data import load_flights
from harness import Contender, medians, race, report
from workloads import END, Shape, events, names, repo_of

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
DAILY = {"target": Target("y", known_at="known_at"), "scheme": Expanding(DAY)}
ONE_MEAN = (Mean(),)
HALF_LIVES = (Mean(), Mean(half_life=3 * DAY), Mean(half_life=30 * DAY))


def folds_of(rows):
    """Peers get our folds for free, so that the outputs can be compared."""
    return (seeded(np.arange(rows, dtype=np.uint64), 0) % 5).astype(np.int8)


def fit_and_retrieve(repo, view, frame):
    def run():
        repo.store.materialize_incremental(END)
        return repo.retrieve(frame, view)

    return Contender("ours", run, lambda: repo.reset(view), lambda found: found[names(view)])


def kfold(shape, sklearn=True):
    with repo_of(events(shape)) as repo:
        view = repo.view(keys=shape.keys, target=Target("y"), scheme=KFold("id"))
        arguments = repo.file, shape.keys, folds_of(shape.rows)
        others = [Contender("scikit-learn", lambda: peers.sklearn_kfold(*arguments))] * sklearn
        rows = pl.scan_parquet(repo.file)
        others.append(Contender("Polars `over`", lambda: peers.polars_kfold(rows, *arguments[1:])))
        ours = fit_and_retrieve(repo, view, repo.frame(["id", *shape.keys]))
        race(f"K-fold: materialize + retrieval, {shape}", ours, others)


def expanding(table, keys, work, repeats=3, means=ONE_MEAN, every=DAY, again=False):
    statistics = {f"mean{n}": mean for n, mean in enumerate(means)}
    with repo_of(table) as repo:
        view = repo.view(keys=keys, statistics=statistics, **DAILY | {"scheme": Expanding(every)})
        keys = [key.columns for key in view.encoding.keys]
        columns = dict.fromkeys(column for key in keys for column in key)
        frame = repo.frame(["event_timestamp", *columns])

        def ours(name, prepare):
            retrieve = partial(repo.retrieve, frame, view)
            return Contender(name, retrieve, prepare, lambda found: found[names(view)])

        polars = partial(peers.polars_expanding, repo.file, frame, keys, every, means)
        contenders = [ours("first retrieval", lambda: repo.reset(view))]
        contenders += [ours("repeated", lambda: None)] * again
        contenders += [Contender(coded, partial(polars, coded)) for coded in (False, True)]
        timings = medians(contenders, repeats=repeats)
        best = min(timings.pop(False), timings.pop(True), key=lambda timing: timing.seconds)
        for name, timing in timings.items():
            report(f"{work}: {name}", timing, "Polars `join_asof`", best)


def run_kfold():
    kfold(Shape(5_000_000, spread="skewed"))


def run_ordered():
    shape = Shape(3_000_000, spread="skewed")
    with repo_of(table := events(shape)) as repo:
        statistics = {"mean": Mean(1, prior=table["y"].to_numpy().mean())}
        view = repo.view(
            keys=shape.keys,
            target=Target("y"),
            scheme=Ordered("id", order_by="id"),
            statistics=statistics,
        )

        def catboost():
            rows = repo.frame([*shape.keys, "y"])
            return ce.CatBoostEncoder().fit_transform(rows[shape.keys], rows.y)

        ours = fit_and_retrieve(repo, view, repo.frame(["id", *shape.keys]))
        race(
            f"Ordered: materialize + retrieval, {shape}",
            ours,
            [Contender("category_encoders", catboost)],
        )


def run_expanding():
    shape = Shape(3_000_000, spread="skewed")
    expanding(events(shape), shape.keys, f"daily expanding, {shape}", again=True)


def run_horizons():
    shape = Shape(3_000_000, spread="skewed")
    expanding(events(shape), shape.keys, f"three half-lives, {shape}", means=HALF_LIVES)
    expanding(events(shape), shape.keys, f"HORIZONS, {shape}", means=[*HORIZONS.values()])


def run_own_rows():
    """From the file to a training set."""
    shape = Shape(3_000_000, spread="skewed")
    with repo_of(events(shape)) as repo:
        view, columns = repo.view(keys=shape.keys, **DAILY), ["event_timestamp", *shape.keys, "y"]

        def contender(name, run):
            return Contender(name, run, lambda: repo.reset(view), lambda found: found[names(view)])

        own = contender(
            "ours", lambda: repo.store.get_historical_features(features=view.references).to_df()
        )
        framed = contender(
            "ours, with an entity frame", lambda: repo.retrieve(repo.frame(columns), view)
        )
        race(f"a source's own rows, {shape}", own, [framed])


def run_revisions():
    """One label in twenty is turned around, up to 60 days later."""
    shape, random = Shape(3_000_000, spread="skewed"), np.random.default_rng(1)
    table = events(shape)
    again = table.take(random.choice(shape.rows, shape.rows // 20, replace=False)).to_pandas()
    wait = pd.to_timedelta(random.integers(1, 60 * 86_400, len(again)), "s").as_unit("us")
    again = again.assign(y=1 - again.y, known_at=again.known_at + wait)
    with repo_of(pa.concat_tables([table, pa.table(again, table.schema)])) as repo:
        frame = repo.frame(["event_timestamp", *shape.keys])[: shape.rows]
        for name, means in (("one mean", ONE_MEAN), ("HORIZONS", HORIZONS.values())):

            def contender(label, event_id, means=means):
                statistics = {f"mean{n}": mean for n, mean in enumerate(means)}
                options = DAILY | {"target": DAILY["target"].with_(event_id=event_id)}
                view = repo.view(keys=shape.keys, statistics=statistics, **options)
                return Contender(
                    label, lambda: repo.retrieve(frame, view), lambda: repo.reset(view)
                )

            ours, plain = contender("ours", "id"), contender("ours with no event_id", None)
            race(f"5% revised, {name}, {shape}", ours, [plain], agree=False)


def run_precomputed():
    """Every label is a row of ready values, which Feast's own point-in-time join must pick from."""
    shape = Shape(20_000, (10,))
    with (
        repo_of(events(shape)) as repo,
        repo_of(provider="local", offline_store={"type": "duckdb"}) as stock,
    ):
        view = repo.view(
            keys=["k0"], target=Target("y", known_at="known_at"), scheme=Expanding(None)
        )
        frame = repo.frame(["id", "event_timestamp", "k0"])
        repo.reset(view)
        repo.retrieve(frame, view).to_parquet(stock.file)
        entity = Entity(name="k0", value_type=ValueType.STRING)
        schema = [Field(name="k0", dtype=String), Field(name="k0_mean", dtype=Float64)]
        stock.reset(
            entity,
            ready := FeatureView(
                name="ready", entities=[entity], schema=schema, source=stock.source
            ),
        )
        race(
            "expanding retrieval, 20k rows on 10 keys",
            Contender(
                "ours",
                lambda: repo.retrieve(frame, view),
                lambda: repo.reset(view),
                lambda found: found.k0_mean,
            ),
            [
                Contender(
                    "Feast's duckdb store",
                    lambda: stock.retrieve(frame, ready),
                    output=lambda found: found.sort_values("id").k0_mean,
                )
            ],
        )


def run_shapes():
    variants = [{"spread": each} for each in ("uniform", "hot", "distinct")]
    variants += [{"spread": "skewed"} | each for each in ({"text": False}, {"in_time_order": True})]
    for shape in [Shape(100_000, spread="skewed"), *(Shape(2_500_000, **v) for v in variants)]:
        kfold(shape, sklearn=shape.rows == 100_000)
        expanding(events(shape), shape.keys, f"daily expanding, {shape}")


def run_flights():
    """The demo's keys. Flights without a label or a tail number would need more code of Polars."""
    flights = load_flights().dropna(subset=["late", "tailnum"]).astype({"late": int})
    flights = flights.rename(
        columns={"late": "y", "scheduled_at": "event_timestamp", "arrived_at": "known_at"}
    )
    table, keys = pa.Table.from_pandas(flights, preserve_index=False), features.keys
    means = Mean(half_life=3 * HOUR), Mean(half_life=7 * DAY), Mean()
    expanding(table, keys, "18 features of the flights", repeats=7, means=means, every=HOUR)
