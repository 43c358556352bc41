"""Every kind of source gives what one clean Parquet file gives."""

import gzip
import os
import time
from datetime import date, datetime, timedelta, timezone
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from feast import FileSource, PushSource
from pyarrow import fs

from feast_encodings import (
    Count,
    CsvSource,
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
from repos import DAY, HOUR, START, Repo, assert_close, day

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


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("clean"))
    ROWS.to_parquet(repo.path / "rows.parquet")
    return values(repo, FileSource(path="rows.parquet", **NAMED))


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


def text(name="rows.csv", edit=lambda text: text, options=None, **how):
    def write(path):
        content = edit(ROWS.to_csv(index=False, **how)).encode()
        (path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        if options:
            return CsvSource(path=name, options=options, **NAMED)
        return FileSource(path=name, **NAMED)

    return write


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
    "tsv.gz": text("rows [1].tsv.gz", sep="\t"),
    "decimal commas": text(sep=";", decimal=",", options={"decimal_separator": ","}),
    "bom and crlf": text(edit=lambda t: "\ufeff" + t, lineterminator="\r\n"),
    "empty rows": text(edit=lambda t: t.replace("\n", "\n\n", 3) + ",,,,,\n,,,,,\n"),
    "title": text(edit=lambda t: "Sales in 2020\n\n" + t),
    "padded title": text(edit=lambda t: "Sales in 2020,,,,,\n,,,,,\n" + t, options={"skip": 2}),
    "dots": text(date_format="%d.%m.%Y %H:%M:%S"),
    "year first": text(date_format="%Y/%m/%d %H:%M:%S"),
    "day first": text(date_format="%d/%m/%Y %H:%M:%S"),
    "month first": text(date_format="%m-%d-%Y %I:%M:%S %p"),
    "named months": text(
        date_format="%b %d %Y %H:%M", options={"timestampformat": "%b %d %Y %H:%M"}
    ),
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


def test_postgres_through_its_offline_store(tmp_path, expected, postgres):
    import psycopg
    from feast.infra.offline_stores.contrib.postgres_offline_store.postgres_source import (
        PostgreSQLSource,
    )

    store = postgres()
    repo = Repo(tmp_path, offline_store=store)
    with psycopg.connect(
        "host={host} port={port} user={user} dbname={database}".format(**store), autocommit=True
    ) as db:
        db.execute(
            'CREATE TABLE sales (id int8, "Zip" text, shop int, vip bool, y numeric, at timestamp)'
        )
        db.cursor().executemany(
            "INSERT INTO sales VALUES (%s, %s, %s, %s, %s, %s)",
            ROWS.astype(object).to_numpy().tolist(),
        )
        db.execute(
            f"ALTER TABLE sales ADD card uuid DEFAULT '{UUID(int=1)}', "
            "ADD born date DEFAULT '1960-01-02'"
        )
        source = PostgreSQLSource(
            name="sales", table="sales", field_mapping={"Zip": "zip"}, **NAMED
        )
        assert_close(values(repo, source), expected)

        view = repo.apply(source=source, keys=[("card", "born")], statistics={"n": Count()})
        for left in (40, 30):  # it has no fingerprint, so a change must still be seen
            db.execute(f"DELETE FROM sales WHERE id >= {2**53 + left}")
            repo.materialize()
            assert repo.online({"card": [UUID(int=1)], "born": [date(1960, 1, 2)]}, view)[
                "card_born_n"
            ] == [left]
        sql = "SELECT card, born, at + interval '1 year' AS event_timestamp FROM sales LIMIT 2"
        job = repo.store.get_historical_features(sql, ["risk:card_born_n"])
        assert list(job.to_df().card_born_n) == [30, 30]
    assert b"test-password" not in (repo.path / "data/registry.db").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k,y,at\na,1,01/02/2020\na,0,03/04/2020\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,1.2.2020 10:00:00\na,0,3.4.2020 10:00:00\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,13/02/2020\na,0,02/13/2020\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,13 Jan 2020\n", "unknown.*timestampformat"),
        ("Sales,,\n,,\nk,y,at\na,1,2020-01-01\n", "reads ..Sales.*title.*skip"),
        ("K,Y,AT\na,1,2020-01-01\n", "reads ..K.*capitals"),
        ("k;y;at\na;1,5;2020-01-01\na;7;2020-01-02\n", "'1,5'.*decimal_separator"),
        ("k,y,at\na,1,20-01-13\na,0,20-01-14\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,2020-01-01\na,NA,2020-01-02\n", "'y'.*not all numbers.*nullstr"),
        (
            'k,y,at\na,"1,234",2020-01-01\na,"1,5",2020-01-02\n',
            "not all numbers.*decimal_separator",
        ),
        ("k;y;at\na;1,234;2020-01-01\na;7;2020-01-02\n", "not all numbers.*decimal_separator"),
        ("k,y,at\n\xe9,1,2020-01-01\n", "cannot be read as CSV.*encoding"),
    ],
)
def test_csv_that_needs_an_option_says_which(repo, content, message):
    (repo.path / "rows.csv").write_bytes(content.encode("latin-1"))
    with pytest.raises(DataError, match=f"(?s)'risk'.*{message}"):
        repo.apply(source=FileSource(path="rows.csv", **NAMED))


def test_csv_keys_are_never_retyped(repo):
    columns = {
        "a": ["007", "7"],
        "b": ["1.10", "1.1"],
        "c": ["NO", "no"],
        "d": [str(2**70), str(2**70 + 1)],
        "e": ["7.0", ""],
    }
    pd.DataFrame({**columns, "y": 1, "at": "01/02/2020"}).to_csv(
        repo.path / "rows.csv", index=False
    )
    source = CsvSource(path="rows.csv", options={"dateformat": "%d/%m/%Y"}, **NAMED)
    view = repo.apply(source=source, keys=list(columns), statistics={"n": Count()})
    rows = pd.DataFrame(columns | {"e": [7, None]})
    for when, count in ((day(31), 0), (day(32), 1)):
        assert set(
            repo.offline(rows.assign(event_timestamp=when), view).filter(like="_n").stack()
        ) == {count}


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


EARLY = datetime(1965, 3, 2)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Auckland"])
@pytest.mark.parametrize(
    "times",
    [
        *(
            pa.array([EARLY - timedelta(seconds=1), EARLY], pa.timestamp(unit))
            for unit in ("s", "ms", "us", "ns")
        ),
        pa.array([EARLY - HOUR, EARLY], pa.timestamp("us", "Asia/Kolkata")),
        pa.array([EARLY.date() - DAY, EARLY.date()]),
        pa.array(["1965-03-01T23:59:59.999999999", "1965-03-02"]),
        pa.array(["1965-03-02 04:59:59+05:00", "1965-03-02T00:00:00Z"]),
    ],
)
def test_times_of_any_type_in_any_machine_zone(repo, monkeypatch, zone, times):
    repo.write({"k": ["a"] * 2, "y": [1, 1], "event_timestamp": times})
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "TZ", zone)
        time.tzset()
        view = repo.apply(statistics={"n": Count()})
        repo.materialize(EARLY + HOUR)
        assert repo.online({"k": ["a"]}, view)["k_n"] == [1]
        assert list(repo.offline({"k": "a", "event_timestamp": times.to_pandas()}, view).k_n) == [
            0,
            1,
        ]
        mixed = [EARLY.replace(tzinfo=timezone(HOUR)), EARLY, pd.Timestamp(EARLY + DAY, tz="UTC")]
        assert list(
            repo.offline({"k": "a", "event_timestamp": pd.Series(mixed, dtype=object)}, view).k_n
        ) == [0, 1, 2]
    time.tzset()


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
