"""The same encodings by hand, written for speed."""

import numpy as np
import pandas as pd
import polars as pl
from sklearn.preprocessing import TargetEncoder

M = 20.0


def sklearn_kfold(file, keys, folds):
    return sklearn_fit(pd.read_parquet(file, columns=[*keys, "y"]), keys, folds, M)


def sklearn_fit(frame, keys, folds, smooth):
    splits = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(5)]
    encoder = TargetEncoder(smooth=smooth, target_type="continuous", cv=splits)
    return encoder.fit_transform(frame[keys], frame.y)


def polars_kfold(file, keys, folds):
    y, n = pl.col("y"), pl.len()
    prior = (y.sum() - y.sum().over("fold")) / (n - n.over("fold"))
    means = (
        (
            (y.sum().over(key) - y.sum().over(key, "fold") + M * pl.col("prior"))
            / (n.over(key) - n.over(key, "fold") + M)
        ).alias(key)
        for key in keys
    )
    rows = pl.scan_parquet(file).with_columns(fold=pl.Series(folds))
    return rows.with_columns(prior=prior).select(means).collect().to_pandas()


def polars_expanding(file, frame, keys):
    """Daily. Labels count from the midnight after they became known."""
    day = pl.max_horizontal("event_timestamp", "known_at").dt.epoch("d") + 1
    labels = pl.scan_parquet(file).select(*keys, "y", day=day)
    rows = pl.from_pandas(frame[[*keys, "event_timestamp"]]).lazy().with_row_index()
    rows = rows.with_columns(day=pl.col("event_timestamp").dt.epoch("d")).sort("day")

    def running(*by):
        daily = labels.group_by(*by, "day").agg(n=pl.len(), s=pl.col("y").sum()).sort("day")
        sums = pl.col("n", "s").cum_sum()
        return daily.with_columns(sums.over(*by) if by else sums)

    rows = rows.join_asof(running().select("day", prior=pl.col("s") / pl.col("n")), on="day")
    for key in keys:
        rows = rows.join_asof(running(key), on="day", by=key, check_sortedness=False)
        mean = (pl.col("s").fill_null(0) + M * pl.col("prior")) / (pl.col("n").fill_null(0) + M)
        rows = rows.with_columns(mean.alias(f"{key}_mean")).drop("n", "s", key)
    result = rows.sort("index").select(f"{key}_mean" for key in keys).collect().to_pandas()
    return pd.concat([frame, result], axis=1)
