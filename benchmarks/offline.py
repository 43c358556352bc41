"""Training sets."""

from datetime import timedelta

import numpy as np

import peers
from feast_encodings import Expanding, KFold, Target
from feast_encodings.engine.hashing import seeded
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


def kfold(shape):
    with repo_of(events(shape)) as repo:
        view = repo.view(keys=shape.keys, target=Target("y"), scheme=KFold("id"))
        arguments = repo.file, shape.keys, folds_of(shape.rows)
        race(
            f"K-fold: materialize + retrieval, {shape}",
            fit_and_retrieve(repo, view, repo.frame(["id", *shape.keys])),
            [
                Contender("scikit-learn", lambda: peers.sklearn_kfold(*arguments)),
                Contender("Polars `over`", lambda: peers.polars_kfold(*arguments)),
            ],
        )


def expanding(shape):
    with repo_of(events(shape)) as repo:
        view = repo.view(keys=shape.keys, **DAILY)
        frame = repo.frame(["event_timestamp", *shape.keys])

        def output(found):
            return found[names(view)]

        race(
            f"daily expanding: first retrieval, {shape}",
            Contender("ours", lambda: repo.retrieve(frame, view), lambda: repo.reset(view), output),
            [
                Contender(
                    "Polars `join_asof`",
                    lambda: peers.polars_expanding(repo.file, frame, shape.keys),
                    output=output,
                )
            ],
        )


def run_kfold():
    for rows in (10_000, 5_000_000):
        kfold(Shape(rows))


def run_expanding():
    for spread in ("uniform", "hot"):
        for rows in (10_000, 1_000_000, 5_000_000):
            expanding(Shape(rows, spread=spread))
