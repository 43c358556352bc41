"""Standard logging, under `feast_encodings`: steps at INFO, and each SQL query at DEBUG."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

logger = logging.getLogger("feast_encodings")
# The `feast` command turns INFO on for everything, and gives its --log-level only to the loggers
# that exist by then, which is before it imports a repo.
logger.setLevel(logger.level or logging.getLogger("feast").level)


@dataclass
class Step:
    rows: int


@contextmanager
def logged(name: str, rows: int = 0) -> Iterator[Step]:
    """A step that learns its rows as it goes can set them on what this gives."""
    start = time.perf_counter()
    yield (step := Step(rows))
    logger.info("%s: %d rows, %.3f s", name, step.rows, time.perf_counter() - start)
