"""The same encodings by hand, written for speed."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
from sklearn.preprocessing import TargetEncoder

M, MICROSECOND = 20.0, timedelta(microseconds=1)


def sklearn_kfold(file, keys, folds):
    return sklearn_fit(pd.read_parquet(file, columns=[*keys, "y"]), keys, folds, M)


def sklearn_fit(frame, keys, folds, smooth):
    splits = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(5)]
    encoder = TargetEncoder(smooth=smooth, target_type="continuous", cv=splits)
    return encoder.fit_transform(frame[keys], frame.y)


def polars_kfold(rows, keys, folds):
    y, n = pl.col("y"), pl.len()
    prior = (y.sum() - y.sum().over("fold")) / (n - n.over("fold"))
    means = (
        (
            (y.sum().over(key) - y.sum().over(key, "fold") + M * pl.col("prior"))
            / (n.over(key) - n.over(key, "fold") + M)
        ).alias(key)
        for key in keys
    )
    rows = rows.lazy().with_columns(fold=pl.Series(folds))
    return rows.with_columns(prior=prior).select(means).collect().to_numpy()


def polars_expanding(file, frame, keys, every, means, coded):
    """Labels count from the tick after they became known. Coding text keys first pays off on some
    shapes only, so both ways are timed."""
    columns, step = list(dict.fromkeys(c for key in keys for c in key)), every // MICROSECOND
    known = pl.max_horizontal("event_timestamp", "known_at").dt.epoch("us")
    labels = pl.scan_parquet(file).select(*columns, "y", tick=known // step + 1, at=known / step)
    rows = pl.from_pandas(frame[[*columns, "event_timestamp"]]).lazy()
    rows = rows.select(*columns, tick=pl.col("event_timestamp").dt.epoch("us") // step)
    if coded:
        codes = pl.col(pl.String).cast(pl.Categorical).to_physical()
        both = pl.concat([labels, rows], how="diagonal").with_columns(codes).collect()
        labels, rows = both[: -len(frame)].lazy(), both[-len(frame) :].lazy().drop("y", "at")
    rows = rows.with_row_index()
    if not (in_order := frame.event_timestamp.is_monotonic_increasing):
        rows = rows.sort("tick")
    labels, rows = pl.collect_all([labels, rows])
    first, span = labels["tick"].min(), labels["tick"].max() - labels["tick"].min()
    tick, summands, running, scales = pl.col("tick"), {}, {}, {}
    for number, mean in enumerate(means):
        half_life = mean.half_life
        ticks = half_life / every if half_life else None
        # Weights that grow from the first label are fastest, but overflow past 1,000 half-lives.
        grows = not half_life or span / ticks < 1_000
        weight = (
            2.0 ** ((pl.col("at") - (first if grows else tick)) / ticks) if ticks else pl.lit(1)
        )
        since = first if grows else pl.col("last")
        scales[number] = 2.0 ** ((since - tick) / ticks) if ticks else pl.lit(1)
        for name, value in ((f"n{number}", weight), (f"s{number}", weight * pl.col("y"))):
            summands[name], running[name] = value, pl.col(name).cum_sum()
            if mean.memory:
                summands[name], n = value.cast(pl.Int64), pl.col(f"n{number}")
                share = pl.when(n.cum_count() > 1).then(1 - 2.0 ** (-n / mean.memory)).otherwise(1)
                running[name] = (pl.col(name) / share).ewm_mean_by(
                    n.cum_sum(), half_life=f"{mean.memory:.0f}i"
                )
            elif not grows:
                share = (1 - 2.0 ** (-tick.diff() / ticks)).fill_null(1)
                running[name] = (pl.col(name) / share).ewm_mean_by(
                    "tick", half_life=f"{ticks:.0f}i"
                )
    labels = labels.lazy().with_columns(**summands).collect().lazy()
    overall = labels.group_by("tick").agg(pl.len(), pl.col("y").sum()).sort("tick")
    prior = overall.select("tick", prior=pl.col("y").cum_sum() / pl.col("len").cum_sum())
    rows = rows.lazy().join_asof(prior, on="tick").collect()

    def encode(key):
        state = labels.group_by(*key, "tick").agg(pl.col(*summands).sum()).sort("tick")
        state = state.with_columns(last=tick, **{n: each.over(key) for n, each in running.items()})
        seen = rows.lazy().select(*key, "tick", "prior")
        seen = seen.join_asof(state, on="tick", by=key, check_sortedness=False)
        return seen.select(
            ((pl.col(f"s{n}") * scale).fill_null(0) + means[n].smoothing * pl.col("prior"))
            / ((pl.col(f"n{n}") * scale).fill_null(0) + means[n].smoothing)
            for n, scale in scales.items()
        )

    found = [column.to_numpy() for each in pl.collect_all(map(encode, keys)) for column in each]
    if not in_order:
        places = np.empty(len(frame), np.int32)
        places[rows["index"].to_numpy()] = np.arange(len(frame))
        found = [column[places] for column in found]
    return pd.DataFrame(dict(enumerate(found)), copy=False)
