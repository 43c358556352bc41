"""Real servers on loopback. A test that needs one which is not installed is skipped."""

import glob
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from repos import BIN, Repo, run

TRINO = Path(__file__).parent.parent / ".cache/trino"
S3_KEYS = {
    "AWS_ACCESS_KEY_ID": "test-key",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def listening(command, port, stop=None, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as server:
        try:
            for _ in range(2400):
                assert server.poll() is None, f"{command} stopped"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield server
        finally:
            server.send_signal(stop) if stop else server.terminate()


@contextmanager
def feast_serve(repo, *args):
    """By default it would restart its worker, and drop connections, every 1,000 requests."""
    port = free_port()
    with listening(
        [BIN / "feast", "serve", "--host", "127.0.0.1", "--port", port, "--max-requests", 0, *args],
        port,
        cwd=repo,
    ):
        yield f"http://127.0.0.1:{port}"


def redis_server(port, folder, options=("--save", "")):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    address = "--bind", "127.0.0.1", "--port", port
    return listening(["redis-server", *options, *address, "--dir", folder], port)


def on_redis(port):
    return {"online_store": {"type": "redis", "connection_string": f"127.0.0.1:{port}"}}


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with redis_server(port := free_port(), tmp_path_factory.mktemp("redis")):
        yield port


@pytest.fixture(scope="session")
def postgres():
    """Gives a function that makes a database, and gives Feast's settings for it."""
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    if not found[0]:
        pytest.skip("PostgreSQL is not installed")
    import psycopg

    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run(
            found[0],
            "-D",
            folder,
            "-U",
            "feast",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
            user=user,
            cwd=folder,
        )
        command = [
            found[0].replace("initdb", "postgres"),
            "-D",
            folder,
            "-k",
            folder,
            "-F",
            "-h",
            "127.0.0.1",
            "-p",
            port,
        ]
        with listening(command, port, stop=2, user=user, cwd=folder):
            run(
                found[0].replace("initdb", "pg_isready"), "-h", "127.0.0.1", "-p", port, check=False
            )
            time.sleep(0.5)

            def database():
                name = f"d{uuid.uuid4().hex}"
                with psycopg.connect(
                    f"host=127.0.0.1 port={port} user=feast dbname=postgres", autocommit=True
                ) as admin:
                    admin.execute(f"CREATE DATABASE {name}")
                return {
                    "type": "postgres",
                    "host": "127.0.0.1",
                    "port": port,
                    "database": name,
                    "user": "feast",
                    "password": "test-password",
                    "sslmode": "disable",
                }

            yield database


@pytest.fixture(scope="session")
def trino(tmp_path_factory):
    """Gives Feast's settings for a Trino that keeps tables in memory, and a way to run SQL."""
    if not (home := TRINO / "opt/trino-server").exists():
        pytest.skip("Trino is not installed")
    client = pytest.importorskip("trino", reason="Trino's client is not installed")
    folder, port = tmp_path_factory.mktemp("trino"), free_port()
    (folder / "plugin").mkdir()
    (folder / "plugin/memory").symlink_to(home / "plugin/memory")
    (folder / "etc/catalog").mkdir(parents=True)
    (folder / "etc/catalog/memory.properties").write_text("connector.name=memory")
    (folder / "etc/config.properties").write_text(
        "node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\n"
        f"http-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{port}\n"
    )
    address = {"host": "127.0.0.1", "port": port, "user": "feast", "catalog": "memory"}

    def execute(sql):
        with client.dbapi.connect(**address) as connection:
            return connection.cursor().execute(sql).fetchall()

    command = [TRINO / "bin/java", "-Xmx1G", "-Dconfig=etc/config.properties"]
    command += ["-cp", home / "lib/*", "io.trino.server.TrinoServer"]
    with listening(command, port, stop=9, cwd=folder):
        for _ in range(240):  # it listens before it can run a query
            with suppress(client.exceptions.Error, client.exceptions.HttpError):
                execute("CREATE TABLE default.ready AS SELECT 1 AS n")
                break
            time.sleep(0.5)
        yield {"type": "trino", "connector": {"type": "memory"}, **address}, execute


@pytest.fixture(scope="session")
def clickhouse():
    """The same for ClickHouse. Its engine, chDB, runs in this process behind the usual driver."""
    pytest.importorskip("chdb", reason="chDB is not installed")
    from feast.infra.utils.clickhouse.clickhouse_config import ClickhouseConfig
    from feast.infra.utils.clickhouse.connection_utils import get_client

    settings = {"host": "127.0.0.1", "database": "default", "user": "default", "password": ""}
    settings["additional_client_args"] = {"interface": "chdb"}
    return {"type": "clickhouse", **settings}, get_client(ClickhouseConfig(**settings)).command


@pytest.fixture(scope="session")
def s3():
    """Gives a function that makes a bucket, and the endpoint."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    with (
        pytest.MonkeyPatch.context() as patch,
        listening([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port),
    ):
        for name, value in (S3_KEYS | {"AWS_ENDPOINT_URL": endpoint}).items():
            patch.setenv(name, value)
        import s3fs

        def bucket():
            s3fs.S3FileSystem(endpoint_url=endpoint).mkdir(name := uuid.uuid4().hex)
            return name

        yield bucket, endpoint


@pytest.fixture(params=["sqlite", "redis", "postgres", "s3"])
def deployed(request, tmp_path):
    """Gives a function that makes an empty repo on one kind of infrastructure."""

    def make():
        config = {"project": f"p{uuid.uuid4().hex[:8]}"}
        if request.param == "redis":
            config |= on_redis(request.getfixturevalue("redis"))
        elif request.param == "postgres":
            store = request.getfixturevalue("postgres")()
            url = "postgresql+psycopg://{user}:{password}@{host}:{port}/{database}".format(**store)
            config |= {"online_store": store, "registry": {"registry_type": "sql", "path": url}}
        elif request.param == "s3":
            bucket, endpoint = request.getfixturevalue("s3")
            config["encodings"] = {
                "path": f"s3://{bucket()}/kept",
                "storage_options": {"endpoint_url": endpoint},
            }
        return Repo(tmp_path / config["project"], **config)

    return make
