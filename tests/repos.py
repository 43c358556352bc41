"""Real Feast repos in temporary folders."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from click.testing import CliRunner
from feast import FeatureStore, FeatureView, FileSource

from feast_encodings import Encodings, EncodingView, Expanding, Target
from feast_encodings.cli.main import main
from feast_encodings.execute.local import Local
from feast_encodings.lifecycle.settings import Settings
from feast_encodings.plugin.workspace import Workspace
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.folder import Folder

START = datetime(2020, 1, 1, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
BIN = Path(sys.executable).parent


def day(number):
    return START + number * DAY


class Repo:
    def __init__(self, path, **config):
        self.path = Path(path)
        self.path.mkdir(exist_ok=True)
        self.configure(**config)

    def configure(self, **config):
        defaults = {
            "project": "shop",
            "provider": "feast_encodings.EncodingProvider",
            "registry": "data/registry.db",
            "online_store": {"type": "sqlite", "path": "data/online.db"},
            "entity_key_serialization_version": 3,
        }
        (self.path / "feature_store.yaml").write_text(yaml.safe_dump(defaults | config))
        self.store = self.fresh_store()
        self.encodings = Encodings(self.store)

    def fresh_store(self):
        return FeatureStore(repo_path=str(self.path))

    def write(self, rows, name="events"):
        """Rows without an event time get one a day from START, and ids from 0."""
        table = pa.table(rows) if not isinstance(rows, pd.DataFrame) else pa.Table.from_pandas(rows)
        if "event_timestamp" not in table.column_names:
            table = table.append_column("event_timestamp", [list(map(day, range(len(table))))])
        if "id" not in table.column_names:
            table = table.append_column("id", [np.arange(len(table))])
        (path := self.path / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=5 if len(table) < 50 else None)
        return table.to_pandas()

    def view(self, **options):
        defaults = {
            "name": "risk",
            "source": FileSource(path="events.parquet", timestamp_field="event_timestamp"),
            "keys": ["k"],
            "target": Target("y", delay=timedelta(0)),
            "scheme": Expanding(every=DAY),
        }
        return EncodingView(**defaults | options)

    def apply(self, **options):
        self.store.apply([view := self.view(**options)])
        return view

    def materialize(self, end=None):
        self.store.materialize_incremental(end or day(1000))

    def offline(self, rows, features, **options):
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
        return self.store.get_historical_features(frame, refs(features), **options).to_df()

    def online(self, rows, features, **options):
        return self.store.get_online_features(refs(features), rows, **options).to_dict()

    def label_tables(self, version):
        folder = Folder.at(str(self.path / "data/encodings/shop" / version.view), {})
        return Archive(version.view, folder).label_tables(version)

    def run(self, command, *args, check=True, **options):
        return run(BIN / command, *args, cwd=self.path, check=check, **options)


def refs(features):
    if isinstance(features, FeatureView):
        return [f"{features.name}:{feature.name}" for feature in features.features]
    return [features] if isinstance(features, str) else features


def run(*command, check=True, env=None, **options):
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | (env or {}),
        **options,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def floats(values):
    return np.array([np.nan if value is None else value for value in values], float)


def assert_close(actual, expected, message=""):
    np.testing.assert_allclose(
        floats(actual), floats(expected), rtol=1e-9, atol=1e-9, err_msg=message
    )


def assert_same_online(repo, other, view, keys):
    actual, expected = repo.online(keys, view), other.online(keys, view)
    for feature in view.features:
        assert_close(actual[feature.name], expected[feature.name], feature.name)


def assert_identical(actual, expected, message=""):
    np.testing.assert_array_equal(floats(actual), floats(expected), err_msg=message)


@contextmanager
def short_of_memory():
    """Limits so low that a few rows take the paths for large data."""
    with (
        patch.object(Settings, "rows_in_memory", return_value=-1),
        patch.object(Workspace, "executor", lambda self, engine: Local(memory=450 * 12)),
        patch("feast_encodings.sources.interface.ROWS_IN_BATCH", 7),
        patch("feast_encodings.labels.feeds.LABELS_IN_BATCH", 7),
        patch("feast_encodings.plan.large_fit.CATEGORIES_IN_FILE", 3),
        patch("feast_encodings.plan.anchors.LEAST_CATEGORIES", 0),
        patch("feast_encodings.plugin.historical.streaming.ROWS_IN_BATCH", 15),
    ):
        yield


either_memory = pytest.mark.parametrize("memory", [nullcontext, short_of_memory])


def ours(*args, code=0):
    """Run the feast-encodings command in this process."""
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in args and code < 2 else result.output


def until(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found
