"""A year of hourly versions, with a new source file each hour."""

import gc
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from feast_encodings import Expanding
from harness import Contender, medians, quiet
from repos import HOUR, START, Repo
from test_long_life import FOLDER, costs

HOURS, EARLY = int(os.environ.get("HOURS", 8_760)), 100


class Life:
    def __init__(self, path, hours=0):
        self.repo, self.hours = Repo(path), hours

    @property
    def end(self):
        return START + self.hours * HOUR

    def add_file(self):
        random = np.random.default_rng(self.hours)
        rows = {"k": random.integers(0, 50, 200), "y": random.integers(0, 2, 200)}
        self.repo.write(rows | {"event_timestamp": [self.end] * 200}, f"events/{self.hours:05}")
        self.hours += 1

    def materialize(self):
        self.repo.materialize(self.end)

    def megabytes(self):
        files = (self.repo.path / "data/encodings").rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def age(path, hours, daily_gc):
    """Gives the megabytes stored after each quarter of the time."""
    life, sizes = Life(path), []
    gc.set_threshold(500_000)  # this part is not timed
    while life.hours < hours:
        life.add_file()
        with quiet():
            if life.hours == 1:
                life.repo.apply(source=FOLDER, scheme=Expanding(HOUR))
            life.materialize()
        if daily_gc and life.hours % 24 == 0:
            life.repo.encodings.gc("risk")
        if life.hours % (hours // 4) == 0:
            sizes.append(life.megabytes())
    return sizes


def calls(life):
    """By name: what to do first, and what to time."""
    encodings, run = life.repo.encodings, life.repo.run

    def refresh():
        life.add_file()
        life.materialize()

    def cron():
        run("feast", "materialize-incremental", life.end.isoformat())

    return {
        "materialize": (life.add_file, life.materialize),
        "status": (lambda: None, lambda: encodings.status("risk")),
        "rollback": (refresh, lambda: encodings.rollback("risk")),
        "`feast materialize-incremental`": (life.add_file, cron),
        "`feast-encodings status`": (lambda: None, lambda: run("feast-encodings", "status")),
        "`feast-encodings rollback`": (refresh, lambda: run("feast-encodings", "rollback", "risk")),
    }


def compare(folder, daily_gc):
    """The old view and a young one take turns, so that both meet the same machine."""
    young, usual = Path(folder, f"young-{daily_gc}"), gc.get_threshold()
    age(young, EARLY, daily_gc)
    gc.set_threshold(*usual)
    both = calls(Life(young, EARLY)), calls(Life(Path(folder, str(daily_gc)), HOURS))
    for name in both[0]:
        contenders = [
            Contender(str(n), each[name][1], each[name][0]) for n, each in enumerate(both)
        ]
        early, late = (t.seconds for t in medians(contenders, repeats=5, agree=False).values())
        requests = []
        for prepare, call in (each[name] for each in both if "`" not in name):
            with quiet():
                prepare()
                with costs() as spent:
                    call()
            requests.append(str(spent["requests"]))
        times = f"{early * 1e3:.0f} ms | {late * 1e3:.0f} ms | {late / early:.1f}x"
        print(f"| {name} | {'daily' if daily_gc else 'none'} | {times} | {', '.join(requests)} |")
        sys.stdout.flush()


def run_lifetime():
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            jobs = {
                daily_gc: pool.submit(age, Path(folder, str(daily_gc)), HOURS, daily_gc)
                for daily_gc in (False, True)
            }
        for daily_gc, job in jobs.items():
            sizes = ", ".join(f"{size:.1f}" for size in job.result())
            print(f"MB after each quarter, {'with' if daily_gc else 'without'} daily gc: {sizes}")
        print(f"| call | gc | at {EARLY} | at {HOURS:,} | ratio | requests |")
        print("|---|---|--:|--:|--:|--:|")
        for daily_gc in jobs:
            compare(folder, daily_gc)
