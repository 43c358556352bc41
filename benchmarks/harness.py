"""Timing contenders side by side, once their outputs agree."""

import contextlib
import ctypes
import functools
import gc
import io
import statistics
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil
import pyarrow as pa


@dataclass
class Contender:
    name: str
    run: Callable[[], object]
    #: Untimed, before each run.
    prepare: Callable[[], object] = lambda: None
    #: Untimed: the result as an array to compare.
    output: Callable[[object], object] = lambda result: result


@dataclass
class Timing:
    seconds: float
    megabytes: float | None = None


def race(work, ours, peers, **options):
    """Prints a row for each peer."""
    timings = medians([ours, *peers], **options)
    for peer in peers:
        report(work, timings[ours.name], peer.name, timings[peer.name])


def medians(contenders, *, repeats=3, agree=True, memory=True):
    """Runs alternate, so that drift in the machine hits all alike."""
    runs = {contender.name: [] for contender in contenders}
    for repeat in range(repeats):
        for contender in contenders:
            with quiet():
                contender.prepare()
                result, timing = _timed(contender.run)
                output = contender.output(result) if agree and repeat == 0 else None
            runs[contender.name].append(timing)
            if output is not None and contender is contenders[0]:
                expected = np.asarray(output, float)
            elif output is not None:
                np.testing.assert_allclose(np.asarray(output, float), expected, 1e-9, 1e-9)
            del result, output
    return {
        name: Timing(
            statistics.median(t.seconds for t in ts),
            max(t.megabytes for t in ts) if memory else None,
        )
        for name, ts in runs.items()
    }


def latencies(calls, requests, turns=5):
    """The seconds that each call takes on each request.

    They take few turns, because Feast keeps one request cache for all stores in a process.
    """
    seconds = np.empty((len(calls), len(requests)))
    for turn in np.array_split(range(len(requests)), turns):
        for row, call in enumerate(calls):
            call(requests[0])
            for column in turn:
                start = time.perf_counter()
                call(requests[column])
                seconds[row, column] = time.perf_counter() - start
    return seconds


@functools.cache
def _print_header_once():
    print("| work | ours | peer | its time | peer / ours | peak MB, ours / peer |")
    print("|---|--:|---|--:|--:|--:|")


def report(work, ours, peer, theirs):
    _print_header_once()
    memory = "" if ours.megabytes is None else f"{ours.megabytes:.0f} / {theirs.megabytes:.0f}"
    ratio = f"{theirs.seconds / ours.seconds:.2f}x"
    cells = work, _duration(ours.seconds), peer, _duration(theirs.seconds), ratio, memory
    print(f"| {' | '.join(cells)} |", flush=True)


def _duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


@contextlib.contextmanager
def quiet():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def _timed(run):
    """Memory is the growth of the process's resident set, sampled every 10 ms."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    start = time.perf_counter()
    try:
        result = run()
        seconds = time.perf_counter() - start
    finally:
        done.set()
        sampler.join()
    return result, Timing(seconds, (max(sizes) - sizes[0]) / 1e6)
