"""DuckDB, Arrow and NumPy release the interpreter lock, so threads use every core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from feast_encodings.common import machine

A = TypeVar("A")
B = TypeVar("B")


def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(machine.cores())


def in_parallel(work: Callable[[A], B], items: Iterable[A]) -> list[B]:
    if len(items := list(items)) < 2:
        return list(map(work, items))
    with threads() as pool:
        return list(pool.map(work, items))


def in_turn(tasks: Iterable[Callable[[], A]], at_once: int) -> Iterator[A]:
    """The tasks' results, in order. No more than `at_once` are started ahead of the caller."""
    with ThreadPoolExecutor(at_once) as pool:
        running: deque[Future[A]] = deque()
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > at_once:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def together(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
