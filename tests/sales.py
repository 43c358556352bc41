"""One small table, and the values that every form of it must give."""

import gzip

import numpy as np
import pandas as pd
import pytest
from feast import FileSource

from feast_encodings import (
    CsvSource,
    KFold,
    Mean,
)
from repos import HOUR, START, Repo

RANDOM, N = np.random.default_rng(0), 40
ROWS = pd.DataFrame(
    {
        "id": np.arange(N) + 2**53,
        "zip": RANDOM.choice(["007", "7", "1e3", "é"], N),
        "shop": RANDOM.integers(1, 4, N),
        "vip": RANDOM.random(N) < 0.5,
        "y": RANDOM.integers(0, 40, N) / 4,
        "at": [(START + n * 13 * HOUR).replace(tzinfo=None) for n in range(N)],
    }
)
NAMED = {"timestamp_field": "at"}


def values(repo, source):
    """Training values under both kinds of scheme, and served ones."""
    common = {"source": source, "keys": ["zip", ("shop", "vip")], "statistics": {"m": Mean(2)}}
    views = [
        repo.view(name="timed", **common),
        repo.view(name="fitted", scheme=KFold("id"), **common),
    ]
    repo.store.apply(views)
    repo.materialize()
    found = []
    for view in views:
        served = repo.online(ROWS[["zip", "shop", "vip"]].to_dict("list"), view)
        trained = repo.offline(ROWS, view)
        found += [value for f in view.features for value in (*trained[f.name], *served[f.name])]
    return found


@pytest.fixture(scope="session")
def expected(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("clean"))
    ROWS.to_parquet(repo.path / "rows.parquet")
    return values(repo, FileSource(path="rows.parquet", **NAMED))


def text(name="rows.csv", edit=lambda text: text, options=None, **how):
    def write(path):
        content = edit(ROWS.to_csv(index=False, **how)).encode()
        (path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        if options:
            return CsvSource(path=name, options=options, **NAMED)
        return FileSource(path=name, **NAMED)

    return write
