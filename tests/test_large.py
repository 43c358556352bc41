"""Past memory, every definition gives what it gives in memory."""

import logging
import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from feast_encodings import (
    Count,
    DataError,
    Expanding,
    KFold,
    LeaveOneOut,
    Max,
    Mean,
    Ordered,
    Std,
    WoE,
)
from feast_encodings.execute.local import Local
from feast_encodings.lifecycle.settings import Settings
from feast_encodings.plan.lookups import StateLookup
from feast_encodings.plugin.workspace import Workspace
from repos import HOUR, START, Repo, either_memory

RANDOM, N, PART = np.random.default_rng(0), 4_000, 800
ROWS = pd.DataFrame(
    {
        "id": np.arange(N),
        "k": np.where(RANDOM.random(N) < 0.6, 0, RANDOM.integers(1, 200, N)),
        "name": [f"é{n}" for n in RANDOM.integers(0, 3_000, N)],
        "y": RANDOM.integers(0, 2, N),
        "event_timestamp": START + pd.to_timedelta(RANDOM.integers(0, 300 * 86_400, N), "s"),
    }
)
SPLIT = {"m": Mean(), "std": Std(), "max": Max(), "woe": WoE()}


def in_parts(repo, view):
    """The training set, and the most cells that one part held."""
    sizes, answer = [], StateLookup.answer

    def measured(self, cells, asks):
        sizes.extend(map(len, cells))
        return answer(self, cells, asks)

    with (
        patch.object(Settings, "rows_in_memory", return_value=-1),
        patch.object(Workspace, "executor", lambda self, engine: Local(450 * PART)),
        patch.object(StateLookup, "answer", measured),
    ):
        repo.configure()
        return repo.offline(ROWS, view), max(sizes)


@pytest.mark.parametrize(
    ("scheme", "statistics"),
    [
        (Expanding(None), SPLIT | {"decayed": Mean(half_life=3 * HOUR)}),
        (
            Expanding(HOUR),
            {"last": Mean(1, memory=2), "long": Mean(memory=900, half_life=999 * HOUR)},
        ),
        (Ordered("id", order_by="name"), SPLIT),
        (LeaveOneOut("id"), SPLIT),
    ],
)
def test_a_hot_category_is_split_and_keeps_its_values(repo, scheme, statistics):
    repo.write(ROWS)
    view = repo.apply(scheme=scheme, statistics=statistics)
    repo.materialize()
    expected = repo.offline(ROWS, view)
    found, largest = in_parts(repo, view)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)
    assert largest < 1.5 * PART < (ROWS.k == 0).sum()


def test_rules_across_categories_past_memory(repo):
    repo.write(ROWS)
    statistics = {"ratio": Mean("variance_ratio"), "stein": Mean("james_stein")}
    view = repo.apply(scheme=LeaveOneOut("id"), statistics=statistics)
    repo.materialize()
    pd.testing.assert_frame_equal(repo.offline(ROWS, view), in_parts(repo, view)[0], rtol=1e-9)


def test_labels_too_large_to_add_are_refused(repo):
    rows = repo.write({"k": ["a", "a", "b", "b"], "y": [1e300, 1e300, 1.0, 2.0]})
    with pytest.raises(DataError, match="Scale them down"):
        repo.offline(rows, repo.apply())


@either_memory
def test_steps_and_queries_are_logged(tmp_path, caplog, memory):
    rows = (repo := Repo(tmp_path)).write(ROWS[:20])
    view = repo.apply(scheme=KFold("id"), statistics={"n": Count()})
    with caplog.at_level(logging.DEBUG, "feast_encodings"), memory():
        repo.materialize()
        repo.offline(rows, view)
    records = [record for record in caplog.records if record.name == "feast_encodings"]
    steps = [record.message for record in records if record.levelno == logging.INFO]
    assert all(re.fullmatch(r".+: \d+ rows, [\d.]+ s", step) for step in steps)
    assert sum(": 20 rows" in step for step in steps) >= 2
    assert any("SELECT" in r.message for r in records if r.levelno == logging.DEBUG)
