"""A folder is read as its table, whatever else its writers left in it."""

import shutil
from datetime import datetime
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from feast import FileSource
from feast.data_format import DeltaFormat

from feast_encodings import Count, DataError, DefinitionError, Expanding, Target
from feast_encodings.sources import parquet
from repos import day, either_memory

COUNT = {"n": Count()}


def folder(path="events", **options):
    return FileSource(path=path, timestamp_field="event_timestamp", **options)


def rows(count, key="a"):
    return pa.table({"k": [key] * count, "y": [1] * count, "event_timestamp": [day(0)] * count})


def counts(repo, view, *keys):
    """As served, which training must equal."""
    repo.materialize(day(9))
    served = repo.online({"k": list(keys)}, view)["k_n"]
    assert list(repo.offline({"k": keys, "event_timestamp": day(8)}, view).k_n) == served
    return served


@pytest.mark.parametrize("path", ["events", "events/*"])
def test_leftovers_are_not_data(repo, path):
    repo.write(rows(2), "events/p")
    leftovers = ["p.parquet.tmp", "p.parquet.bak", "p.parquet.inprogress", "p.parquet~", "q.TMP"]
    leftovers += ["p.parquet._COPYING_", "part-0.inprogress.4f2a", "_temporary/0/p.parquet"]
    leftovers += ["day.bak/p.parquet"]
    data = ["000000_0", "part-0.c000", "q.parquet.gzip", "sensor.temp.parquet", "at=x.old/p.parq"]
    for name in leftovers + data:
        (copy := repo.path / "events" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(repo.path / "events/p.parquet", copy)
    assert counts(repo, repo.apply(source=folder(path), statistics=COUNT), "a") == [12]


def test_leftovers_beside_csv_files(repo):
    (repo.path / "events").mkdir()
    for name in ("p.csv", "p.csv.bak"):
        rows(2).to_pandas().to_csv(repo.path / "events" / name, index=False)
    assert counts(repo, repo.apply(source=folder(), statistics=COUNT), "a") == [2]


@pytest.mark.parametrize(
    "name", ["p.parquet.1", "p.parquet.a8F31c", "p.tmp.parquet", "p copy.parquet"]
)
def test_a_file_that_may_be_a_copy_is_named(repo, name):
    repo.write(rows(2), "events/p")
    shutil.copy(repo.path / "events/p.parquet", repo.path / "events" / name)
    with pytest.raises(DefinitionError, match=f"'{name}'.*copy.*glob"):
        repo.apply(source=folder())


@pytest.mark.parametrize("file_format", [None, DeltaFormat()])
def test_a_delta_table_has_only_its_current_rows(repo, monkeypatch, tmp_path, file_format):
    deltalake = pytest.importorskip("deltalake")
    monkeypatch.chdir(tmp_path)
    path = repo.path / "events"
    for mode in ("error", "overwrite"):
        deltalake.write_deltalake(path, rows(1_000), mode=mode, partition_by="k")
    view = repo.apply(source=folder(file_format=file_format), statistics=COUNT)
    assert counts(repo, view, "a", "b") == [1_000, 0]
    assert repo.encodings.status("risk").source_changed is False

    deltalake.write_deltalake(path, rows(500, "b"), mode="append")
    deltalake.DeltaTable(path).delete("k = 'a'")
    assert counts(repo, view, "a", "b") == [0, 500]
    repo.encodings.training_set(["risk"], path, tmp_path / "out.parquet")
    assert list(pd.read_parquet(tmp_path / "out.parquet").k) == ["b"] * 500
    for part in ("events/k=a", "events/*/*.parquet", "."):
        with pytest.raises(DefinitionError, match="Delta table.*own folder"):
            repo.apply(source=folder(part))


def test_a_delta_table_on_s3(repo, s3):
    deltalake = pytest.importorskip("deltalake")
    uri, endpoint = f"s3://{s3[0]()}/events", s3[1]
    options = {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
    for mode in ("error", "overwrite"):
        deltalake.write_deltalake(uri, rows(3), mode=mode, storage_options=options)
    view = repo.apply(source=folder(uri, s3_endpoint_override=endpoint), statistics=COUNT)
    assert counts(repo, view, "a") == [3]


@pytest.mark.parametrize("path", ["events", "events/data", "events/data/*.parquet"])
@pytest.mark.parametrize(
    ("name", "log"),
    [("Iceberg", "metadata/00001-a.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_table_formats_are_refused_by_name(repo, name, log, path):
    repo.write(rows(2), "events/data/p")
    (file := repo.path / "events" / log).parent.mkdir()
    file.write_text("{}")
    with pytest.raises(DefinitionError, match=f"{name} table.*offline store"):
        repo.apply(source=folder(path))


@either_memory
def test_files_may_differ_in_the_case_of_a_column(repo, memory):
    repo.write(rows(1).rename_columns(["K", "Y", "event_timestamp"]), "events/1")
    repo.write(rows(2), "events/2")
    repo.write(rows(4).drop_columns("k"), "events/K=a/3")
    with memory():
        assert counts(repo, repo.apply(source=folder(), statistics=COUNT), "a", None) == [7, 0]


def test_one_file_may_have_both_cases(repo):
    repo.write(rows(2).append_column("K", [["b", "b"]]), "events/1")
    repo.write(rows(1), "events/2")
    assert counts(repo, repo.apply(source=folder(), statistics=COUNT), "a", "b") == [3, 0]


@pytest.mark.parametrize("others", [0, 1])
def test_a_file_replaced_after_its_footer_was_read_does_not_go_live(repo, others):
    for number in range(others + 1):
        repo.write(rows(100), f"events/{number}")
    view, read = repo.apply(source=folder(), statistics=COUNT), parquet._read

    def replace_then_read(file, *arguments):
        if file.path.endswith("0.parquet"):  # the other file is read meanwhile, in another thread
            pq.write_table(rows(1_100), repo.path / "new", row_group_size=100)
            (repo.path / "new").replace(file.path)
        return read(file, *arguments)

    with (
        patch.object(parquet, "_read", replace_then_read),
        pytest.raises(DataError, match="0.parquet changed while it was being read"),
    ):
        repo.materialize(day(9))
    assert repo.encodings.live("risk") is None
    assert counts(repo, view, "a") == [1_100 + 100 * others]


NEVER = datetime(9999, 12, 31)


@either_memory
@pytest.mark.parametrize("int96", [True, False])
def test_the_year_9999_is_not_known_yet_beside_any_other_unit(repo, int96, memory):
    (repo.path / "events").mkdir()
    for name, unit, known in (("a", "us", NEVER), ("b", "ns", datetime(2020, 1, 2))):
        table = rows(1, name).append_column("known", pa.array([known], pa.timestamp(unit)))
        pq.write_table(table, repo.path / f"events/{name}", use_deprecated_int96_timestamps=int96)
    with memory():
        view = repo.apply(source=folder(), statistics=COUNT, target=Target("y", known_at="known"))
        assert counts(repo, view, "a", "b") == [0, 1]
    assert repo.encodings.live("risk").rows.skipped == {"far in the future": 1}


def test_int96_keeps_its_nanoseconds(repo):
    start = pd.Timestamp("2020-01-02")
    known = pa.array([start + pd.Timedelta(500), None], pa.timestamp("ns"))
    table = rows(2).append_column("known", known)
    pq.write_table(table, repo.path / "events.parquet", use_deprecated_int96_timestamps=True)
    view = repo.apply(
        statistics=COUNT, target=Target("y", known_at="known"), scheme=Expanding(None)
    )
    times = [start + pd.Timedelta(n) for n in (500, 501)]
    assert list(repo.offline({"k": "a", "event_timestamp": times}, view).k_n) == [0, 1]


def test_decimals_are_not_rounded_to_fit_another_files_floats(repo):
    repo.write(rows(1, 7.0), "events/1")
    repo.write(rows(1).set_column(0, "k", pa.array([10**19 + 1], pa.decimal128(20))), "events/2")
    with pytest.raises(DefinitionError, match="double in some files and decimal"):
        repo.apply(source=folder())
