"""A follower: what it serves is what training gets, through pushes, kills and rollbacks."""

import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import requests
from feast import FeatureStore
from feast.permissions.action import AuthzedAction
from redis import Redis

import oracle
from feast_encodings import (
    HORIZONS,
    Code,
    Count,
    DefinitionError,
    Expanding,
    KFold,
    Mean,
    Median,
    VersionError,
)
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.labels.labels import ARRIVED
from feast_encodings.lifecycle import follower
from feast_encodings.serving import stream_writer
from repos import BIN, DAY, Repo, assert_close, day, ours, refs, until
from servers import feast_serve, free_port, on_redis
from test_failures import meanwhile
from test_push import LABELS, TARGET, rows

SECOND = timedelta(seconds=1)
STATISTICS = HORIZONS | {"n": Count(), "fast": Mean(1, half_life=2 * SECOND)}
KEYS = {"k": ["a", "b", "c", "unseen", None]}


@contextmanager
def following(repo, *views, **options):
    stop = threading.Event()
    with patch.object(follower, "_POLL", 0.05), ThreadPoolExecutor(1) as pool:
        done = pool.submit(repo.encodings.follow, *views, stop=stop, **options)
        try:
            yield
        finally:
            stop.set()
            done.result()


def streaming(repo, **options):
    repo.write(rows((0, "a", 0, 0), (1, "b", 1, 0)), "events/0")
    defaults = {"source": LABELS, "target": TARGET, "scheme": Expanding(SECOND / 5)}
    view = repo.apply(**defaults | options, statistics=STATISTICS)
    repo.materialize(datetime.now(UTC))
    return view


def is_streamed(repo, view):
    """Whether reads get a follower's state, and not the live version."""
    return repo.encodings.status(view).cutoff > repo.encodings.live(view).cutoff


def served(repo, view, counts):
    """The first response with these counts, which must be training's at its cutoff."""

    def response():
        found = repo.store.get_online_features(refs(view), KEYS)
        return found if found.to_dict()["k_n"][:3] == counts else None

    found = until(response)
    expected = repo.offline(KEYS | {"event_timestamp": found.encoding_cutoffs["risk"]}, view)
    for feature in view.features:
        assert_close(found.to_dict()[feature.name], expected[feature.name], feature.name)
    return found


def test_pushes_and_corrections_on_every_store(deployed):
    view = streaming(repo := deployed())
    with following(repo), patch.object(stream_writer, "MOST_DELTAS", 1):
        for n in range(2, 6):
            repo.store.push("labels", rows((n, "c", n, 1)))
            served(repo, view, [1, 1, n - 1])
        repo.store.push("labels", rows((0, "c", 7, 2), (1, "b", None, 2)))
        first = served(repo, view, [0, 0, 5])
        until(
            lambda: served(repo, view, [0, 0, 5]).to_dict()["k_fast"] != first.to_dict()["k_fast"]
        )
        assert repo.encodings.status(view).is_followed
        until(lambda: repo.encodings.status(view).ok)  # a commit may be under way
    assert repo.encodings.verify(view).ok


def test_files_of_a_plain_source_a_cron_job_and_a_new_definition(repo):
    view = streaming(repo, source=LABELS.batch_source)
    with following(repo, view):
        repo.write(rows((2, "c", 1, 1)), "new")
        (repo.path / "new.parquet").rename(repo.path / "events/1.parquet")
        before = served(repo, view, [1, 1, 1])
        repo.materialize(datetime.now(UTC))
        assert (
            served(repo, view, [1, 1, 1]).encoding_cutoffs["risk"]
            >= before.encoding_cutoffs["risk"]
        )
        (repo.path / "events/1.parquet").unlink()
        served(repo, view, [1, 1, 0])
        assert [
            c.result for c in repo.encodings.audit(view, samples=1).checks if "online" in c.name
        ] == ["ok"]
        options = {"source": LABELS.batch_source, "target": TARGET, "scheme": Expanding(SECOND / 5)}
        view = repo.apply(**options, statistics=STATISTICS, where="k <> 'a'")
        served(repo, view, [0, 1, 0])


def test_idle_steps_write_one_small_row_and_new_labels_little_more(repo):
    repo.write(rows(*((n, f"c{n}", 1, 0) for n in range(10, 20_000))), "events/many")
    view = streaming(repo)
    with repo.encodings._unpinned(view, AuthzedAction.DESCRIBE) as opened:
        table = type(opened.publisher.table)
    steps = []
    with following(repo, published=lambda *step: steps.append(step)):
        until(lambda: steps)
        with patch.object(table, "write", autospec=True, side_effect=table.write) as write:
            repo.store.push("labels", rows(*((-n, "c", 1, 1) for n in range(1, 100))))
            served(repo, view, [1, 1, 99])
    written = [pair for call in write.call_args_list for pair in call.args[1].items()]
    of_stream = [(name, len(row)) for name, row in written if name.startswith(("-", "stream"))]
    assert len([name for name, _ in of_stream if name != "stream"]) == 1
    assert max(size for _, size in of_stream) < 500


def test_a_rollback_pauses_it_until_the_next_promotion(repo):
    view = streaming(repo)
    with following(repo, commit_every=SECOND / 2):
        repo.store.push("labels", rows((2, "c", 1, 1)))
        until(lambda: repo.encodings.live(view).rows.used == 3)
        repo.encodings.promote(view, "v1")
        repo.store.push("labels", rows((3, "c", 1, 1)))
        time.sleep(1.5)
        assert repo.online(KEYS, view)["k_n"][2] == 0
        assert (repo.encodings.live(view).id, repo.encodings.status(view).is_followed) == (
            "v1",
            False,
        )
        repo.materialize(datetime.now(UTC))
        repo.store.push("labels", rows((4, "c", 1, 1)))
        served(repo, view, [1, 1, 3])

        def rolled_back():
            with suppress(VersionError):  # a commit got in first, and it says to try again
                return repo.encodings.rollback(view)

        version = until(rolled_back)
        time.sleep(1)
        found = repo.store.get_online_features(refs(view), KEYS)
        assert (found.encoding_versions, found.encoding_cutoffs) == (
            {"risk": version.id},
            {"risk": version.cutoff},
        )


def test_gc_beside_it_loses_no_push_and_spares_a_pin(repo):
    view = streaming(repo)
    repo.store.apply([pin := view.pin("v1")])
    with following(repo):
        for count in range(1, 6):
            repo.store.push("labels", rows((count + 1, "c", 1, 1)))
            served(repo, view, [1, 1, count])
            repo.materialize(datetime.now(UTC))
        assert "v2" in until(lambda: repo.encodings.gc(view, keep=1).versions)
        repo.store.push("labels", rows((2, "c", None, 2)))
        served(repo, view, [1, 1, 4])
    with following(repo):  # it reads every push again, and commits on top of what gc has left
        until(lambda: repo.encodings.live(view).rows.used == 6)
        served(repo, view, [1, 1, 4])
    assert repo.online(KEYS, pin)["k_n"][:3] == [1, 1, 0]
    assert repo.encodings.verify(view).ok


def test_replay_gives_the_versions_that_it_committed(repo):
    view = streaming(repo)
    with following(repo, commit_every=SECOND / 2):
        for count in (3, 4):
            repo.store.push("labels", rows((count, "c", count, 1)))
            until(lambda count=count: repo.encodings.live(view).rows.used == count)
    history = repo.encodings.history(view)
    asked = pd.DataFrame({"k": "c", "event_timestamp": [change.at for change in history]})
    found = repo.encodings.replay(view, asked)
    assert found.encoding_version.tolist() == [change.version for change in history]
    assert set(found.k_n) == {0, 1, 2}
    cutoffs = [repo.encodings.show(view, change.version).cutoff for change in history]
    expected = repo.offline({"k": ["c"] * len(cutoffs), "event_timestamp": cutoffs}, view)
    for feature in view.features:
        assert_close(found[feature.name], expected[feature.name], feature.name)


def test_status_shows_it_while_it_runs_and_not_only_while_it_is_ahead(repo):
    view = streaming(repo, scheme=Expanding(DAY))
    with following(repo):
        until(lambda: repo.encodings.status(view).is_followed)
        repo.materialize(datetime.now(UTC))
        assert "followed" in ours("-c", repo.path, "status")
    assert not repo.encodings.status(view).is_followed


def test_status_does_not_show_one_that_has_stopped(repo):
    view = streaming(repo)
    with patch.object(follower.Follower, "_keep_committing"), following(repo):
        until(lambda: is_streamed(repo, view))
    assert is_streamed(repo, view)
    assert not repo.encodings.status(view).is_followed


def test_a_version_that_is_held_back_takes_the_stream_offline(repo, caplog):
    view = streaming(repo, max_drift=1e6)
    with following(repo, commit_every=SECOND / 2):
        until(lambda: is_streamed(repo, view))
        repo.store.push("labels", rows((2, "a", 1e12, 1)))
        until(lambda: "was held back" in caplog.text)
        until(lambda: not is_streamed(repo, view))
        time.sleep(0.5)
        assert repo.online(KEYS, view)["k_n"][0] == 1
        repo.store.push("labels", rows((2, "a", 1, 2)))
        served(repo, view, [2, 1, 0])


def test_it_does_not_undo_an_apply_in_its_own_process(repo):
    steps, commit = [], repo.store.registry.commit

    def after_two_steps():
        count = len(steps)
        until(lambda: len(steps) > count + 1)
        commit()

    streaming(repo)
    with (
        following(repo, published=lambda *step: steps.append(step)),
        patch.object(repo.store.registry, "commit", after_two_steps),
    ):
        repo.apply(source=LABELS, target=TARGET, scheme=Expanding(SECOND / 5), tags={"a": "b"})
    assert repo.store.get_feature_view("risk").tags["a"] == "b"


@pytest.mark.parametrize(("other_end", "live"), [(2, "v2"), (3, "v3")])
def test_a_materialize_that_is_overtaken_does_not_pause_it(repo, other_end, live):
    """The later cutoff stays live, or else the version that was built last."""
    repo.write(rows((0, "a", 0, 0)), "events/0")
    view = repo.apply(source=LABELS, target=TARGET, scheme=Expanding(DAY), statistics=STATISTICS)
    repo.materialize(day(1))

    def overtake():
        repo.write(rows((1, "b", 1, 0)), "events/1")
        repo.materialize(day(other_end))

    with meanwhile(overtake):
        repo.materialize(day(3))
    assert repo.encodings.live(view).id == live
    steps = []
    with following(repo, published=lambda *step: steps.append(step)):
        until(lambda: steps)


def test_it_outlives_a_registry_that_cannot_be_read(repo, caplog):
    view = streaming(repo)
    with following(repo):
        until(lambda: is_streamed(repo, view))
        with patch.object(FeatureStore, "list_feature_views", side_effect=RuntimeError("down")):
            until(lambda: "could not be moved on" in caplog.text)
        repo.store.push("labels", rows((2, "c", 1, 1)))
        served(repo, view, [1, 1, 1])


def test_it_mends_a_flushed_store(tmp_path, redis):
    view = streaming(repo := Repo(tmp_path, project="flushed", **on_redis(redis)))
    with following(repo):
        until(lambda: is_streamed(repo, view))
        client = Redis("127.0.0.1", redis)
        client.delete(*client.scan_iter(b"*flushed"))
        repo.store.push("labels", rows((2, "c", 1, 1)))
        until(lambda: is_streamed(repo, view))
        served(repo, view, [1, 1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistics": {"q": Median()}}, "'q', which is Median"),
        ({"statistics": {"w": Count(window=DAY)}}, "'w', which is Count"),
        ({"statistics": {"o": Code("ordinal")}}, "'o', which is Code"),
        ({"scheme": Expanding(None)}, "Expanding.every"),
        ({"scheme": KFold("id")}, "Expanding.every"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(repo, options, message):
    repo.write({"k": ["a"], "y": [1]})
    with pytest.raises(DefinitionError, match=message):
        repo.encodings.follow(repo.apply(**options))


@pytest.mark.slow
def test_every_response_of_a_real_server_through_retries_kills_and_a_takeover(tmp_path, redis):
    repo = Repo(tmp_path, project="streamed", **on_redis(redis))
    view, stop, responses = streaming(repo, scheme=Expanding(SECOND)), threading.Event(), []
    sent = {}

    def push(number):
        random = np.random.default_rng(number)
        for n in range(10**6):
            event = 10 + number * 10**6 + (n if n % 4 else int(random.integers(0, n + 1)))
            label = event, str(random.choice(KEYS["k"][:3])), int(random.integers(0, 2)), n + 1
            frame = rows(label).astype({"at": str, "event_timestamp": str})
            for _ in range(1 + (n % 3 == 0)):
                body = {"push_source_name": "labels", "df": frame.to_dict("list")}
                requests.post(f"{url}/push", json=body, timeout=60).raise_for_status()
            sent[event, day(n + 1)] = label
            if stop.wait(0.4):
                return

    def read():
        body = {"features": refs(view), "entities": KEYS}
        found = requests.post(f"{url}/get-online-features", json=body, timeout=60).json()
        results = dict(zip(found["metadata"]["feature_names"], found["results"], strict=True))
        (cutoff,) = {t for f in view.features for t in results[f.name]["event_timestamps"]}
        responses.append((datetime.fromisoformat(cutoff), results))
        return results["k_n"]["statuses"][0]

    def is_fresh():
        return read() == "PRESENT" and datetime.now(UTC) - responses[-1][0] < 2 * SECOND

    def start():
        port = free_port()
        command = (
            BIN / "feast-encodings",
            "follow",
            "--commit-every",
            "4",
            "--metrics-port",
            str(port),
        )
        process = stack.enter_context(
            subprocess.Popen(command, cwd=repo.path, stdout=subprocess.PIPE)
        )
        stack.callback(process.kill)
        return process, port

    def watch(seconds):
        end = time.monotonic() + seconds
        until(lambda: read() and time.monotonic() > end)

    with ExitStack() as stack:
        url, pool = (
            stack.enter_context(feast_serve(repo.path)),
            stack.enter_context(ThreadPoolExecutor(3)),
        )
        stack.callback(stop.set)
        first, _ = start()
        assert b"following" in first.stdout.readline()
        pushers, (standby, _) = [pool.submit(push, n) for n in range(3)], start()
        watch(6)
        first.kill()
        assert b"following" in standby.stdout.readline()
        until(is_fresh)
        standby.kill()
        until(lambda: read() == "OUTSIDE_MAX_AGE")
        last, port = start()
        until(is_fresh)
        until(lambda: read() and len(dict(responses)) > 10 and len(sent) > 50)  # on any machine
        stop.set()
        [each.result() for each in pushers]
        watch(3)
        metrics = requests.get(f"http://127.0.0.1:{port}", timeout=60).text
        assert 0 <= float(metrics.split('follow_lag_seconds{view="risk"}')[1]) < 10
        bad = {"push_source_name": "labels", "df": {"id": [1]}}
        assert "have no column" in requests.post(f"{url}/push", json=bad, timeout=60).text
        last.send_signal(signal.SIGTERM)
        assert last.wait(60) == 0

    with repo.encodings._unpinned(view, AuthzedAction.DESCRIBE) as opened:
        log = opened.archive.pushed
    (stored,) = log.batches(1, log.ranges()[-1][1])
    stored = stored.to_pandas().drop_duplicates(["id", "at"])
    assert len(stored) == len(sent) > 50
    known = [{"id": n, "k": k, "y": n, "at": 0} for n, k in enumerate("ab")]
    known += [
        {"id": row.id, "k": row.k, "y": row.y, "at": row[ARRIVED]} for _, row in stored.iterrows()
    ]
    encoding = view.encoding.with_(target=TARGET.with_(known_at=None, delay=timedelta(0)))
    readers, expected = [{"k": k} for k in KEYS["k"]], {}
    with patch.object(oracle, "UNIT", pd.Timedelta(1, "ns")):
        for cutoff, results in responses:
            if cutoff not in expected:
                expected[cutoff] = oracle.encode(
                    encoding, known, readers, nanoseconds(cutoff), online=True
                )
            for name, values in expected[cutoff].items():
                assert_close(results[name]["values"], values, f"{name} at {cutoff}")
    assert len(expected) > 10
    assert sum(responses[-1][1]["k_n"]["values"]) == 2 + len({event for event, _ in sent})
    assert "no version" not in ours("-c", repo.path, "gc", "--keep", 1)
