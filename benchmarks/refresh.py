"""What a refresh costs when little has changed: bytes for new labels, time for corrections."""

import tempfile
import time
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import redis
from feast import FileSource

from feast_encodings import HORIZONS, Expanding, Max, Std, Target
from harness import quiet
from servers import free_port, on_redis, redis_server
from streaming import STATISTICS, compare_reads
from workloads import END, Shape, events, repo_of

HOUR, LABELS = timedelta(hours=1), 1_000


def _in_folder(repo, table, parts=1):
    (folder := repo.path / "events").mkdir()
    repo.source = FileSource(name="events", path=str(folder), timestamp_field="event_timestamp")
    for number, part in enumerate(table.to_batches(len(table) // parts)):
        pq.write_table(pa.table(part), folder / f"first{number}.parquet")


def _add_hour(repo, table, hour, is_revision=False):
    """New labels for some of the table's rows, or those rows' labels halved."""
    rows = table.take(np.random.default_rng(hour).choice(len(table), LABELS, replace=False))
    rows = rows.to_pandas().assign(known_at=END + (hour - 0.5) * HOUR)
    new = len(table) + hour * LABELS + np.arange(LABELS)
    rows = rows.assign(y=rows.y / 2) if is_revision else rows.assign(id=new)
    pq.write_table(pa.table(rows, table.schema), repo.path / f"events/hour{hour}.parquet")


def run_hourly(hours=24):
    """10M categories on Redis, whose append-only file counts the bytes of writes alone."""
    shape, port = Shape(10_000_000, (10_000_000,), "distinct"), free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(port, folder),
        repo_of(**on_redis(port)) as repo,
    ):
        client = redis.Redis("127.0.0.1", port)
        client.config_set("auto-aof-rewrite-percentage", 0, "appendonly", "yes")
        _in_folder(repo, table := events(shape), parts=10)
        target = Target("y", known_at="known_at")
        view = repo.view(
            keys=shape.keys, target=target, scheme=Expanding(HOUR), statistics=STATISTICS
        )
        repo.reset(view)
        totals = [(0, 0, time.time())]
        for hour in range(hours + 1):
            if hour:
                _add_hour(repo, table, hour)
            with quiet():
                repo.store.materialize_incremental(END + hour * HOUR)
            files = (path for path in (repo.path / "data/encodings").rglob("*") if path.is_file())
            on_disk = sum(path.stat().st_size for path in files)
            totals.append((client.info("persistence")["aof_current_size"], on_disk, time.time()))
        full, *later = np.diff(totals, axis=0)
        for n, where in enumerate(("Online", "On disk")):
            own = np.array(later)[:, n] / full[n]
            overall = (1 + own.sum()) / (hours + 1)
            print(
                f"{where}: {full[n] / 1e6:,.0f} MB in full, then from {own[0]:.3%} to "
                f"{own[-1]:.3%} an hour. With the full write, {overall:.2%}."
            )
        print(
            f"The first took {full[2]:.0f} s, and the others {np.median(later, axis=0)[2]:.0f} s."
        )
        compare_reads("with an anchor", shape, repo, view, port)


def run_corrections():
    """A build that meets 1,000 revisions, beside one that meets 1,000 new labels, and the first."""
    statistics = HORIZONS | {"std": Std(), "max": Max()}
    target = Target("y", known_at="known_at", event_id="id")
    for spread in ("uniform", "skewed"):
        shape = Shape(10_000_000, (200_000,), spread, in_time_order=True, regression=True)
        with repo_of() as repo:
            _in_folder(repo, table := events(shape), parts=10)
            options = {"target": target, "scheme": Expanding(HOUR), "statistics": statistics}
            repo.reset(view := repo.view(keys=shape.keys, **options))
            seconds = []
            for hour in range(7):
                if hour:
                    _add_hour(repo, table, hour, is_revision=hour % 2 == 0)
                start = time.perf_counter()
                with quiet():
                    repo.encodings.build(view, END + hour * HOUR)
                seconds.append(time.perf_counter() - start)
        print(
            f"{shape}: the first build {seconds[0]:.1f} s, with new labels "
            f"{np.median(seconds[1::2]):.1f} s, with revisions {np.median(seconds[2::2]):.1f} s."
        )
