"""Sources and entity SQL that are read through their Feast offline store."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import ClassVar
from uuid import UUID, uuid4

import feast
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from feast import BigQuerySource
from feast.infra.offline_stores.contrib.postgres_offline_store.postgres_source import (
    PostgreSQLSource,
)
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob
from feast.repo_config import FeastConfigBaseModel

from feast_encodings import Count, LeaveOneOut, Mean, Target
from feast_encodings.errors import DataError, RequestError
from feast_encodings.plugin.offline_store import OfflineSource
from feast_encodings.plugin.warehouses.jobs import Jobs
from repos import Repo, assert_close, day
from sales import NAMED, ROWS, values

AT = "timestamp '2020-01-01 00:00:00'"
LATER = "timestamp '2021-01-01 00:00:00'"


class Shop:
    """A repo on one offline store, whose sources are queries."""

    def __init__(self, path, store, source_class, execute=None):
        self.repo = Repo(path, offline_store=store)
        self.source_class, self.execute = source_class, execute

    def source(self, query):
        return self.source_class(name="sales", query=query, **NAMED)

    def build(self, query, **options):
        options = {"statistics": {"n": Count(), "m": Mean(0)}} | options
        self.view = self.repo.apply(source=self.source(query), **options)
        self.repo.materialize()
        return self.repo.encodings.versions("risk")[-1]

    def served(self, keys, feature="k_m"):
        return self.repo.online({"k": keys}, self.view)[feature]

    def job(self, sql):
        return self.repo.store.get_historical_features(sql, ["risk:k_m"])

    def opened(self, query):
        store = self.repo.store._get_provider().offline_store
        return OfflineSource("sales", "at", self.source(query), store, self.repo.store.config)

    def read(self, query):
        """Every column of a source, which entity SQL must give too."""
        source = self.opened(query)
        (table,) = source.batches(source.schema.names)
        assert [table] == list(source.select(query))
        return table


def union(*rows):
    return " UNION ALL ".join(f"SELECT {row}" for row in rows)


def labelled(keys, datatype):
    """A row for each key, whose label is its position."""
    return union(
        *(
            f"CAST({key} AS {datatype}) AS k, {n} AS y, {AT} AS at"
            for n, key in enumerate("NULL" if k is None else f"'{k}'" for k in keys)
        )
    )


@pytest.fixture(autouse=True)
def small_fetches(monkeypatch):
    monkeypatch.setattr("feast_encodings.plugin.warehouses.warehouse.ROWS_IN_FETCH", 2)


@pytest.fixture
def pg(tmp_path, postgres):
    """On a database whose settings are all unusual."""
    import psycopg

    store = postgres()
    address = "host={host} port={port} user={user} dbname={database}".format(**store)
    with psycopg.connect(address, autocommit=True) as db:
        for setting in (
            "TimeZone = 'America/Los_Angeles'",
            "DateStyle = 'German'",
            "IntervalStyle = 'iso_8601'",
            "extra_float_digits = -3",
        ):
            db.execute(f"ALTER DATABASE {store['database']} SET {setting}")
        yield Shop(tmp_path, store, PostgreSQLSource, db.execute)


@pytest.fixture
def on_trino(tmp_path, trino, monkeypatch):
    from feast.infra.offline_stores.contrib.trino_offline_store.trino_source import TrinoSource

    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "America/Los_Angeles")
    return Shop(tmp_path, trino[0], TrinoSource, trino[1])


@pytest.fixture(params=["latest", "24.3"])
def on_clickhouse(request, tmp_path, clickhouse):
    """The Arrow types that a server sends depend on its release."""
    from feast.infra.offline_stores.contrib.clickhouse_offline_store.clickhouse_source import (
        ClickhouseSource,
    )

    store, execute = clickhouse
    execute(f"SET compatibility = '{request.param.replace('latest', '')}'")
    return Shop(tmp_path, store, ClickhouseSource, execute)


# Postgres


def test_postgres_through_its_offline_store(tmp_path, expected, postgres):
    import psycopg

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


@pytest.mark.parametrize("datatype", ["numeric(20, 0)", "numeric", "numeric(60, 0)"])
@pytest.mark.parametrize("first", [2**60, 10**19], ids=["past_2_53", "past_2_63"])
def test_postgres_numeric_ids_stay_apart(pg, datatype, first):
    ids = [first + n for n in range(5)]
    pg.build(labelled([*ids, None], datatype))
    assert pg.served(ids) == [0, 1, 2, 3, 4]
    sql = f"SELECT k, {LATER} AS event_timestamp FROM ({labelled(ids, datatype)}) t"
    assert pg.job(sql).to_arrow().select(["k", "k_m"]).to_pydict() == {
        "k": ids,
        "k_m": [0, 1, 2, 3, 4],
    }


@pytest.mark.parametrize(
    ("declared", "numbers", "datatype"),
    [
        ("numeric", ["1", "2", "19.99", "0.001", None], pa.decimal128(38, 3)),
        ("numeric", [None, None, "7." + "0" * 50, "-100"], pa.decimal128(38, 0)),
        ("numeric", ["1", "2", "9" * 50], pa.decimal256(50, 0)),
        ("numeric", ["1", "2", "0.5", "Infinity"], pa.float64()),
        ("numeric", [None], pa.decimal128(38, 0)),
        ("numeric(6, 2)", ["1", "2", "19.90", "0", "100"], pa.decimal128(6, 2)),
        ("numeric(2, -3)", ["12000"], pa.decimal128(5, 0)),
        ("numeric(1000, 500)", ["0.5"], pa.float64()),
    ],
)
def test_postgres_numerics_have_one_type_for_every_fetch(pg, declared, numbers, datatype):
    column = pg.read(labelled([*numbers, "NaN"], declared))["k"]
    assert column.type == datatype
    assert column.drop_null().to_pylist()[: len(list(filter(None, numbers)))] == [
        Decimal(number) for number in numbers if number
    ]
    assert pa.types.is_floating(datatype) or column[-1].as_py() is None


@pytest.mark.parametrize(
    ("datatype", "keys", "asked"),
    [
        ("mood", ["sad", "ok"], ["sad", "ok"]),
        ("char(3)", ["a", " ab", "abc"], ["a", " ab", "abc"]),
        ("code", ["007", "7"], ["007", "7"]),
        ("quantity", [2**60, 2**60 + 1], [2**60, 2**60 + 1]),
        ("citext", ["Ab", "c"], ["Ab", "c"]),
        ("inet", ["10.0.0.1", "::1"], ["10.0.0.1", "::1"]),
        ("float8", [0.1 + 0.2, 0.3], [0.1 + 0.2, 0.3]),
        ("bytea", [r"\x00ff", "a"], [b"\0\xff", b"a"]),
    ],
)
def test_postgres_keys(pg, datatype, keys, asked):
    pg.execute(
        "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN code AS char(5); "
        "CREATE DOMAIN quantity AS int8; CREATE EXTENSION citext"
    )
    pg.build(labelled(keys, datatype))
    assert pg.served(asked) == list(range(len(keys)))
    assert pg.served(asked, "k_n") == [1] * len(keys)


@pytest.mark.parametrize("datatype", ["timestamp", "timestamptz", "date"])
def test_postgres_times_at_the_ends(pg, datatype):
    known = ["NULL"] * 2  # all of the first fetch
    known += ["'infinity'", "'9999-12-31'", "'20000-01-01'"]
    known += ["'-infinity'", "'0044-03-15 BC'", "'2020-01-05'"]
    rows = [f"'a' AS k, 1 AS y, {AT} AS at, {each}::{datatype} AS known" for each in known]
    rows += [f"'a', 1, {at}, '2020-01-05'" for at in ("NULL", "'infinity'")]
    version = pg.build(union(*rows), target=Target("y", known_at="known"))
    assert version.rows.skipped == {"not known yet": 2, "far in the future": 4, "no event time": 1}
    readers = {"k": ["a"] * 4, "event_timestamp": [day(0), day(1), day(4), day(5)]}
    assert list(pg.repo.offline(readers, pg.view).k_n) == [0, 2, 2, 3]

    with pytest.raises(DataError, match="'at' has 1 values that are from before 1900"):
        pg.build(f"SELECT 'a' AS k, 1 AS y, '-infinity'::{datatype} AS at")


def test_postgres_entity_sql_keeps_every_column(pg):
    columns = {
        "document": ("""'{"a": [1, "b"]}'::jsonb""", '{"a": [1, "b"]}'),
        "wait": ("interval '1 day 90 minutes'", timedelta(days=1, minutes=90)),
        "opens": ("time '09:30'", time(9, 30)),
        "tags": ("ARRAY[1, NULL]", [1, None]),
        "span": ("int4range(1, 3)", "[1,3)"),
        "100% Odd": ("'50%s'", "50%s"),
        "price": ("19.99", Decimal("19.99")),
        "nothing": ("NULL::int8", None),
        "zoned": (f"{AT}::timestamptz", day(0)),
        "event_timestamp": (LATER, datetime(2021, 1, 1)),
    }
    pg.build(labelled("ab", "text"))
    selected = ", ".join(f'{sql} AS "{name}"' for name, (sql, _) in columns.items())
    sql = f"SELECT k, {selected} FROM unnest(ARRAY['a', 'b', 'b']) k ORDER BY k DESC"
    row = {name: value for name, (_, value) in columns.items()}
    wanted = [{"k": k, **row, "k_m": m} for k, m in [("b", 1), ("b", 1), ("a", 0)]]
    for ending in ("", ";\n", " -- why"):
        assert pg.job(sql + ending).to_arrow().to_pylist() == wanted
    assert list(pg.job(sql).to_df()) == list(wanted[0])
    assert pg.job(sql + " LIMIT 0").to_arrow().column_names == list(wanted[0])


def check_entity_rows(shop):
    """No row is dropped, whatever its time, and a fitted scheme needs none."""
    null = f"CASE WHEN false THEN {AT} END"
    source = union(*(f"'a' AS k, {n} AS id, {n} AS y, {AT} AS at" for n in (1, 3)))
    version = shop.build(f"{source} UNION ALL SELECT 'a', 5, 5, {null}")
    assert version.rows.skipped == {"no event time": 1}

    def entities(*times):
        rows = (f"{n} AS n, 'a' AS k, {at} AS event_timestamp" for n, at in enumerate(times))
        return shop.job(f"SELECT * FROM ({union(*rows)}) t ORDER BY n DESC")

    with pytest.raises(RequestError, match="'event_timestamp' is null in row 2 "):
        entities(null, AT, AT).to_df()
    found = entities(LATER, "CAST('2200-01-01' AS timestamp)").to_df()
    assert (list(found.n), list(found.k_m)) == ([1, 0], [2, 2])
    empty = shop.job(f"SELECT 'a' AS k, {AT} AS event_timestamp WHERE false").to_df()
    assert (list(empty), len(empty)) == (["k", "event_timestamp", "k_m"], 0)

    shop.build(source, scheme=LeaveOneOut("id"))
    assert list(shop.job("SELECT 'a' AS k, 1 AS id").to_df().k_m) == [3]


def test_postgres_entity_sql_keeps_every_row(pg):
    check_entity_rows(pg)
    pg.build(labelled("a", "text"))
    times = "ARRAY['-infinity', '1800-01-01', '9999-12-31', 'infinity']::timestamptz[]"
    sql = f"SELECT 'a' AS k, unnest({times}) AS event_timestamp"
    found = pg.repo.store.get_historical_features(sql, ["risk:k_n"]).to_df()
    assert list(found.k_n) == [0, 0, 1, 1]


def test_an_empty_postgres_source(pg):
    assert pg.build(f"SELECT 'a' AS k, 1.5 AS y, {AT} AS at WHERE false").rows.read == 0
    assert pg.served(["a"], "k_n") == [0]


def test_postgres_is_streamed(pg, monkeypatch):
    import psycopg

    monkeypatch.setattr("feast_encodings.sources.interface.ROWS_IN_BATCH", 2)
    tables = pg.opened("SELECT 1 / (9 - n) AS at FROM generate_series(1, 9) n").batches(["at"])
    assert len(next(tables)) == 2
    with pytest.raises(psycopg.errors.DivisionByZero):
        list(tables)


# Trino


def test_trino_through_its_offline_store(on_trino, expected):
    rows = ", ".join(
        f"({r.id}, '{r.zip}', {r.shop}, {r.vip}, {r.y}, timestamp '{r.at}')"
        for r in ROWS.itertuples()
    )
    on_trino.execute(f"CREATE TABLE default.sales ({', '.join(ROWS)}) AS VALUES {rows}")
    source = on_trino.source_class(table="memory.default.sales", **NAMED)
    assert_close(values(on_trino.repo, source), expected)


@pytest.mark.parametrize(
    ("datatype", "first"),
    [("decimal(9, 0)", 100_000_000), ("bigint", 2**60), ("decimal(20, 0)", 10**19)],
    ids=["decimal", "bigint", "past_2_63"],
)
def test_trino_ids_stay_apart(on_trino, datatype, first):
    ids = [first + n for n in range(4)]
    on_trino.build(labelled([*ids, None], datatype))
    assert on_trino.served(ids) == [0, 1, 2, 3]


def check_types(shop, columns):
    selected = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(columns))
    (row,) = shop.read(f"SELECT {selected}").to_pylist()
    assert dict(zip(columns, row.values(), strict=True)) == columns
    assert not len(shop.read(f"SELECT {selected} WHERE false"))


def test_trino_types(on_trino):
    check_types(
        on_trino,
        {
            "19.99": Decimal("19.99"),
            "-infinity()": float("-inf"),
            "CAST('a' AS char(3))": "a",
            "X'00ff'": b"\0\xff",
            "ARRAY[1, NULL]": [1, None],
            "MAP(ARRAY['a'], ARRAY[1])": '{"a": 1}',
            "interval '1' day": "1 00:00:00.000",
            "NULL": None,
            "date '1800-01-01'": date(1800, 1, 1),
            "CAST(NULL AS timestamp with time zone)": None,
            f"CAST({AT} AS timestamp with time zone)": day(0),
            "timestamp '2020-01-01 01:00:00 Europe/Paris'": day(0),
            "timestamp '2020-01-01 05:30:00.000 +05:30'": day(0),
            "timestamp '9999-12-31 00:00:00'": datetime(9999, 12, 31),
            "timestamp '9999-12-31 00:00:00.000000000'": datetime(2262, 1, 1),
            "timestamp '2020-01-01 00:00:00.999999999111'": pd.Timestamp(1577836800999999999),
        },
    )
    with pytest.raises(DataError, match="column 'at' .* AT TIME ZONE 'UTC'"):
        on_trino.read("SELECT timestamp '2020-10-25 00:30 UTC' AT TIME ZONE 'Europe/Paris' AS at")


def test_trino_entity_sql_keeps_every_row(on_trino):
    check_entity_rows(on_trino)


# ClickHouse


def test_clickhouse_through_its_offline_store(on_clickhouse, expected):
    rows = ", ".join(
        f"({r.id}, '{r.zip}', {r.shop}, {r.vip}, {r.y}, {int(r.at.timestamp())})"
        for r in ROWS.itertuples()
    )
    name = f"t{uuid4().hex}"
    on_clickhouse.execute(
        f"CREATE TABLE {name} (id UInt64, zip LowCardinality(String), shop UInt8, vip Bool, "
        "y Decimal(9, 2), at DateTime('Asia/Tokyo')) ENGINE = Memory"
    )
    on_clickhouse.execute(f"INSERT INTO {name} VALUES {rows}")
    source = on_clickhouse.source_class(name="sales", table=name, **NAMED)
    assert_close(values(on_clickhouse.repo, source), expected)


@pytest.mark.parametrize(
    ("datatype", "first"), [("UInt8", 252), ("UInt64", 2**64 - 4), ("Decimal(19, 0)", 2**60)]
)
def test_clickhouse_ids_stay_apart(on_clickhouse, datatype, first):
    ids = [first + n for n in range(4)]
    on_clickhouse.build(labelled([*ids, None], f"Nullable({datatype})"))
    assert on_clickhouse.served(ids) == [0, 1, 2, 3]


def test_clickhouse_types(on_clickhouse):
    check_types(
        on_clickhouse,
        {
            "toDecimal64('19.99', 2)": Decimal("19.99"),
            f"toUInt128('{2**128 - 1}')": 2**128 - 1,
            "CAST('b' AS Enum8('a' = 1, 'b' = 2))": "b",
            "toFixedString('a', 3)": "a",
            f"toUUID('{UUID(int=1)}')": str(UUID(int=1)),
            "toIPv4('10.0.0.1')": "10.0.0.1",
            "[1, NULL]": [1, None],
            "NULL": None,
            "toDate('2020-01-02')": date(2020, 1, 2),
            "toNullable(toDateTime('2020-01-01 09:00:00', 'Asia/Tokyo'))": day(0),
            "toDateTime64('2020-01-01 00:00:00.000000001', 9, 'UTC')": pd.Timestamp(
                1577836800000000001, tz="UTC"
            ),
        },
    )
    with pytest.raises(DataError, match="column 'hash' cannot be read"):
        on_clickhouse.read("SELECT unhex('ff') AS hash")


def test_clickhouse_entity_sql_keeps_every_row(on_clickhouse):
    check_entity_rows(on_clickhouse)


# Other stores. BigQuery has no server to test on, so a store of our own stands in for it, under
# Feast's own BigQuerySource and type map.


class StandInOfflineStoreConfig(FeastConfigBaseModel):
    type: str


class Job(RetrievalJob):
    on_demand_feature_views = ()

    def __init__(self, read):
        self._to_arrow_internal = lambda timeout: read()


class StandInOfflineStore(OfflineStore):
    """Has one table. `given` is what Feast makes of its rows, and `reads` how many it gave."""

    table: ClassVar[pa.Table]
    given: ClassVar
    reads: ClassVar[list]

    @classmethod
    def pull_all_from_table_or_query(
        cls, feature_name_columns, timestamp_field, start_date, end_date, **_
    ):
        def read():
            rows, at = cls.table, pc.field(timestamp_field)
            if start_date:
                rows = rows.filter((at >= start_date) & (at <= end_date))
            cls.reads.append(len(rows))
            return cls.given(rows.select([*feature_name_columns, timestamp_field]))

        return Job(read)


def as_it_is(rows):
    return rows


def through_pandas(rows):
    return pa.Table.from_pandas(pd.DataFrame(rows.to_pydict()))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Gives a function that fills the table from columns of (BigQuery's type, values)."""

    def make(given, **columns):
        columns.setdefault("at", ("TIMESTAMP", [day(0)] * len(columns["k"][1])))
        store, types = StandInOfflineStore, [(name, c[0]) for name, c in columns.items()]
        store.table = pa.table({name: column[1] for name, column in columns.items()})
        store.given, store.reads = given, []
        monkeypatch.setattr(BigQuerySource, "get_table_column_names_and_types", lambda *_: types)
        return Shop(tmp_path, {"type": f"{__name__}.StandInOfflineStore"}, BigQuerySource)

    return make


@pytest.mark.parametrize("given", [as_it_is, through_pandas])
def test_bigquery_numeric_keeps_its_fraction(stand_in, given):
    prices = pa.array([Decimal("19.99"), Decimal("19.01")], pa.decimal128(38, 9))
    shop = stand_in(given, k=("NUMERIC", prices), y=("NUMERIC", prices))
    assert BigQuerySource.source_datatype_to_feast_value_type()("NUMERIC").name == "INT64"
    shop.build("SELECT * FROM sales")
    assert_close(shop.served([19.99, 19.01]), [19.99, 19.01])


@pytest.mark.parametrize(("given", "by_apply"), [(as_it_is, 0), (through_pandas, 2)])
def test_a_build_reads_the_table_once(stand_in, given, by_apply):
    shop = stand_in(given, k=("STRING", ["007", "7"]), y=("INT64", [0, 1]))
    shop.view = shop.repo.apply(source=shop.source("SELECT 1"), statistics={"m": Mean(0)})
    assert sum(StandInOfflineStore.reads) == by_apply
    shop.repo.materialize()
    assert sum(StandInOfflineStore.reads) == by_apply + 2
    assert shop.served(["007", "7"]) == [0, 1]


def test_integers_that_went_through_floats_are_mended_or_refused(stand_in):
    labels = ("INT64", [0, 1, 2])
    shop = stand_in(through_pandas, k=("INT64", [7, 8, None]), y=labels)
    assert shop.build("SELECT 1").kinds["k"] == "integer"
    assert shop.served([7, 8]) == [0, 1]

    big = ("INT64", [2**60, 2**60 + 1, None])
    (shop := stand_in(as_it_is, k=big, y=labels)).build("SELECT 1")
    assert shop.served(big[1][:2]) == [0, 1]
    with pytest.raises(DataError, match="column 'k' is INT64, but .* floats"):
        stand_in(through_pandas, k=big, y=labels).build("SELECT 1")


def test_entity_sql_on_another_store_keeps_a_row_with_no_time(stand_in):
    times = ("TIMESTAMP", [day(0), None])
    shop = stand_in(as_it_is, k=("STRING", ["a"] * 2), y=("INT64", [0, 1]), event_timestamp=times)
    shop.build("SELECT 1")
    with pytest.raises(RequestError, match="'event_timestamp' is null in row 1 "):
        shop.job("SELECT 1").to_df()


def test_entity_sql_takes_the_place_of_a_jobs_own(pg, monkeypatch):
    """Feast's Postgres jobs hold their SQL as those of the cloud warehouses do."""
    monkeypatch.setattr(OfflineSource, "_warehouse", property(lambda s: Jobs(s.store, s.config)))
    pg.execute(f"ALTER DATABASE {pg.repo.store.config.offline_store.database} RESET ALL")
    pg.build(f"SELECT *, y AS id FROM ({labelled('ab', 'text')}) t", scheme=LeaveOneOut("id"))
    assert list(pg.job("SELECT 'b' AS k, 7 AS id").to_df().k_m) == [1]


@pytest.mark.parametrize(
    "module", ["bigquery", "snowflake", "redshift", "contrib/athena_offline_store/athena"]
)
def test_the_cloud_warehouses_jobs_hold_their_sql_where_we_expect(module):
    """From their source, since importing them needs their drivers."""
    text = (Path(feast.__file__).parent / f"infra/offline_stores/{module}.py").read_text()
    assert "self._query_generator = " in text
    assert "with self._query_generator() as query:" in text
