"""More online stores on loopback: Redis's other forms, MariaDB for MySQL, and moto for DynamoDB."""

import getpass
import os
import shutil
import uuid
from contextlib import ExitStack

import pytest

from repos import run, until
from servers import free_port, listening, on_redis, redis_server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Gives Feast's settings for a Redis cluster of three."""
    with ExitStack() as stack:
        ports = []
        for _ in range(3):
            ports.append(port := free_port())
            options = "--save", "", "--cluster-enabled", "yes", "--cluster-port", free_port()
            stack.enter_context(redis_server(port, tmp_path_factory.mktemp("node"), options))
        run("redis-cli", "--cluster", "create", *(f"127.0.0.1:{p}" for p in ports), "--cluster-yes")
        for port in ports:
            until(lambda p=port: "state:ok" in run("redis-cli", "-p", p, "cluster", "info").stdout)
        yield on_redis(port)["online_store"] | {"redis_type": "redis_cluster"}


@pytest.fixture(scope="session")
def sentinel(tmp_path_factory, redis):
    """Gives Feast's settings for a Sentinel in front of the one Redis server."""
    settings = tmp_path_factory.mktemp("sentinel") / "sentinel.conf"
    settings.write_text(f"sentinel monitor mymaster 127.0.0.1 {redis} 1")
    with redis_server(port := free_port(), settings.parent, (settings, "--sentinel")):
        yield on_redis(port)["online_store"] | {"redis_type": "redis_sentinel"}


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    """Gives a function that makes a database, and gives Feast's settings for it."""
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not server:
        pytest.skip("MariaDB is not installed")
    import pymysql

    folder, port = tmp_path_factory.mktemp("mysql"), free_port()
    options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
    options += ["--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M"]
    run("mariadb-install-db", *options, "--skip-test-db")
    options += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    address = {"host": "127.0.0.1", "port": port, "user": "feast", "password": "test-password"}

    def database():
        name = f"d{uuid.uuid4().hex}"
        with pymysql.connect(**address) as admin:
            admin.cursor().execute(f"CREATE DATABASE {name}")
        return {"type": "mysql", "database": name, **address}

    with listening([server, *options, "--skip-grant-tables"], port):
        yield database


@pytest.fixture
def dynamodb(s3):
    """Feast's settings. The moto server for S3 answers for DynamoDB too."""
    return {
        "type": "dynamodb",
        "region": "us-east-1",
        "endpoint_url": s3[1],
        "table_name_template": f"{uuid.uuid4().hex}.{{project}}.{{table_name}}",
    }
