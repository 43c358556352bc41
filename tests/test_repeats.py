"""The same call gives the same bits, every time."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from feast import FileSource

from feast_encodings import Count, Expanding, KFold, Mean, Std
from feast_encodings.execute.local import Local
from feast_encodings.lifecycle.settings import Settings
from feast_encodings.plugin.workspace import Workspace
from repos import DAY, HOUR, START, Repo, day

RANDOM, N = np.random.default_rng(0), 6_000
ROWS = pd.DataFrame(
    {
        "id": np.arange(N),
        "k": RANDOM.zipf(1.5, N) % 300,
        "y": RANDOM.random(N),
        "event_timestamp": START + pd.to_timedelta(RANDOM.integers(0, 300 * 86_400, N), "s"),
    }
)
DECAYED = {"fast": Mean(half_life=3 * HOUR), "week": Std(window=7 * DAY, half_life=HOUR)}
CASES = {
    "decay and windows": (Expanding(HOUR), DECAYED),
    "many folds": (KFold("id", 20), {"m": Mean("variance_ratio")}),
}


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_reads_of_a_pin(repo, case, spills):
    scheme, statistics = CASES[case]
    repo.write(ROWS)
    view = repo.apply(scheme=scheme, statistics=statistics)
    repo.materialize()
    repo.store.apply([pin := view.pin("v1")])
    with (
        patch.object(Settings, "rows_in_memory", return_value=-1) if spills else nullcontext(),
        patch.object(Workspace, "executor", lambda self, engine: Local(memory=10**6)),
    ):
        reads = [repo.offline(ROWS, pin).filter(like="k_") for _ in range(4 if spills else 12)]
    assert len({read.to_numpy().tobytes() for read in reads}) == 1


def test_builds_from_many_files(tmp_path):
    def tables(number):
        repo = Repo(tmp_path / str(number))
        for part in range(3):
            repo.write(ROWS[part::3], f"events/{part}")
        source = FileSource(path="events", timestamp_field="event_timestamp")
        repo.apply(source=source, statistics=DECAYED | {"m": Mean("variance_ratio")})
        return repo.encodings.build("risk", day(290)).content

    assert len(set(map(tables, range(4)))) == 1


@pytest.mark.parametrize(
    "clock",
    [
        "transaction_timestamp()",
        "current_timestamp",
        "LOCALTIMESTAMP",
        "ago(INTERVAL 0 DAY)",
        '"now" ()',
        "event_timestamp + age(event_timestamp) + INTERVAL 10 DAY",
    ],
)
def test_a_where_that_reads_the_clock_is_never_answered_from_a_cache(repo, clock):
    repo.write({"k": ["a"], "y": [1]})
    repo.apply(where=f"event_timestamp < {clock}")
    repo.materialize()
    assert repo.encodings.status("risk").source_changed is None


def test_so_a_row_counts_as_soon_as_it_passes(repo):
    repo.write({"k": ["a"] * 40, "y": [1] * 40, "age": range(40)})
    where = "age <= epoch_us(transaction_timestamp()) % 37"
    view, rows = repo.apply(where=where, statistics={"n": Count()}), {"k": ["a"]}
    assert (
        len({repo.offline(rows | {"event_timestamp": day(99)}, view).k_n[0] for _ in "12345678"})
        > 1
    )
    repo.apply(where="age > 3")
    repo.materialize()
    assert repo.encodings.status("risk").source_changed is False
