"""Each statistic beside its peer, on one key of which one category holds half the rows."""

import category_encoders as ce
import numpy as np
import pandas as pd

import peers
from feast_encodings import (
    Code,
    Count,
    Frequency,
    KFold,
    LeaveOneOut,
    Max,
    Mean,
    Median,
    Min,
    Ordered,
    Quantile,
    Sigmoid,
    Std,
    Target,
    WoE,
)
from feast_encodings.sklearn import TargetEncoder
from harness import Contender, medians
from offline import DAILY, fit_and_retrieve, folds_of
from workloads import Shape, events, names, repo_of


def cross_fitted(fit):
    """`fit(train)` gives a function of the held-out rows."""

    def run(rows):
        folds, result = folds_of(len(rows)), np.empty(len(rows))
        for fold in range(5):
            result[folds == fold] = fit(rows[folds != fold])(rows[folds == fold])
        return result[:, None]

    return run


def encoder(make):
    def fit(train):
        fitted = make().fit(train[["k0"]], train.y)
        return lambda held_out: fitted.transform(held_out[["k0"]]).k0

    return "category_encoders", cross_fitted(fit)


def whole(make):
    return "category_encoders", lambda rows: make(rows).fit_transform(rows[["k0"]], rows.y)


def grouped(how):
    def fit(train):
        values = train.groupby("k0", sort=False).y.agg(how)
        return lambda held_out: held_out.k0.map(values).fillna(train.y.agg(how))

    return "pandas", cross_fitted(fit)


def variance_ratio(train):
    groups, prior = train.groupby("k0", sort=False).y.agg(["sum", "size", "mean"]), train.y.mean()
    m = train.y.var(ddof=0) / groups["mean"].var(ddof=0)
    values = (groups["sum"] + m * prior) / (groups["size"] + m)
    return lambda held_out: held_out.k0.map(values).fillna(prior)


def leave_one_out_median(rows):
    ordered = rows.assign(code=pd.factorize(rows.k0)[0]).sort_values(["code", "y"])
    groups, y = ordered.groupby("code"), ordered.y.to_numpy()
    rank, others = groups.cumcount().to_numpy(), groups.y.transform("size").to_numpy() - 1
    start = np.arange(len(y)) - rank
    middle = [y[start + i + (i >= rank)] for i in ((others - 1) // 2, others // 2)]
    return pd.Series(sum(middle) / 2, ordered.index).sort_index().to_frame()


def expanding_median(file, frame):
    labels = pd.read_parquet(file, columns=["k0", "y", "known_at"]).sort_values("known_at")
    labels["own"] = labels.groupby("k0", sort=False).y.expanding().median().droplevel(0)
    labels["overall"] = labels.y.expanding().median()
    rows = frame.assign(known_at=frame.event_timestamp.dt.floor("D")).sort_values("known_at")
    own, overall = (
        pd.merge_asof(rows, labels, on="known_at", by=by, allow_exact_matches=False)[column]
        for by, column in (("k0", "own"), (None, "overall"))
    )
    return own.fillna(overall).set_axis(rows.index).sort_index().to_frame()


def hashed(rows):
    found = ce.HashingEncoder(n_components=8).fit_transform(rows[["k0"]])
    return found.to_numpy().argmax(1)[:, None]


def cases(rows):
    """Name, statistic, scheme, and the peer's name and function."""
    fold, mean = KFold("id"), rows.y.mean()

    def sklearn(frame):
        return peers.sklearn_fit(frame, ["k0"], folds_of(len(frame)), "auto")

    yield "Mean", Mean(), fold, encoder(lambda: ce.MEstimateEncoder(m=20))
    yield "Mean, auto", Mean("auto"), fold, ("scikit-learn", sklearn)
    yield (
        "Mean, variance_ratio",
        Mean("variance_ratio"),
        fold,
        ("pandas", cross_fitted(variance_ratio)),
    )
    yield "Mean, Sigmoid", Mean(Sigmoid()), fold, encoder(ce.TargetEncoder)
    yield "Mean, james_stein", Mean("james_stein"), fold, encoder(ce.JamesSteinEncoder)
    yield "Mean, LeaveOneOut", Mean(0), LeaveOneOut("id"), whole(lambda _: ce.LeaveOneOutEncoder())
    yield (
        "Mean, Ordered",
        Mean(1, prior=mean),
        Ordered("id", order_by="id"),
        whole(lambda _: ce.CatBoostEncoder()),
    )
    yield "Count", Count(), fold, encoder(ce.CountEncoder)
    yield "Frequency", Frequency(), fold, encoder(lambda: ce.CountEncoder(normalize=True))
    yield "Std", Std(), fold, grouped("std")
    yield "Min", Min(), fold, grouped("min")
    yield "Max", Max(), fold, grouped("max")
    yield "Quantile", Quantile(0.9, 1), fold, encoder(lambda: ce.QuantileEncoder(quantile=0.9))
    yield "Median, LeaveOneOut", Median(), LeaveOneOut("id"), ("NumPy", leave_one_out_median)


def codes(rows):
    order, fold = list(rows.k0.unique()), KFold("id")
    yield "WoE", WoE(min_count=2), fold, encoder(ce.WOEEncoder)
    yield "Code, ordinal", Code("ordinal"), fold, whole(lambda _: ce.OrdinalEncoder())
    yield (
        "Code, one_hot",
        Code("one_hot", categories=order),
        fold,
        whole(lambda _: ce.OneHotEncoder()),
    )
    yield "Code, sum", Code("sum", categories=order), fold, whole(lambda _: ce.SumEncoder())
    yield "Code, binary", Code("binary", bits=4), fold, whole(lambda _: ce.BinaryEncoder())
    yield (
        "Code, gray",
        Code("gray", bits=4, order=sorted(order)),
        fold,
        whole(lambda _: ce.GrayEncoder()),
    )
    yield "Code, hash", Code("hash", buckets=8), fold, ("category_encoders", hashed)


def compare(shape, listed):
    """Yields a name, a peer, and the timings through Feast, of the transformer and of the peer."""
    table = events(shape)
    if listed is codes:  # first appearance is by time for us, and by row for the peers
        table = table.set_column(1, "event_timestamp", [np.arange(shape.rows).astype("M8[s]")])
    with repo_of(table) as repo:
        frame = repo.frame(["id", "event_timestamp", "k0"])

        def transformer(options, *columns):
            def run():
                rows = repo.frame(["k0", "y", *columns])
                timed = "event_timestamp" if "event_timestamp" in columns else None
                encoder = TargetEncoder(["k0"], timestamp_field=timed, **options)
                return encoder.fit_transform(rows, rows.y)

            return Contender("transformer", run)

        for name, statistic, scheme, (peer, run) in listed(repo.frame(["k0", "y"])):
            options = {"target": Target("y"), "scheme": scheme, "statistics": {"x": statistic}}
            contenders = [
                fit_and_retrieve(repo, repo.view(keys=["k0"], **options), frame),
                transformer(options, "id", *["event_timestamp"] * (listed is codes)),
                Contender(peer, lambda run=run: run(repo.frame(["k0", "y"]))),
            ]
            yield name, peer, medians(contenders).values()
        if listed is cases:
            view = repo.view(keys=["k0"], **(options := {"statistics": {"x": Median()}, **DAILY}))
            contenders = [
                Contender(
                    "ours",
                    lambda: repo.retrieve(frame, view)[names(view)],
                    lambda: repo.reset(view),
                ),
                transformer(options, "event_timestamp", "known_at"),
                Contender("pandas", lambda: expanding_median(repo.file, frame)),
            ]
            yield "Median, Expanding", "pandas", medians(contenders).values()


def run_statistics():
    columns = "Feast | transformer | peer"
    print(f"\n| statistic | labels | peer | 100k: {columns} | 1M: {columns} |")
    print(f"|---|---|---|{'--:|' * 6}")
    for labels, categories, listed in (
        ("fractional", 1_000, cases),
        ("binary", 1_000, cases),
        ("binary", 12, codes),
    ):
        found = {}
        for rows in (100_000, 1_000_000):
            shape = Shape(rows, (categories,), "hot", regression=labels == "fractional")
            for name, peer, timings in compare(shape, listed):
                found.setdefault((name, labels, peer), []).extend(t.seconds for t in timings)
        for cells, seconds in found.items():
            print(f"| {' | '.join([*cells, *(f'{s * 1000:.0f}' for s in seconds)])} |", flush=True)
