"""How long work reports on itself."""

from collections.abc import Callable

#: Called with the step's description, how much of it is done, and its size if that is known.
Progress = Callable[[str, int, int | None], None]


def silent(step: str, done: int, total: int | None) -> None:
    pass
