"""More online stores on loopback: MariaDB for MySQL, and moto for DynamoDB."""

import getpass
import os
import shutil
import uuid

import pytest

from repos import run
from servers import free_port, listening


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
