"""Generated events, and feature repos around them."""

import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml
from feast import FeatureStore, FileSource

from feast_encodings import Encodings, EncodingView

START, END = datetime(2024, 1, 1, tzinfo=UTC), datetime(2025, 2, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Shape:
    rows: int
    categories: tuple[int, ...] = (50, 2_000, 50_000, 1_000_000)
    #: uniform; skewed (Zipf); hot (one category holds half the rows); distinct.
    spread: str = "uniform"
    text: bool = True
    in_time_order: bool = False
    regression: bool = False

    @property
    def keys(self):
        return [f"k{n}" for n in range(len(self.categories))]

    def __str__(self):
        size = f"{self.rows // 10**6}M" if self.rows >= 10**6 else f"{self.rows // 1000}k"
        traits = {self.spread: self.spread != "uniform", "integer": not self.text}
        traits["sorted"] = self.in_time_order
        return ", ".join([f"{size} rows", *(name for name, holds in traits.items() if holds)])


def draw_keys(random, rows, categories, spread):
    if spread == "distinct":
        return random.permutation(rows)
    if spread == "skewed":
        return (random.zipf(1.2, rows) - 1) % categories
    codes = random.integers(0, categories, rows)
    return np.where(random.random(rows) < 0.5, 0, codes) if spread == "hot" else codes


def as_text(codes):
    return pc.binary_join_element_wise("category_", pa.array(codes).cast(pa.string()), "")


def events(shape, seed=0):
    """A year of events. Each label is known up to three days later."""
    random, n = np.random.default_rng(seed), shape.rows
    seconds = random.integers(0, 365 * 86_400, n)
    if shape.in_time_order:
        seconds.sort()
    at = (seconds + int(START.timestamp())) * 10**6
    times = pa.timestamp("us", "UTC")
    columns = {
        "id": np.arange(n),
        "event_timestamp": pa.array(at, times),
        "known_at": pa.array(at + random.integers(0, 3 * 86_400, n) * 10**6, times),
        "y": random.lognormal(3, 1, n) if shape.regression else (random.random(n) < 0.2) * 1,
    }
    for key, categories in zip(shape.keys, shape.categories, strict=True):
        codes = draw_keys(random, n, categories, shape.spread)
        columns[key] = as_text(codes) if shape.text else codes * 7_919 + 10**9
    return pa.table(columns)


class Repo:
    def __init__(self, path, **config):
        self.path, self.file = path, path / "events.parquet"
        self.source = FileSource(
            name="events", path=str(self.file), timestamp_field="event_timestamp"
        )
        self.config = {
            "project": "bench",
            "provider": "feast_encodings.EncodingProvider",
            "registry": "data/registry.db",
            "online_store": {"type": "sqlite", "path": "data/online.db"},
            "entity_key_serialization_version": 3,
        }
        self.configure(**config)

    def configure(self, **config):
        self.config |= config
        (self.path / "feature_store.yaml").write_text(yaml.safe_dump(self.config))
        self.store = FeatureStore(repo_path=str(self.path))
        self.encodings = Encodings(self.store)

    def reset(self, *objects):
        """Forget everything but the source, and apply these."""
        shutil.rmtree(self.path / "data", ignore_errors=True)
        self.configure()
        self.store.apply(list(objects))

    def write(self, table):
        pq.write_table(table, self.file)

    def frame(self, columns) -> pd.DataFrame:
        return pd.read_parquet(self.file, columns=columns)

    def view(self, name="view", **options):
        return EncodingView(name=name, source=self.source, **options)

    def retrieve(self, frame, view):
        return self.store.get_historical_features(frame, refs(view)).to_df()


def names(view):
    return [feature.name for feature in view.features]


def refs(*views):
    return [f"{view.name}:{name}" for view in views for name in names(view)]


@contextmanager
def repo_of(table=None, **config):
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        repo = Repo(Path(folder), **config)
        if table is not None:
            repo.write(table)
        yield repo
