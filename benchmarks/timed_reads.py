"""A process that serves one view, and times the reads that `release.py` asks of it.

It uses only what release 0.1.0 has too.
"""

import pickle
import sys
import time
import warnings
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
from feast import FileSource

from feast_encodings import Count, Expanding, Mean, Target
from harness import quiet
from workloads import END, Shape, as_text, draw_keys, events, refs, repo_of

HOUR = timedelta(hours=1)
STATISTICS = {"rate": Mean(), "rate_7d": Mean(half_life=timedelta(days=7)), "n": Count()}


class Server:
    def __init__(self, repo, categories):
        """Two versions, of which the second adds 20,000 categories."""
        self.repo, self.categories, self.random = repo, categories, np.random.default_rng(1)
        (folder := repo.path / "events").mkdir()
        repo.source = FileSource(path=str(folder), timestamp_field="event_timestamp")
        target = Target("y", known_at="known_at")
        view = repo.view(keys=["k0"], target=target, scheme=Expanding(HOUR), statistics=STATISTICS)
        self.features, table = refs(view), events(Shape(categories, (categories,), "distinct"))
        pq.write_table(table[:-20_000], folder / "first.parquet")
        repo.reset(view)
        repo.store.materialize_incremental(END)
        pq.write_table(table[-20_000:], folder / "second.parquet")
        repo.store.materialize_incremental(END + HOUR)

    def restart(self, cache):
        self.repo.configure(encodings={"online_cache": cache})

    def read(self, count, rows, spread):
        """The seconds of each request, and the values of the last."""
        seconds = []
        for _ in range(count):
            keys = as_text(draw_keys(self.random, rows, self.categories, spread)).to_pylist()
            start = time.perf_counter()
            found = self.repo.store.get_online_features(self.features, {"k0": keys}).to_dict()
            seconds.append(time.perf_counter() - start)
        return seconds, [found[f"k0_{name}"] for name in STATISTICS]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (port, project, categories), replies = sys.argv[1:], sys.stdout.buffer
    redis = {"type": "redis", "connection_string": f"127.0.0.1:{port}"}
    with repo_of(project=project, online_store=redis) as repo:
        with quiet():
            server = Server(repo, int(categories))
        with suppress(EOFError):
            while True:
                method, *arguments = pickle.load(sys.stdin.buffer)
                pickle.dump(getattr(server, method)(*arguments), replies)
                replies.flush()
