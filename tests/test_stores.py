"""What sets the online stores apart, on real ones."""

import asyncio
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from botocore.client import BaseClient
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.online_stores.redis import RedisOnlineStore, RedisOnlineStoreConfig
from feast.repo_config import LEGACY_ONLINE_STORE_CLASS_FOR_TYPE, ONLINE_STORE_CLASS_FOR_TYPE
from redis import Redis

from feast_encodings import Count, DefinitionError, Mean
from feast_encodings.plugin.online.online_stores import Store
from repos import Repo, day, refs
from servers import feast_serve, on_redis
from test_follow import following, served, streaming
from test_materialize import KEY, ordinary
from test_push import rows

SQLITE = {"type": "sqlite", "path": "data/online.db"}
KEYS = [f"c{n}" for n in range(600)]


def hybrid(*stores):
    behind = [{"type": store["type"], "conf": store} for store in stores]
    return {"type": "hybrid", "routing_tag": "team", "online_stores": behind}


@pytest.fixture
def on(request, tmp_path):
    """Gives a function that makes an empty repo on a kind of store, or on a hybrid that has it."""

    def make(kind, behind_hybrid=False, project=None, **settings):
        found = SQLITE if kind == "sqlite" else request.getfixturevalue(kind)
        found = on_redis(found)["online_store"] if kind == "redis" else found
        store = (found() if callable(found) else found) | settings
        project = project or f"p{uuid.uuid4().hex[:8]}"
        return Repo(
            tmp_path / project,
            project=project,
            online_store=hybrid(store) if behind_hybrid else store,
            encodings={"online_cache": 0, "online_refresh": 0},
        )

    return make


def fill(repo, keys=KEYS, **options):
    """On day 1 each key's count is 1, and on day 2 it is 2."""
    times = [day(n) for n in range(2) for _ in keys]
    repo.write({"k": keys * 2, "y": [1] * len(times), "event_timestamp": times})
    view = repo.apply(**{"statistics": {"n": Count()}} | options)
    repo.materialize(day(1))
    return view


def counts(repo, view="risk", keys=KEYS):
    return set(repo.online({"k": keys}, f"{view}:k_n")["k_n"])


def servers(*kinds):
    return [pytest.param(kind, marks=pytest.mark.server) for kind in kinds]


@pytest.mark.parametrize("behind_hybrid", [False, True])
@pytest.mark.parametrize("kind", ["sqlite", *servers("redis", "mysql", "dynamodb")])
def test_a_views_life(on, kind, behind_hybrid):
    repo = on(kind, behind_hybrid)
    view = fill(repo, tags={"team": kind.title()})
    repo.store.apply([pin := view.pin("v1")])
    repo.materialize(day(2))
    assert (counts(repo), counts(repo, "risk_v1")) == ({2}, {1})
    repo.encodings.rollback("risk")
    assert counts(repo) == {1}
    assert repo.encodings.verify("risk").ok
    assert repo.offline({"k": ["c0"], "event_timestamp": day(1)}, "risk:k_n")["k_n"][0] == 1
    repo.store.apply([], objects_to_delete=[pin], partial=False)
    assert counts(repo) == {1}
    repo.store.teardown()


@pytest.mark.server
def test_hybrid_keeps_each_view_in_its_own_store_and_follows_a_new_tag(tmp_path, redis):
    on_two = hybrid(SQLITE, on_redis(redis)["online_store"])
    repo = Repo(tmp_path, project="routed", online_store=on_two, encodings={"online_refresh": 0})
    fill(repo, tags={"team": "sqlite"})
    client = Redis("127.0.0.1", redis)
    assert (counts(repo), client.keys("*routed")) == ({1}, [])
    repo.apply(statistics={"n": Count()}, tags={"team": "redis"})
    repo.materialize(day(2))
    assert counts(repo) == {2}
    assert client.keys("*routed")


CHRONON = {"type": "chronon", "path": "http://127.0.0.1:1"}
MYSQL = {"type": "mysql", "host": "127.0.0.1", "port": 1}


@pytest.mark.parametrize(
    ("store", "tags", "message"),
    [
        (CHRONON, {}, "chronon online store cannot hold"),
        ({"type": "remote", "path": "http://127.0.0.1:1"}, {}, "feature server's own"),
        (MYSQL | {"batch_write": True}, {}, "Remove `batch_write`"),
        (hybrid(SQLITE, CHRONON), {"team": "chronon"}, "chronon online store cannot hold"),
        (hybrid(SQLITE), {}, "tag 'team'.*one of: sqlite"),
        (hybrid(SQLITE), {"team": "fraud"}, "tag 'team'.*one of: sqlite"),
    ],
)
def test_a_store_is_refused_before_the_registry_changes(tmp_path, store, tags, message):
    registry = {"registry_type": "sql", "path": f"sqlite:///{tmp_path}/registry.sql"}
    repo = Repo(tmp_path, online_store=store, registry=registry)
    repo.write({"k": ["a"], "y": [1]})
    with (
        patch("socket.socket.connect", side_effect=AssertionError),
        pytest.raises(DefinitionError, match=message),
    ):
        repo.apply(tags=tags)
    assert repo.store.list_feature_views() == repo.store.list_data_sources() == []


@pytest.mark.server
def test_a_remote_client_reads_and_has_the_server_materialize(repo, tmp_path):
    fill(repo)
    with feast_serve(repo.path) as url:
        remote, registry = {"type": "remote", "path": url}, str(repo.path / "data/registry.db")
        client = Repo(tmp_path / "client", online_store=remote, registry=registry)
        assert counts(client) == {1}
        client.materialize(day(2))
        assert counts(client) == {2}


def stand_in(path, **settings):
    """For a store whose client is not installed: a class of its name."""
    module, name = path.rsplit(".", 1)
    config = SimpleNamespace(online_store=SimpleNamespace(**settings))
    return Store(type(name, (), {"__module__": module})(), config)


def test_the_docs_have_every_store_and_refuse_the_same():
    page = (Path(__file__).parent.parent / "docs/stores.md").read_text()
    rows = re.findall(r"^\| (.+?) \| (tested|expected|refused) \|", page, re.MULTILINE)
    said = {name: verdict for names, verdict in rows for name in re.findall("`(.+?)`", names)}
    paths = ONLINE_STORE_CLASS_FOR_TYPE | {"faiss": f"{OnlineStore.__module__}.FaissOnlineStore"}
    assert said.keys() == paths.keys() - LEGACY_ONLINE_STORE_CLASS_FOR_TYPE.keys()
    for name, verdict in said.items():
        store = stand_in(paths[name], batch_write=False, varchar_max_length=65_535)
        if verdict == "refused":
            with pytest.raises(DefinitionError):
                store.check()
        else:
            store.check()
    with pytest.raises(DefinitionError, match="varchar_max_length"):
        stand_in(paths["milvus"], varchar_max_length=512).check()


@pytest.mark.parametrize("seconds", [0, 60])
def test_which_stores_expire(tmp_path, seconds):
    redis = on_redis(1)["online_store"] | {"key_ttl_seconds": seconds}
    for store in (redis, hybrid(SQLITE, redis)):
        workspace = Repo(tmp_path, online_store=store).store.provider.workspace
        assert workspace.table("risk", {"team": "redis"}).expires is bool(seconds)
    assert not workspace.table("risk", {"team": "sqlite"}).expires
    for name, setting in (("aerospike", "ttl_seconds"), ("hazelcast", "key_ttl_seconds")):
        store = stand_in(ONLINE_STORE_CLASS_FOR_TYPE[name], **{setting: seconds})
        assert store.expires is bool(seconds)


@pytest.mark.server
@pytest.mark.parametrize("behind_hybrid", [False, True])
@pytest.mark.parametrize("how", ["teardown", "delete"])
def test_removing_from_redis_spares_other_projects(on, redis, how, behind_hybrid):
    prod = f"prod{uuid.uuid4().hex[:8]}"
    repo, *others = (on("redis", behind_hybrid, start + prod) for start in ("", "pre", "1"))
    view, *_ = (fill(each, tags={"team": "redis"}) for each in (repo, *others))
    client = Redis("127.0.0.1", redis)
    before = len(client.keys(f"*{prod}"))
    if how == "teardown":
        repo.store.teardown()
    else:
        repo.store.apply([], objects_to_delete=[view], partial=False)
    assert [counts(other) for other in others] == [{1}, {1}]
    assert len(client.keys(f"*{prod}")) == before * 2 / 3


@pytest.mark.parametrize("behind_hybrid", [False, True])
@pytest.mark.parametrize("kind", servers("mysql", "postgres"))
def test_threads_share_one_connection(on, kind, behind_hybrid):
    """Each key has values of its own, so a reply that goes to the wrong thread shows."""
    repo, tags = on(kind, behind_hybrid), {"team": kind}
    rows = {"k": KEYS, "y": range(len(KEYS)), "event_timestamp": [day(0)] * len(KEYS)}
    frame = repo.write(rows, "plain")
    repo.write(rows)
    view = repo.view(statistics={"mean": Mean(smoothing=0)}, tags=tags)
    repo.store.apply([KEY, view, ordinary("plain", tags=tags)])
    repo.store.materialize_incremental(day(1), ["risk"])
    repo.store.write_to_online_store("plain", frame)

    def work(number):
        if number % 10 == 0:
            return repo.store.write_to_online_store("plain", frame[:20])
        features = [["risk:k_mean"], ["plain:y"], ["risk:k_mean", "plain:y"]][number % 3]
        found = repo.online({"k": [KEYS[number]]}, features)
        assert [found[ref.split(":")[1]] for ref in features] == [[number]] * len(features)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(300)))


@pytest.mark.server
def test_two_thousand_features_on_mysql(on):
    repo = on("mysql")
    view = fill(repo, KEYS[:3], statistics={f"n{n}": Mean(smoothing=n) for n in range(2000)})
    found = repo.online({"k": ["c0"]}, refs(view))
    assert [found[feature.name] for feature in view.features] == [[pytest.approx(1)]] * 2000


@pytest.mark.server
@pytest.mark.parametrize(("kind", "size"), [("mysql", 720), ("dynamodb", 5000)])
def test_long_keys(on, kind, size):
    repo, keys = on(kind), [key.ljust(size, "x") for key in KEYS]
    fill(repo, keys)
    assert counts(repo, keys=keys) == {1}


@contextmanager
def unreliable(fault, times, row="bucket"):
    """So many times, DynamoDB leaves one row out of its reply. The pointer is asked for alone."""
    call, dropped = BaseClient._make_api_call, []

    def faulty(client, operation, request):
        reply = call(client, operation, request)
        for table, items in reply["Responses"].items() if operation == "BatchGetItem" else ():
            is_first = not dropped and (len(items) == 1) == (row == "pointer")
            hit = items[:1] if is_first else [i for i in items if i["entity_id"] in dropped]
            if hit and len(dropped) < times:
                items.remove(hit[0])
                dropped.append(hit[0]["entity_id"])
                if fault == "throttled":  # a stale replica just does not have it yet
                    reply["UnprocessedKeys"] = {table: {"Keys": [{"entity_id": dropped[0]}]}}
        return reply

    with patch.object(BaseClient, "_make_api_call", faulty):
        yield
    assert len(dropped) == times


@pytest.mark.server
@pytest.mark.parametrize("fault", ["stale", "throttled"])
def test_one_bad_dynamodb_row_during_a_promotion(on, fault):
    fill(repo := on("dynamodb"))
    version = repo.encodings.build("risk", day(2))
    with unreliable(fault, 1):
        repo.encodings.promote("risk", version)
    assert counts(repo) == {2}


@pytest.mark.server
@pytest.mark.parametrize("fault", ["stale", "throttled"])
@pytest.mark.parametrize("row", ["bucket", "pointer"])
def test_two_bad_dynamodb_rows_during_a_read(on, fault, row):
    fill(repo := on("dynamodb"))
    with unreliable(fault, 2, row):
        assert counts(repo) == {1}


@pytest.mark.server
def test_materialize_renews_rows_that_redis_would_expire(on):
    repo = on("redis", key_ttl_seconds=3)
    repo.store.apply([fill(repo).pin("v1")])
    repo.materialize(day(2))
    until = time.monotonic() + 5
    while time.monotonic() < until:
        repo.materialize(day(2))
        time.sleep(0.7)
        assert (counts(repo), counts(repo, "risk_v1")) == ({2}, {1})


@pytest.mark.parametrize("kind", servers("redis", "cluster", "sentinel"))
def test_redis_gives_back_what_feast_wrote_to_it(on, kind):
    table = on(kind).store._get_provider().workspace.table("risk")
    rows = {"é" * length: bytes([length]) * length**2 for length in range(1, 200, 9)}
    table.write(rows, day(0))
    names, expected = ["absent", *rows], [None, *rows.values()]
    assert table.read(names) == asyncio.run(table.read_async(names)) == expected
    table.remove(teardown=True)
    assert not any(table.read(names))


@pytest.mark.parametrize("kind", servers("cluster", "sentinel"))
def test_a_view_is_followed_on_redis_in_its_other_forms(on, kind):
    view = streaming(repo := on(kind))
    with following(repo):
        repo.store.push("labels", rows((2, "c", 1, 1)))
        served(repo, view, [1, 1, 1])
    assert repo.encodings.verify(view).ok


class CountingOnlineStore(RedisOnlineStore):
    reads = 0

    def online_read(self, *args):
        CountingOnlineStore.reads += 1
        return super().online_read(*args)


class CountingOnlineStoreConfig(RedisOnlineStoreConfig):
    type: str


@pytest.mark.server
def test_a_subclass_of_the_redis_store_sees_every_read(on):
    fill(repo := on("redis", type="test_stores.CountingOnlineStore"))
    before = CountingOnlineStore.reads
    assert counts(repo) == {1}
    assert CountingOnlineStore.reads > before
