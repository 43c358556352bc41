"""Crashes, outages, damage and races, on real stores."""

import errno
import itertools
import json
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import patch

import aiobotocore.client
import botocore.exceptions
import pytest
import redis as redis_client
import requests
from feast import FeatureStore

from feast_encodings import Count, DriftError, EncodingError, Encodings, StorageError, VersionError
from feast_encodings.lifecycle import shelving
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plugin.online.online_table import FeastTable
from feast_encodings.serving import writer
from feast_encodings.versions import claim
from feast_encodings.versions.folder import Folder
from repos import Repo, day, run
from servers import feast_serve, free_port, on_redis, redis_server

# Each day adds a label to each category, so every count in a version is its cutoff's day.
KEYS = [f"c{n}" for n in range(300)]
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "feast_encodings.plugin",
        "pytest",
        "hypothesis",
        "redis",
        "s3fs",
        "psycopg",
        "dask.dataframe",
        "sqlalchemy",
    ]
)


def fill(repo, days=6):
    times = [day(n) for n in range(days) for _ in KEYS]
    repo.write(
        {"k": KEYS * days, "j": KEYS * days, "y": [1] * len(times), "event_timestamp": times}
    )
    repo.apply(keys=["k", "j"], statistics={"n": Count()})
    repo.materialize(day(1))
    return repo


def served(repo, store=None):
    """The one count that the whole response has, by default as a new process sees it."""
    store = store or repo.fresh_store()
    found = store.get_online_features(["risk:k_n", "risk:j_n"], {"k": KEYS, "j": KEYS}).to_dict()
    (count,) = set(found["k_n"] + found["j_n"])
    return count


def call(environment, path, action, *args):
    os.environ.update(environment)
    store = FeatureStore(repo_path=str(path))
    if action == "materialize":
        store.materialize_incremental(*args)
    else:
        getattr(Encodings(store), action)("risk", *args)


def call_and_die(step, *args):
    """Killed just before the `step`th change to the artifacts or the online store."""
    steps = itertools.count()

    def fatal(function):
        def wrapped(*args, **options):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **options)

        return wrapped

    Folder._put, Folder.remove, FeastTable.write = map(
        fatal, (Folder._put, Folder.remove, FeastTable.write)
    )
    writer.BUCKETS_IN_BATCH = 3
    call(*args)


def start(target, *args):
    process = PROCESSES.Process(target=target, args=args)
    process.start()
    return process


def exit_code(process):
    process.join(300)
    return process.exitcode


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_a_whole_version_and_a_rerun_finishes(deployed):
    repo, survivors = fill(deployed(), days=30), []
    for step in itertools.count():
        old, new = step + 1, step + 2
        code = exit_code(
            start(call_and_die, step, dict(os.environ), repo.path, "materialize", day(new))
        )
        assert code in (0, -signal.SIGKILL)
        survivors.append(served(repo) - old)
        repo.materialize(day(new))
        assert (served(repo), repo.encodings.live("risk").id) == (new, f"v{new}")
        if code == 0:
            break
    assert len(survivors) > 10
    assert survivors == sorted(survivors)
    assert set(survivors) == {0, 1}
    assert repo.encodings.verify("risk").ok
    assert len(repo.offline({"k": ["c0"], "event_timestamp": day(3)}, "risk:k_n")) == 1


def test_a_full_disk_at_any_write_leaves_a_whole_version(repo):
    fill(repo, days=30)
    for step in itertools.count():
        writes, fsync = itertools.count(), os.fsync

        def full(descriptor, step=step, writes=writes, fsync=fsync):
            if next(writes) >= step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with patch("os.fsync", full):
            try:
                repo.materialize(day(step + 2))
                break
            except StorageError as error:
                assert "No space left" in str(error)  # noqa: PT017
        assert served(repo) == step + 1
        assert not list(repo.path.rglob("encodings/**/.*"))
        repo.materialize(day(step + 2))
        assert served(repo) == step + 2
    assert step > 3


def test_the_online_store_going_away_mid_write(tmp_path):
    port = free_port()
    repo = Repo(tmp_path / "repo", **on_redis(port))
    with redis_server(port, tmp_path) as server:
        fill(repo)

        def stop_halfway(step, done, total):
            if "online" in step and done and server.poll() is None:
                redis_client.Redis("127.0.0.1", port).save()
                server.kill()
                server.wait()

        version = repo.encodings.build("risk", day(2))
        with (
            patch.object(writer, "BUCKETS_IN_BATCH", 3),
            pytest.raises(StorageError, match="online store"),
        ):
            Encodings(repo.store, progress=stop_halfway).promote("risk", version)
    with redis_server(port, tmp_path):
        time.sleep(0.3)
        assert (served(repo), repo.encodings.live("risk").id) == (1, "v1")
        repo.materialize(day(2))
        assert served(repo) == 2


def test_a_flushed_redis_is_an_error_and_materialize_repairs_it(tmp_path):
    with redis_server(port := free_port(), tmp_path):
        repo = fill(Repo(tmp_path / "repo", **on_redis(port)))
        repo.materialize(day(3))
        client = redis_client.Redis("127.0.0.1", port)
        client.flushall()
        with pytest.raises(VersionError, match="no version is online"):
            served(repo)
        assert repo.encodings.status("risk").online is None
        assert "online store differs" in repo.encodings.verify("risk").problems[0]
        repo.materialize(day(2))
        assert served(repo) == 3
        assert repo.encodings.rollback("risk").id == "v1"
        assert served(repo) == 1
        repo.store.teardown()
        assert client.dbsize() == 0


def test_concurrent_builds_and_promotions_lose_nothing(deployed):
    repo, environment = fill(deployed()), dict(os.environ)
    builds = [start(call, environment, repo.path, "build", day(n)) for n in (2, 3, 3, 4, 5)]
    assert list(map(exit_code, builds)) == [0] * 5
    versions = repo.encodings.versions("risk")
    assert [version.id for version in versions] == ["v1", "v2", "v3", "v4", "v5"]
    assert sorted(version.cutoff for version in versions) == list(map(day, range(1, 6)))

    promotions = [start(call, environment, repo.path, "promote", v.id) for v in versions[1:]]
    assert list(map(exit_code, promotions)) == [0] * 4
    assert sorted(change.version for change in repo.encodings.history("risk")) == [
        v.id for v in versions
    ]
    assert day(served(repo)) == repo.encodings.live("risk").cutoff
    assert repo.encodings.verify("risk").ok


def test_reads_work_during_a_materialize(repo):
    fill(repo)
    repo.materialize(day(2))
    seen, write = [], FeastTable.write

    def read_first(*args):
        store = repo.fresh_store()
        seen.append(served(repo, store))
        rows = repo.write({"k": ["c0"]}, name="rows")
        assert len(store.get_historical_features(rows, ["risk:k_n"]).to_df()) == 1
        write(*args)

    with patch.object(FeastTable, "write", read_first):
        repo.materialize(day(3))
    assert seen == [2, 2]


def test_another_process_sees_a_flip_within_the_bound(tmp_path):
    repo = fill(Repo(tmp_path, encodings={"online_refresh": 0.2}))
    version = repo.encodings.build("risk", day(2))
    assert served(repo, repo.store) == 1
    assert exit_code(start(call, {}, repo.path, "promote", version.id)) == 0
    time.sleep(0.2)
    assert served(repo, repo.store) == 2


def test_a_reader_with_a_stale_pointer_never_reads_a_reused_shelf(tmp_path):
    repo = fill(Repo(tmp_path, encodings={"online_refresh": 3600}))
    repo.online({"k": ["c0"]}, "risk:k_n")
    for end in range(2, 6):
        assert exit_code(start(call, {}, repo.path, "materialize", day(end))) == 0
    assert served(repo, repo.store) == 5


def test_a_rolled_back_version_does_not_come_back(deployed):
    repo = fill(deployed())
    repo.materialize(day(2))
    repo.encodings.rollback("risk")
    repo.materialize(day(2))
    assert served(repo, repo.store) == 1
    repo.materialize(day(3))
    assert served(repo, repo.store) == 3


def test_damage_is_caught_and_named(repo):
    fill(repo)
    version = repo.encodings.build("risk", day(2))
    name = f"{version.values[0].files[0].sha256}.parquet"
    (path,) = repo.path.rglob(name)
    path.write_bytes(path.read_bytes()[:-20] + b"x" * 20)
    with pytest.raises(VersionError, match=f"{name} is damaged: its checksum"):
        repo.encodings.promote("risk", "v2")
    assert served(repo) == 1
    assert name in repo.encodings.verify("risk").problems[0]
    assert repo.encodings.verify("risk", "v1").ok
    repo.materialize(day(2))
    assert served(repo) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99, "pieces": 0}, "format 99.*Upgrade"), ({"pieces": 0}, "v1.json is damaged")],
)
def test_a_manifest_that_cannot_be_read(repo, change, message):
    (path,) = fill(repo).path.rglob("v1.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(VersionError, match=message):
        repo.encodings.live("risk")


def test_nothing_stored_or_raised_has_a_credential_or_a_pickle(tmp_path, s3):
    options = {"endpoint_url": s3[1], "key": "the-key", "secret": "the-secret"}
    repo = fill(Repo(tmp_path, encodings={"path": f"s3://{s3[0]()}", "storage_options": options}))
    folder = repo.store.provider.workspace.settings.folder(repo.path)
    stored = folder.filesystem.cat(folder.filesystem.find(folder.path))
    assert all(content.startswith((b"PAR1", b"{", b"v")) for content in stored.values() if content)
    for content in [*stored.values(), (repo.path / "data/registry.db").read_bytes()]:
        assert b"the-secret" not in content
    for settings in (
        {"path": "s3://no-such-bucket", "storage_options": options},
        {"path": "s3://the-key:the-secret@bucket"},
    ):
        repo.configure(encodings=settings)
        with pytest.raises(EncodingError) as raised:
            repo.encodings.build("risk")
        assert "the-secret" not in str(raised.value)


@pytest.mark.slow
def test_ten_thousand_requests_during_fifty_flips(tmp_path, redis):
    config = {"project": "load", "encodings": {"online_refresh": 0.05, "online_cache": 0}}
    repo = fill(Repo(tmp_path, **config, **on_redis(redis)))
    versions = [repo.encodings.build("risk", day(n)).id for n in range(2, 7)]
    body = {"features": ["risk:k_n", "risk:j_n"], "entities": {"k": KEYS[:3], "j": KEYS[-3:]}}
    turns, counts = threading.Semaphore(0), []

    def ask(url):
        with requests.Session() as session:
            session.trust_env = False
            for number in range(2_500):
                response = session.post(f"{url}/get-online-features", json=body, timeout=60)
                assert response.ok, response.text
                features = response.json()["results"][2:]
                (count,) = {value for feature in features for value in feature["values"]}
                counts.append(count)
                if number % 190 == 0:
                    turns.release()

    with feast_serve(repo.path) as url, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask, url) for _ in range(4)]
        for flip in range(50):
            while not turns.acquire(timeout=0.1):
                assert not all(client.done() for client in clients), [
                    c.exception() for c in clients
                ]
            if flip % 3 == 2:
                repo.encodings.rollback("risk")
            else:
                repo.encodings.promote("risk", versions[flip % 5])
        for client in clients:
            client.result()
    assert len(counts) == 10_000
    assert len(set(counts)) >= 5


def test_a_rollback_killed_at_any_step_is_finished_by_its_retry(repo):
    fill(repo)
    for end in (2, 3):
        repo.materialize(day(end))
    for step in itertools.count():
        code = exit_code(start(call_and_die, step, {}, repo.path, "rollback"))
        if served(repo) == 3:
            assert repo.encodings.rollback("risk").id == "v2"
        assert (served(repo), repo.encodings.live("risk").id) == (2, "v2")
        repo.encodings.promote("risk", "v3")
        if code == 0:
            break
    assert step > 8


@pytest.mark.parametrize("fault", ["lands, then 500", "409"])
def test_a_faulty_answer_from_s3_changes_nothing(tmp_path, s3, fault):
    options = {"path": f"s3://{s3[0]()}", "storage_options": {"endpoint_url": s3[1]}}
    repo = fill(Repo(tmp_path, encodings=options))
    call_s3, failed = aiobotocore.client.AioBaseClient._make_api_call, set()

    async def faulty(client, operation, arguments):
        if "IfNoneMatch" not in arguments or arguments["Key"] in failed:
            return await call_s3(client, operation, arguments)
        failed.add(arguments["Key"])
        code, status = "ConditionalRequestConflict", 409
        if fault != "409":
            await call_s3(client, operation, arguments)
            code, status = "InternalError", 500
        error = {
            "Error": {"Code": code, "Message": code},
            "ResponseMetadata": {"HTTPStatusCode": status},
        }
        raise botocore.exceptions.ClientError(error, operation)

    with patch.object(aiobotocore.client.AioBaseClient, "_make_api_call", faulty):
        for end in (2, 3):
            repo.materialize(day(end))
        assert repo.encodings.rollback("risk").id == "v2"
    assert (served(repo), len(failed)) == (2, 8)
    assert [change.version for change in repo.encodings.history("risk")] == ["v1", "v2", "v3", "v2"]


@contextmanager
def meanwhile(action):
    """Act once, as another process would, just before the next online write."""
    write, pending = FeastTable.write, [action]

    def act_first(*arguments):
        while pending:
            pending.pop()()
        write(*arguments)

    with patch.object(FeastTable, "write", act_first):
        yield


def test_a_rollback_during_a_materialize_stands(repo):
    fill(repo).materialize(day(2))
    with meanwhile(lambda: repo.encodings.rollback("risk")):
        repo.materialize(day(3))
    assert (served(repo), repo.encodings.live("risk").id) == (1, "v1")


def test_drift_is_judged_against_the_version_that_is_live_at_the_flip(repo):
    for label in (1.0, 2.0, 2.1):
        repo.write({"k": ["a"], "y": [label]})
        repo.apply()
        repo.encodings.build("risk", day(9))
    repo.encodings.promote("risk", "v2")
    with (
        meanwhile(lambda: repo.encodings.promote("risk", "v1")),
        pytest.raises(DriftError, match="v1 stays live"),
    ):
        repo.encodings.promote("risk", "v3", max_drift=0.2)
    assert repo.online({"k": ["a"]}, "risk:k_mean")["k_mean"] == [1]


@pytest.mark.parametrize("pause_before", ["commit", "flip"])
def test_a_writer_whose_files_went_to_gc_during_a_pause_does_not_go_live(repo, pause_before):
    fill(repo)
    commit = LiveView._commit

    def collect():
        repo.encodings.build("risk", day(3))  # or the paused one's version would be the newest
        with patch("time.time", return_value=time.time() + 61):
            assert repo.encodings.gc("risk", keep=1).files

    def paused(*arguments):
        with patch.object(LiveView, "_commit", commit):
            collect()
        return commit(*arguments)

    pause = (
        patch.object(LiveView, "_commit", paused)
        if pause_before == "commit"
        else meanwhile(collect)
    )
    with pause, pytest.raises(VersionError, match="paused for so long"):
        repo.materialize(day(2))
    assert served(repo) == 1
    assert repo.encodings.verify("risk").ok
    repo.materialize(day(2))
    assert served(repo) == 2


def test_gc_makes_room_on_a_really_full_disk(repo):
    (disk := repo.path / "data/encodings").mkdir(parents=True)
    if run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk, check=False).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    try:
        fill(repo, days=9)
        for end in range(2, 8):
            repo.materialize(day(end))
        with pytest.raises(OSError, match="No space left"), (disk / "filler").open("wb", 0) as file:  # noqa: PT012
            while True:
                file.write(b"x" * 4096)
        with pytest.raises(StorageError, match="No space left"):
            repo.materialize(day(8))
        assert repo.encodings.gc("risk", keep=1).versions == ["v1", "v2", "v3", "v4"]
        repo.materialize(day(8))
        assert served(repo) == 8
    finally:
        run("umount", disk)


def online_bytes(repo):
    with sqlite3.connect(repo.path / "data/online.db") as online:
        (table,) = online.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchone()
        return online.execute(f"SELECT sum(length(value)) FROM {table}").fetchone()[0]


def die_after_the_buckets(*args):
    write_rows = shelving.write_rows
    shelving.write_rows = lambda *a, **k: (
        write_rows(*a, **k),
        os.kill(os.getpid(), signal.SIGKILL),
    )
    call(*args)


def test_killed_writers_leave_no_extra_shelves(repo):
    one = online_bytes(fill(repo, days=9))
    for end in range(2, 8):
        killed = start(die_after_the_buckets, {}, repo.path, "materialize", day(end))
        assert exit_code(killed) == -signal.SIGKILL
    assert online_bytes(repo) < 2.1 * one
    assert not repo.encodings.gc("risk").postponed


def test_shelves_of_writers_that_died_on_other_machines_are_emptied(repo):
    one = online_bytes(fill(repo, days=9))
    for end in range(2, 8):
        exit_code(start(die_elsewhere, {}, repo.path, "materialize", day(end)))
    assert online_bytes(repo) > 6 * one
    with patch.object(claim, "CLAIM_LIFETIME", timedelta(milliseconds=1)):
        repo.materialize(day(8))
    assert (online_bytes(repo) < 4.1 * one, served(repo)) == (True, 8)


def die_elsewhere(*args):
    claim.this_process = lambda: "elsewhere.1"
    die_after_the_buckets(*args)
