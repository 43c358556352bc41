"""Sources that are read through their Feast offline store."""

from datetime import date
from uuid import UUID

from feast_encodings import (
    Count,
)
from repos import Repo, assert_close
from sales import NAMED, ROWS, values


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
