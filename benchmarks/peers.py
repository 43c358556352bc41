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
    coded = [
        pl.col(k).cast(pl.Categorical).to_physical() if frame[k].dtype == object else k
        for k in keys
    ]
    day = pl.max_horizontal("event_timestamp", "known_at").dt.epoch("d") + 1
    labels = pl.scan_parquet(file).select(*keys, "y", day=day)
    rows = pl.from_pandas(frame[[*keys, "event_timestamp"]]).lazy()
    rows = rows.select(*keys, day=pl.col("event_timestamp").dt.epoch("d"), y=pl.lit(None))
    both = pl.concat(
        [labels.with_columns(asks=False), rows.with_columns(asks=True)], how="diagonal_relaxed"
    )
    both = both.select(*coded, "y", "day", "asks").collect().lazy()
    labels, rows = both.filter(~pl.col("asks")), both.filter("asks").with_row_index().sort("day")

    def running(*by):
        daily = labels.group_by(*by, "day").agg(n=pl.len(), s=pl.col("y").sum()).sort("day")
        sums = pl.col("n", "s").cum_sum()
        return daily.with_columns(sums.over(*by) if by else sums)

    prior = running().select("day", prior=pl.col("s") / pl.col("n"))
    rows = rows.join_asof(prior, on="day").collect()
    mean = (pl.col("s").fill_null(0) + M * pl.col("prior")) / (pl.col("n").fill_null(0) + M)
    means = pl.collect_all(
        rows.lazy()
        .select(key, "day", "prior")
        .join_asof(running(key), on="day", by=key, check_sortedness=False)
        .select(mean)
        for key in keys
    )
    result, order = frame.copy(deep=False), rows["index"].to_numpy()
    for key, values in zip(keys, means, strict=True):
        column = np.empty(len(frame))
        column[order] = values.to_series().to_numpy()
        result[f"{key}_mean"] = column
    return result
