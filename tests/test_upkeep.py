"""status, show, history, verify, export and gc."""

import csv
from datetime import UTC, datetime
from unittest.mock import patch

import pandas as pd
import pytest

from feast_encodings import Code, Count, Encodings, Key, Mean, VersionError, WoE
from feast_encodings.versions import leases
from repos import DAY, day, ours

ROWS = {"k": ["a"] * 10, "y": [1, 0] * 5}


@pytest.fixture
def view(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    repo.write(ROWS)
    return repo.apply(statistics={"n": Count(), "w": WoE()})


def test_status(repo, view):
    assert "nothing live" in ours("status")
    repo.materialize(day(3))
    (status,) = ours("status", "risk", "--json")
    assert (status["live"], status["online"], status["stale"], status["every"]) == (
        "v1",
        "v1",
        True,
        "P1D",
    )
    repo.materialize(datetime.now(UTC))
    assert "up to date" in ours("status")
    assert repo.encodings.status("risk").age < DAY
    repo.write(ROWS | {"y": [0] * 10})
    repo.apply(statistics={"n": Count()})
    assert "source changed, definition changed" in ours("status")


def test_show_history_and_verify(repo, view):
    for end in (2, 4):
        repo.materialize(day(end))
    repo.encodings.rollback("risk")
    changes = [
        (change["action"], change["version"]) for change in ours("history", "risk", "--json")
    ]
    assert changes == [("promote", "v1"), ("promote", "v2"), ("rollback", "v1")]
    assert "rollback" in ours("history", "risk")
    assert ours("show", "risk", "--json")["id"] == "v1"
    shown = " ".join(ours("show", "risk", "v2").split())
    assert "scheme Expanding(every=timedelta(days=1))" in shown
    assert "rows used 4" in shown
    assert "information value: k_w 0" in shown
    assert "2 versions and 3 files are whole" in ours("verify", "risk")
    next(repo.path.rglob("tables/*")).unlink()
    assert "is missing" in ours("verify", "risk", code=1)


def test_export(repo, view):
    names = ["=1+1", "+x", "-x", "@x", "\tx", 'a,"b"\nc', "é", "", None]
    repo.write({"k": names, "j": [-1] * 9, "y": [-2] * 9})
    repo.apply(
        keys=["k", "j", Key("k", name="child", parent="j")],
        statistics={"m": Mean(0), "c": Code("binary", bits=4)},
    )
    repo.materialize()
    ours("export", "risk", "--key", "k", "-o", "k.parquet")
    exported = pd.read_parquet("k.parquet")
    assert (list(exported.k), set(exported.k_m), list(exported.k_c_3)) == (
        names,
        {-2},
        [1, 0] * 4 + [1],
    )
    assert ours("export", "risk", "--version", "v1", "-o", "all.csv", "--json")["rows"] == 19
    with open("all.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["k"] for row in rows[:7]] == ["'" + name for name in names[:5]] + names[5:7]
    assert (rows[0]["k_m"], rows[9]["__key"], rows[9]["j"]) == ("-2", "j", "-1")
    assert ".parquet or .csv" in ours("export", "risk", "-o", "all.xlsx", code=2)


def test_gc_spares_live_pinned_recent_and_newest_versions(deployed):
    repo = deployed()
    for end in range(1, 8):
        rows = repo.write(ROWS | {"y": [end] * 10})
        view = repo.apply()
        repo.materialize(day(end))
    repo.encodings.build("risk", day(8))
    repo.encodings.build("risk", day(9))
    repo.store.apply([pinned := view.pin("v2")])
    assert repo.encodings.gc("risk", keep=1, older_than=DAY).versions == []
    planned = ours("-c", repo.path, "gc", "--keep", 1, "--dry-run", "--json")[0]
    assert (planned["versions"], len(repo.encodings.versions("risk"))) == (
        ["v1", "v3", "v4", "v8"],
        9,
    )
    assert f"removed v1, v3, v4, v8 and {planned['files']} files" in ours(
        "-c", repo.path, "gc", "--keep", 1
    )
    assert repo.encodings.gc("risk", keep=1).files == 0 < planned["files"]
    assert [version.id for version in repo.encodings.versions("risk")] == [
        "v2",
        "v5",
        "v6",
        "v7",
        "v9",
    ]
    assert repo.encodings.verify("risk").ok
    assert repo.offline(rows[5:], pinned).k_mean.tolist() == pytest.approx([2] * 5)
    assert [repo.encodings.rollback("risk").id for _ in range(2)] == ["v6", "v5"]
    with pytest.raises(VersionError, match="no version 'v4'"):
        repo.encodings.rollback("risk")
    assert repo.encodings.build("risk", day(8)).id == "v10"


def test_gc_leaves_a_running_build_alone_and_clears_up_after_a_dead_one(repo, view):
    results = []

    def collect(*_):
        results.append(repo.encodings.gc("risk", keep=1))

    Encodings(repo.store, progress=collect).build("risk", day(3))
    assert results
    assert all(result.postponed for result in results)
    assert repo.encodings.verify("risk").ok

    folder = repo.path / "data/encodings/shop/risk"
    (folder / f"leases/writer-elsewhere.1-0-{datetime.now().timestamp()}").touch()
    (folder / "staging/left").mkdir(parents=True)
    (folder / "tables/.half-written").write_text("x")
    assert repo.encodings.gc("risk").postponed
    with patch("time.time", return_value=datetime.now().timestamp() + leases.LIFETIME):
        assert repo.encodings.gc("risk").files == 1
    assert not (folder / "staging").exists()
