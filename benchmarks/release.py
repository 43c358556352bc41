"""Today's code against release 0.1.0, each in a process of its own. Needs the git history."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from harness import Timing, report
from servers import free_port, listening

RELEASE, ROOT = "4719e4a", Path(__file__).parents[1]


@contextmanager
def released():
    """An environment in which Python imports the release in place of today's code."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        source = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        paths = f"{folder}/src", os.environ["PYTHONPATH"]
        yield os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


@contextmanager
def server(environment, *arguments):
    """Gives a function that calls a method of a `timed_reads.Server` in another process."""
    command = [sys.executable, ROOT / "benchmarks/timed_reads.py", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def call(*message):
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield call


def compare_reads(work, servers):
    for spread in ("skewed", "uniform"):
        for rows, count in ((1, 300), (1_000, 6)):
            turns = [[call("read", count, rows, spread) for call in servers] for _ in range(15)]
            seconds = [[each[side][0] for each in turns] for side in (0, 1)]
            for (_, ours), (_, theirs) in turns:
                np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9)
            ours, theirs = (Timing(np.median(each)) for each in seconds)
            report(f"online read of {rows:,}, {spread} keys, {work}", ours, "0.1.0", theirs)


def run_release():
    """Reads from Redis. With 5.1M categories, today's version has an anchor."""
    port = free_port()
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with listening(redis, port), released() as environment:
        for categories in (1_000_000, 5_100_000):
            with ExitStack() as stack:
                servers = [
                    stack.enter_context(server(each, port, f"{name}{categories}", categories))
                    for name, each in (("today", os.environ), ("release", environment))
                ]
                for cache, size, traffic in (("no cache", 0, 1), ("a full cache", "128MB", 200)):
                    for call in servers:
                        call("restart", size)
                        call("read", traffic, 1_000, "uniform")
                    compare_reads(f"{categories:,} categories, {cache}", servers)
