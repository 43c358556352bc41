"""The demo, on the real flights."""

import shutil
import sys
from pathlib import Path

import pandas as pd

from repos import BIN, run


def test_the_demo(tmp_path):
    repo = tmp_path / "feature_repo"
    origin = Path(__file__).parent.parent / "feature_repo"
    shutil.copytree(origin, repo, ignore=shutil.ignore_patterns("data"))
    lines = run(sys.executable, repo / "demo.py", env={"OMP_NUM_THREADS": "1"}).stdout.splitlines()

    none, naive, kfold, expanding = (float(line.split()[-1]) for line in lines[3:7])
    assert naive < min(none, kfold)
    assert expanding >= 0.72
    assert lines[-1].startswith("18 of 18 features are equal")

    flights = pd.read_parquet(repo / "data/flights.parquet")
    assert len(flights) == 336_776
    assert flights.late.isna().equals(flights.arrived_at.isna())
    assert (flights.arrived_at > flights.scheduled_at).sum() == flights.late.count()
    # UA 1545 on 1 January: due in Houston at 08:19 Central, and 11 minutes late.
    assert flights.arrived_at[0] == pd.Timestamp("2013-01-01 14:30", tz="UTC")
    run(BIN / "feast", "apply", cwd=repo)
