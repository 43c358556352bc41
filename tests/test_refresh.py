"""A refresh costs what changed, and is right whatever changed."""

import os
import sqlite3
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from feast import FileSource

from feast_encodings import Code, Count, DataError, KFold, Max, Mean, Median, Std, WoE
from feast_encodings.sources import parquet
from feast_encodings.versions.tables import Tables
from repos import DAY, HOUR, START, Repo, assert_close, assert_same_online, day

FOLDER = FileSource(path="events", timestamp_field="event_timestamp")
MERGEABLE = {
    "m": Mean("variance_ratio"),
    "fast": Mean(0, half_life=HOUR / 6),
    "s": Std(half_life=DAY),
    "last": Mean(1, memory=2),
    "both": WoE(memory=15, half_life=2 * DAY),
    "max": Max(),
    "w": WoE(),
}
ALL = MERGEABLE | {"week": Count(window=3 * DAY), "q": Median()}


def rows_of(number, seed=0):
    random, n = np.random.default_rng([number, seed]), 60
    return pd.DataFrame(
        {
            "id": np.arange(n) + number * n,
            "k": [f"c{c}" for c in random.integers(0, 8 + number, n)],
            "y": random.integers(0, 2, n),
            "event_timestamp": [
                day(number) + int(m) * HOUR / 60 for m in random.integers(0, 1440, n)
            ],
        }
    )


def partitioned(repo, statistics, **options):
    for number in range(6):
        repo.write(rows_of(number), f"events/{number}")
    view = repo.apply(source=FOLDER, statistics=statistics, **options)
    repo.materialize(day(5))
    return view


def rewrite_in_place(repo):
    """Other labels, in a file of the same size and mtime."""
    path = repo.path / "events/2.parquet"
    table = pq.read_table(path)
    pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)
    repo.materialize(day(5))
    before = path.stat()
    changed = table.set_column(2, "y", [1 - table["y"].to_numpy()])
    pq.write_table(changed, path, compression="none", use_dictionary=False, write_statistics=False)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)


CHANGES = {
    "nothing": lambda repo: None,
    "new rows": lambda repo: repo.write(rows_of(6), "events/6"),
    "late rows": lambda repo: repo.write(rows_of(1, seed=1), "events/late"),
    "restated rows": lambda repo: repo.write(rows_of(3, seed=1), "events/3"),
    "appended rows": lambda repo: repo.write(pd.concat([rows_of(3, 1), rows_of(3)]), "events/3"),
    "deleted rows": lambda repo: repo.write(rows_of(3)[5:], "events/3"),
    "a deleted file": lambda repo: (repo.path / "events/0.parquet").unlink(),
    "a copied file": lambda repo: repo.write(rows_of(1), "events/copy"),
    "a rewrite in place": rewrite_in_place,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_refresh_equals_a_full_build(tmp_path, change):
    repo, fresh = Repo(tmp_path / "refreshed"), Repo(tmp_path / "fresh")
    view = partitioned(repo, ALL)
    CHANGES[change](repo)
    fresh.write(pd.read_parquet(repo.path / "events").reset_index(drop=True))
    fresh.apply(statistics=ALL)
    keys = {"k": [f"c{n}" for n in range(16)]}
    for end in (6, 7, 12):
        for each in (repo, fresh):
            each.materialize(day(end))
        assert_same_online(repo, fresh, view, keys)
        refreshed, full = repo.encodings.live("risk"), fresh.encodings.live("risk")
        assert refreshed.rows == full.rows
        assert refreshed.information_value == pytest.approx(full.information_value)
    rows = rows_of(4)
    pd.testing.assert_frame_equal(repo.offline(rows, view), fresh.offline(rows, view), atol=1e-9)


def test_a_refresh_reads_only_what_is_new_and_shares_the_rest(repo):
    partitioned(repo, MERGEABLE)
    repo.materialize(day(6))
    before = repo.encodings.live("risk")
    repo.write(rows_of(6), "events/6")
    with (
        patch.object(parquet, "_read", wraps=parquet._read) as from_source,
        patch.object(Tables, "content", autospec=True, side_effect=Tables.content) as from_archive,
    ):
        after = repo.encodings.build("risk", day(7))
    assert [call.args[0].name for call in from_source.call_args_list] == ["6.parquet"]
    assert not {call.args[1] for call in from_archive.call_args_list} & set(
        repo.label_tables(before)
    )
    assert set(repo.label_tables(before)) < set(repo.label_tables(after))


def test_ids_are_unique_and_codes_stable_across_files(repo):
    view = partitioned(repo, {"c": Code("ordinal")}, scheme=KFold("id"))
    keys = {"k": [f"c{n}" for n in range(8)]}
    before = repo.online(keys, view)
    assert sorted(before["k_c"]) == list(range(1, 9))
    repo.write(rows_of(9).assign(k="early", event_timestamp=day(-3)), "events/early")
    repo.materialize(day(9))
    assert repo.online(keys, view) == before
    repo.write(rows_of(2)[:3], "events/again")
    with pytest.raises(DataError, match="'id' has duplicates: 3 ids, such as 120"):
        repo.materialize(day(9))


@pytest.mark.parametrize("restating", [False, True])
def test_hourly_versions_of_one_growing_file_do_not_copy_its_history(repo, restating):
    random, n, hours = np.random.default_rng(0), 40_000, 45
    times = pd.Timestamp(START) + pd.to_timedelta(np.sort(random.random(n)) * 2_000, "h")
    rows = pd.DataFrame(
        {"k": random.integers(0, 20, n), "y": random.random(n), "event_timestamp": times, "id": 0}
    )
    sizes = []
    for hour in range(2_000 - hours, 2_000):
        known = rows[rows.event_timestamp < START + hour * HOUR]
        if restating:
            rows.loc[known.index[-50], "y"] = random.random()
            known = rows.loc[known.index]
        repo.write(known.sample(frac=1, random_state=hour).reset_index(drop=True))
        view = repo.apply(
            scheme=repo.view().encoding.scheme.model_copy(update={"every": HOUR}),
            statistics={"m": Mean(0)},
        )
        repo.materialize(START + hour * HOUR)
        sizes.append(sum(path.stat().st_size for path in repo.path.rglob("tables/*")))
    assert sizes[-1] < 4 * sizes[0]
    assert_close(repo.online({"k": [3]}, view)["k_m"], [known.y[known.k == 3].mean()])
    assert sum(table.rows for table in repo.label_tables(repo.encodings.live("risk"))) == len(known)
    with sqlite3.connect(repo.path / "data/online.db") as online:
        (table,) = online.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchone()
        assert online.execute(f"SELECT count(*) FROM {table}").fetchone() == (9,)  # 4 shelves of 2


def test_a_shuffled_source_and_a_restored_one_give_the_existing_version(repo):
    repo.write(rows := rows_of(0))
    repo.apply()
    first = repo.encodings.build("risk", day(2))
    repo.write(rows[::-1].reset_index(drop=True))
    assert repo.encodings.build("risk", day(2)) == first
    repo.write(rows.assign(y=0))
    assert repo.encodings.build("risk", day(2)).id == "v2"
    repo.write(rows)
    assert repo.encodings.build("risk", day(2)) == first


def test_a_repeated_retrieval_reuses_its_work_until_the_source_changes(repo):
    rows = repo.write(rows_of(0)).assign(event_timestamp=day(2))
    view = repo.apply(statistics={"m": Mean(0)})
    first = repo.offline(rows, view)
    with patch.object(parquet, "_read", wraps=parquet._read) as from_source:
        pd.testing.assert_frame_equal(repo.offline(rows[:5], view), first[:5], check_exact=True)
        assert not from_source.called
    repo.write(rows_of(0).assign(y=7))
    recent = repo.store.provider.workspace.recent
    recent.capacity = 10
    assert set(repo.offline(rows, view).k_m) == {7}
    assert not recent._held


def test_a_repeated_row_counts_as_often_as_it_is_there(repo):
    counts = []
    for keys in ("a", "ab", "abb", "ab"):
        repo.write(
            {
                "k": list(keys),
                "y": [1] * len(keys),
                "id": [0] * len(keys),
                "event_timestamp": [day(0)] * len(keys),
            }
        )
        view = repo.apply(statistics={"n": Count()})
        repo.materialize()
        counts += repo.online({"k": ["b"]}, view)["k_n"]
    assert counts == [0, 1, 2, 1]


def test_a_lost_table_of_labels_is_read_from_the_source_again(repo):
    partitioned(repo, MERGEABLE)
    for number in range(6, 30):
        repo.write(rows_of(number), f"events/{number}")
    first = repo.encodings.build("risk", day(40))
    for lost in (repo.label_tables(first)[3], first.pages[0]):
        next(repo.path.rglob(f"{lost.sha256}.parquet")).unlink()
        assert not repo.encodings.verify("risk", first).ok
        again = repo.encodings.build("risk", day(40))
        assert (again.rows, again.id) == (first.rows, "v3" if lost in first.pages else "v2")
        assert repo.encodings.verify("risk", again).ok
