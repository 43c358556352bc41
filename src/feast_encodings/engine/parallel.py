"""DuckDB, Arrow and NumPy release the interpreter lock, so threads use every core."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from feast_encodings.engine import machine

A = TypeVar("A")
B = TypeVar("B")


def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(machine.cores())


def in_parallel(work: Callable[[A], B], items: Iterable[A]) -> list[B]:
    if len(items := list(items)) < 2:
        return list(map(work, items))
    with threads() as pool:
        return list(pool.map(work, items))


def together(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
