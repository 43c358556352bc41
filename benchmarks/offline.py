"""Training sets."""

from datetime import timedelta

import category_encoders as ce
import numpy as np
import pyarrow as pa
from feast import Entity, FeatureView, Field, ValueType
from feast.types import Float64, String

import peers
from feast_encodings import Expanding, KFold, Mean, Ordered, Target
from feast_encodings.engine.hashing import seeded
from flights_data import load_flights
from harness import Contender, race
from workloads import END, Shape, events, names, repo_of

DAILY = {"target": Target("y", known_at="known_at"), "scheme": Expanding(timedelta(days=1))}


def folds_of(rows):
    """Peers get our folds for free, so that the outputs can be compared."""
    return (seeded(np.arange(rows, dtype=np.uint64), 0) % 5).astype(np.int8)


def fit_and_retrieve(repo, view, frame):
    def run():
        repo.store.materialize_incremental(END)
        return repo.retrieve(frame, view)

    return Contender("ours", run, lambda: repo.reset(view), lambda found: found[names(view)])


def repeats(shape):
    return 1 if shape.rows > 5_000_000 else 3


def kfold(shape, sklearn=True):
    with repo_of(events(shape)) as repo:
        view = repo.view(keys=shape.keys, target=Target("y"), scheme=KFold("id"))
        arguments = repo.file, shape.keys, folds_of(shape.rows)
        others = [Contender("scikit-learn", lambda: peers.sklearn_kfold(*arguments))] * sklearn
        others.append(Contender("Polars `over`", lambda: peers.polars_kfold(*arguments)))
        ours = fit_and_retrieve(repo, view, repo.frame(["id", *shape.keys]))
        race(f"K-fold: materialize + retrieval, {shape}", ours, others, repeats=repeats(shape))


def expanding(table, keys, name, repeats=3, again=False):
    with repo_of(table) as repo:
        view, frame = repo.view(keys=keys, **DAILY), repo.frame(["event_timestamp", *keys])

        def output(found):
            return found[names(view)]

        def retrieve():
            return repo.retrieve(frame, view)

        polars = Contender(
            "Polars `join_asof`",
            lambda: peers.polars_expanding(repo.file, frame, keys),
            output=output,
        )
        first = Contender("ours", retrieve, lambda: repo.reset(view), output)
        race(f"daily expanding: first retrieval, {name}", first, [polars], repeats=repeats)
        if again:
            race(
                f"daily expanding: repeated, {name}",
                Contender("ours", retrieve, output=output),
                [polars],
            )


def run_kfold():
    kfold(Shape(5_000_000))


def run_ordered():
    shape = Shape(3_000_000)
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
    shape = Shape(3_000_000)
    expanding(events(shape), shape.keys, shape, again=True)


def run_growth():
    for rows in (1_000_000, 4_000_000):
        shape = Shape(rows, spread="hot")
        expanding(events(shape), shape.keys, shape)


def run_horizons():
    shape = Shape(3_000_000)
    decays = {
        name: Mean(half_life=timedelta(hours=hours)) for name, hours in (("3h", 3), ("7d", 168))
    }
    with repo_of(events(shape)) as repo:
        frame = repo.frame(["event_timestamp", *shape.keys])

        def contender(name, statistics):
            view = repo.view(keys=shape.keys, statistics=statistics, **DAILY)
            return Contender(
                name,
                lambda: repo.retrieve(frame, view),
                lambda: repo.reset(view),
                lambda found: found.k3_mean,
            )

        one = {"mean": Mean()}
        race(
            f"three horizons a key, {shape}",
            contender("ours", one | decays),
            [contender("our one horizon", one)],
        )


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
    variants = [{"spread": each} for each in ("skewed", "hot", "distinct")] + [
        {"text": False},
        {"in_time_order": True},
    ]
    shapes = [Shape(10_000), Shape(1_000_000), *(Shape(1_000_000, **each) for each in variants)]
    for shape in [*shapes, Shape(10_000_000), Shape(10_000_000, spread="hot")]:
        kfold(shape, sklearn=shape.rows == 10_000)
        expanding(events(shape), shape.keys, shape, repeats(shape))


def run_flights():
    flights = load_flights().dropna(subset=["late", "tailnum"]).astype({"late": int})
    flights = flights.rename(
        columns={"late": "y", "scheduled_at": "event_timestamp", "arrived_at": "known_at"}
    )
    expanding(
        pa.Table.from_pandas(flights, preserve_index=False),
        ["carrier", "tailnum", "origin", "dest"],
        "the flights",
    )
