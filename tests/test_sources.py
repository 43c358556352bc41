"""Every kind of source gives what one clean Parquet file gives."""

from datetime import datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from feast import FileSource, PushSource
from pyarrow import fs

from feast_encodings import (
    DataError,
    DefinitionError,
    DuckDBSource,
    EncodingError,
    Expanding,
    KFold,
    Mean,
    RequestError,
    Target,
)
from repos import START, assert_close, day
from sales import NAMED, ROWS, text, values


def folder(path):
    (path / "rows/more").mkdir(parents=True)
    ROWS[:10].astype({"shop": "int8", "at": "M8[ms]", "zip": "category"}).to_parquet(
        path / "rows/a.parquet"
    )
    ROWS[10:].assign(at=lambda f: f["at"].dt.tz_localize("UTC")).to_parquet(path / "rows/more/b")
    ROWS[:0].to_parquet(path / "rows/empty.parquet")
    (path / "rows/_SUCCESS").touch()
    (path / "rows/.a.parquet.crc").write_text("x")
    return FileSource(path="rows", **NAMED)


def globbed(path):
    for name, part in (("day-1", ROWS[:9]), ("day-2", ROWS[9:]), ("other", ROWS)):
        part.to_parquet(path / f"{name}.parquet")
    return FileSource(path="day-*.parquet", **NAMED)


def hive(path):
    ROWS.to_parquet(path / "rows", partition_cols=["zip", "shop"])
    return FileSource(path="rows/", **NAMED)


def renamed(path):
    ROWS.rename(columns={"zip": "Post Code", "at": "t"}).to_parquet(path / "rows.parquet")
    return FileSource(
        path="rows.parquet", timestamp_field="t", field_mapping={"Post Code": "zip", "t": "at"}
    )


def pushed(path):
    return PushSource(name="pushed", batch_source=hive(path))


def database(path, **what):
    with duckdb.connect(path / "shop.duckdb") as connection:
        connection.from_df(ROWS).create('"All Rows"')
        connection.execute('CREATE TABLE sales AS SELECT * EXCLUDE (y) FROM "All Rows"')
        connection.execute('CREATE TABLE labels AS SELECT id, y FROM "All Rows"')
    (path / "shop.duckdb").chmod(0o444)
    return DuckDBSource(database="shop.duckdb", **what, **NAMED)


def query_of_files(path):
    globbed(path)
    return DuckDBSource(query="FROM 'day-*.parquet'", **NAMED)


SOURCES = {
    "folder": folder,
    "glob": globbed,
    "hive": hive,
    "field_mapping": renamed,
    "push": pushed,
    "duckdb table": lambda path: database(path, table="All Rows"),
    "duckdb join": lambda path: database(path, query="FROM sales LEFT JOIN labels USING (id);"),
    "duckdb on files": query_of_files,
    "csv": text(),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_local_sources(repo, expected, kind):
    assert_close(values(repo, SOURCES[kind](repo.path)), expected)


@pytest.mark.parametrize("kind", ["hive", "glob", "csv"])
def test_sources_on_s3(repo, expected, s3, kind):
    bucket, endpoint = s3[0](), s3[1]
    (local := repo.path / "local").mkdir()
    path = SOURCES[kind](local).path
    remote = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1")
    fs.copy_files(str(local), bucket, destination_filesystem=remote)
    source = FileSource(path=f"s3://{bucket}/{path}", s3_endpoint_override=endpoint, **NAMED)
    assert_close(values(repo, source), expected)
    assert repo.encodings.status("timed").source_changed is False


def test_sources_that_cannot_be_read(repo):
    database(repo.path, table="sales")
    repo.write({"k": ["a"], "y": [1]}, "mixed/a")
    repo.write({"k": [1], "y": [1]}, "mixed/b")
    (repo.path / "cut.parquet").write_bytes(b"PAR1")
    for source, message in [
        (DuckDBSource(database="shop.duckdb", query="DROP TABLE sales", **NAMED), "single SELECT"),
        (
            DuckDBSource(database="shop.duckdb", table="sales; DROP TABLE sales", **NAMED),
            "does not exist",
        ),
        (DuckDBSource(database="none.duckdb", table="sales", **NAMED), "none.duckdb"),
        (
            FileSource(path="mixed", timestamp_field="event_timestamp"),
            "'k' is string in some files and int64",
        ),
        (FileSource(path="cut.parquet", **NAMED), "cut.parquet cannot be read as Parquet"),
    ]:
        with pytest.raises(EncodingError, match=f"(?s)'risk'.*{message}"):
            repo.apply(source=source)
    assert not (repo.path / "none.duckdb").exists()


@pytest.mark.parametrize("kind", ["parquet", "csv", "duckdb"])
def test_names_and_values_never_become_sql(repo, kind):
    odd, value = ['a "b" c', "SELECT", "x'); DROP TABLE t; --", "Order.By {0}"], "'); SELECT 1 --"
    frame = pd.DataFrame(
        {odd[0]: [value, "b"], odd[1]: [1, 2], odd[2]: [value, "no"], odd[3]: START}
    )
    frame.to_parquet(repo.path / "rows.parquet")
    frame.to_csv(repo.path / "rows.csv", index=False)
    source = FileSource(path=f"rows.{kind}", timestamp_field=odd[3])
    if kind == "duckdb":
        source = DuckDBSource(query="FROM 'rows.parquet'", timestamp_field=odd[3])
    view = repo.apply(
        source=source,
        keys=[odd[0]],
        target=Target(odd[2], positive=value),
        scheme=KFold(odd[1]),
        statistics={"from": Mean(0)},
    )
    repo.materialize()
    assert repo.online({odd[0]: [value, "b"]}, view)['a "b" c_from'] == [1, 0]
    assert len(repo.offline(frame, view)) == 2


def test_a_build_reports_what_it_skipped(repo):
    never = datetime(9999, 12, 31)
    rows = {
        "k": ["a"] * 7,
        "y": [1, float("nan"), 1, 1, 1, 1, 1],
        "w": [1, 1, None, 1, 1, 1, 1],
        "event_timestamp": pa.array([day(0)] * 3 + [None] + [day(0)] * 3),
        "known": pa.array([day(1).replace(tzinfo=None)] * 4 + [None, never, datetime(2021, 1, 1)]),
    }
    pq.write_table(pa.table(rows), repo.path / "events.parquet")
    repo.apply(target=Target("y", known_at="known", weight="w"), scheme=Expanding(None))
    counts = repo.encodings.build("risk", day(5)).rows
    reasons = [
        "no label",
        "no weight",
        "no event time",
        "not known yet",
        "far in the future",
        "after the cutoff",
    ]
    assert (counts.read, counts.used, counts.skipped) == (7, 1, dict.fromkeys(reasons, 1))


def test_limits(repo):
    from feast_encodings import Key

    repo.write({"k": ["a" * 65_537], "y": [1]})
    view = repo.apply()
    with pytest.raises(DataError, match="over 65,536 bytes long"):
        repo.materialize()
    with pytest.raises(RequestError, match="may have 100,000 rows"):
        repo.online({"k": ["a"] * 100_001}, view)
    with pytest.raises(DefinitionError, match="may have 2,000 features"):
        repo.view(keys=[f"k{n}" for n in range(1_001)], statistics={"a": Mean(), "b": Mean()})
    with pytest.raises(DefinitionError, match="at most 200"):
        Target("y", classes=range(201))
    with pytest.raises(DefinitionError, match="may have 10 levels"):
        repo.view(keys=[Key(f"k{n}", parent=f"k{n + 1}") for n in range(10)])
