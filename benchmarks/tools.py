"""The transformer, the analysis tools, the commands, and what each scheme does to a model."""

import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import peers
from feast_encodings import Expanding, KFold, LeaveOneOut, Mean, Ordered, Target
from feast_encodings.sklearn import TargetEncoder
from flights_data import load_flights
from harness import Contender, race
from offline import DAILY, folds_of
from repos import run
from workloads import END, Shape, events, repo_of


def transformer(rows, name):
    keys, folds = list(rows.columns[:-1]), folds_of(len(rows))
    ours = Contender("ours", lambda: TargetEncoder().fit_transform(rows[keys], rows["y"]))
    is_pandas = isinstance(rows, pd.DataFrame)

    def polars():
        return peers.polars_kfold(pl.from_pandas(rows) if is_pandas else rows, keys, folds)

    sklearn = Contender("scikit-learn", lambda: peers.sklearn_fit(rows, keys, folds, peers.M))
    others = [Contender("Polars `over`", polars), *[sklearn] * is_pandas]
    race(f"transformer, K-fold, from {'pandas' if is_pandas else 'Polars'}, {name}", ours, others)


def run_transformer():
    for shape in (Shape(100_000, spread="skewed"), Shape(3_000_000, spread="skewed")):
        table = events(shape).select([*shape.keys, "y"])
        transformer(table.to_pandas(), shape)
        transformer(pl.from_arrow(table), shape)


def run_tools():
    shape = Shape(3_000_000)
    with repo_of(events(shape)) as repo:
        for name, options in (
            ("K-fold", {"target": Target("y"), "scheme": KFold("id")}),
            ("daily", DAILY),
        ):
            view = repo.view(keys=shape.keys, **options)

            def contender(name, call, view=view, **arguments):
                return Contender(
                    name,
                    lambda: getattr(repo.encodings, call)(view, **arguments),
                    lambda: repo.reset(view),
                )

            build = contender("one build", "build", cutoff=END)
            race(
                f"tune, 20 smoothings, {name}, {shape}",
                contender("ours", "tune", half_lives=[None]),
                [build],
                agree=False,
            )
        for call, arguments in (
            ("audit", {}),
            ("rank", {}),
            ("report", {"path": repo.path / "report.html"}),
        ):
            race(
                f"{call}, daily, {shape}",
                contender("ours", call, **arguments),
                [build],
                repeats=1,
                agree=False,
            )


def run_commands():
    """A command is a new process, so its peer is one too."""
    command = Path(sys.executable).with_name("feast-encodings")
    feast = Contender("`feast version`", lambda: run(command.with_name("feast"), "version"))
    for shape in (Shape(10_000), Shape(1_000_000), Shape(10_000_000)):
        with repo_of(events(shape)) as repo:
            view = repo.view(keys=shape.keys, **DAILY)
            for name, *options in (
                ("build", "--promote"),
                ("training-set", "-e", repo.file, "-o", repo.path / "out.parquet", "--overwrite"),
            ):
                ours = Contender(
                    "ours",
                    partial(run, command, "-c", repo.path, name, "view", *options),
                    partial(repo.reset, view),
                )
                work = f"`{name}`, daily, {shape}"
                race(work, ours, [feast], agree=False, memory=False)


def run_schemes():
    flights = load_flights().dropna(subset="late").reset_index(drop=True)
    late, past = flights.late.astype(bool), flights.month <= 9
    validation = past & (np.random.default_rng(0).random(len(flights)) < 0.2)
    keys = ["carrier", "tailnum", "origin", "dest", ("origin", "dest"), ("carrier", "flight")]
    common = {"target": Target("late", known_at="arrived_at"), "timestamp_field": "scheduled_at"}
    decays = {f"h{hours}": Mean(half_life=timedelta(hours=hours)) for hours in (3, 168)}

    def encoded(scheme, statistics=None, known=past, rows=flights):
        return (
            TargetEncoder(keys, scheme=scheme, statistics=statistics, **common)
            .fit(flights[known], late[known])
            .transform(rows)
        )

    hourly, everything = Expanding(timedelta(hours=1)), flights.month > 0
    encodings = {
        "none": np.empty((len(flights), 0)),
        "in-sample": encoded(KFold("flight_id"), rows=flights.assign(flight_id=-1)),
        "`LeaveOneOut`": encoded(LeaveOneOut("flight_id")),
        "`KFold`": encoded(KFold("flight_id")),
        "`Ordered`": encoded(Ordered("flight_id")),
        "`Expanding`, hourly": encoded(hourly, known=everything),
        "the same, with 3-hour and 7-day half-lives too": encoded(
            hourly, {"all": Mean(), **decays}, everything
        ),
    }
    print("\n| encoding | validation AUC | test AUC |\n|---|--:|--:|")
    for name, features in encodings.items():
        inputs = np.column_stack([flights[["hour", "weekday", "distance"]], features])
        model = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
        scores = model.fit(inputs[past & ~validation], late[past & ~validation]).predict_proba(
            inputs
        )[:, 1]
        aucs = (f"{roc_auc_score(late[rows], scores[rows]):.3f}" for rows in (validation, ~past))
        print(f"| {name} | {' | '.join(aucs)} |", flush=True)
