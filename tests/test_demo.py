"""The demo, on the real flights."""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from repos import BIN, run

ROOT = Path(__file__).parent.parent


def copy_of_the_repo(folder):
    return shutil.copytree(
        ROOT / "feature_repo", folder / "repo", ignore=shutil.ignore_patterns("data")
    )


@pytest.mark.slow
def test_the_demo(tmp_path):
    repo = copy_of_the_repo(tmp_path)
    lines = run(sys.executable, repo / "demo.py", env={"OMP_NUM_THREADS": "1"}).stdout.splitlines()

    none, naive, kfold, expanding, best = (float(line.split()[-1]) for line in lines[3:8])
    assert naive < min(none, kfold)
    assert expanding >= 0.72
    assert best >= 0.76
    assert lines[-1].startswith("60 of 60 features are equal")

    flights = pd.read_parquet(repo / "data/flights.parquet")
    assert len(flights) == 336_776
    assert flights.late.isna().equals(flights.arrived_at.isna())
    assert (flights.arrived_at > flights.scheduled_at).sum() == flights.late.count()
    # UA 1545 on 1 January: due in Houston at 08:19 Central, and 11 minutes late.
    assert flights.arrived_at[0] == pd.Timestamp("2013-01-01 14:30", tz="UTC")
    run(BIN / "feast", "apply", cwd=repo)


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    repo = copy_of_the_repo(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    assert len(blocks) == 6
    run(sys.executable, "-c", "\n".join(blocks), cwd=repo, env={"OMP_NUM_THREADS": "1"})
    assert (repo / "report.html").exists()
