"""How long work reports on itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from tqdm import tqdm

#: Called with the step's description, how much of it is done, and its size if that is known.
Progress = Callable[[str, int, int | None], None]


def silent(step: str, done: int, total: int | None) -> None:
    pass


@contextmanager
def bar(after: float = 2) -> Iterator[Progress]:
    """One that appears once the work has taken `after` seconds."""
    start = time.monotonic()
    with ExitStack() as stack:
        shown = cache(lambda: stack.enter_context(tqdm(leave=False, bar_format="{desc} {bar}")))

        def update(step: str, done: int, total: int | None) -> None:
            if time.monotonic() - start >= after:
                shown().n, shown().total = min(done, total or done), total
                shown().set_description_str(step)

        yield update
