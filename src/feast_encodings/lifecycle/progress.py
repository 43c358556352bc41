"""How long work reports on itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

#: Called with the step's description, how much of it is done, and its size if that is known.
Progress = Callable[[str, int, int | None], None]


def silent(step: str, done: int, total: int | None) -> None:
    pass


@contextmanager
def shown(progress: Progress) -> Iterator[Progress]:
    """For work that always takes long: the caller's progress, or else a bar of its own."""
    if progress is not silent:
        yield progress
        return
    with tqdm(leave=False, bar_format="{desc} {bar} {elapsed}") as bar:

        def update(step: str, done: int, total: int | None) -> None:
            bar.n, bar.total = min(done, total or done), total
            bar.set_description_str(step)

        yield update
