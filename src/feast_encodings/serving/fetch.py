"""Reading rows from a store that may be behind, throttled or mixed up for a moment.

A *fetch* is a generator. It yields the names of rows and is sent their contents, or yields seconds
to wait, so one piece of code serves both plain and async reads.
"""

import asyncio
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from feast_encodings.serving.layout import (
    CONTENTS,
    POINTER_ROW,
    Contents,
    FirstPointer,
    OnlineTable,
    Place,
    Pointer,
)

Name = TypeVar("Name")
Result = TypeVar("Result")
Fetch: TypeAlias = Generator[list[str] | float, Any, Result]

#: Seconds before each further attempt. A reader has a request waiting; a writer has time.
READER_WAITS = (0, 0.01, 0.03, 0.1)
WRITER_WAITS = (0, 0.02, 0.1, 0.4, 1.5)


def run(table: OnlineTable, fetch: Fetch[Result]) -> Result:
    try:
        step = next(fetch)
        while True:
            step = fetch.send(table.read(step) if isinstance(step, list) else time.sleep(step))  # type: ignore[func-returns-value]
    except StopIteration as done:
        result: Result = done.value
        return result


async def run_async(table: OnlineTable, fetch: Fetch[Result]) -> Result:
    try:
        step = next(fetch)
        while True:
            waiting = table.read_async(step) if isinstance(step, list) else asyncio.sleep(step)
            step = fetch.send(await waiting)
    except StopIteration as done:
        result: Result = done.value
        return result


def rows(
    names: Mapping[Name, str],
    accept: Callable[[Name, bytes | None], Result | None],
    waits: Sequence[float],
) -> Fetch[dict[Name, Result]]:
    """What `accept` makes of each row. Those that it still refuses after all waits are left out."""
    found: dict[Name, Result] = {}
    for wait in (0, *waits):
        if not (missing := [name for name in names if name not in found]):
            break
        if wait:
            yield wait
        contents = yield [names[name] for name in missing]
        for name, row in zip(missing, contents, strict=True):
            if (result := accept(name, row)) is not None:
                found[name] = result
    return found


def pointer_of(view: str, waits: Sequence[float]) -> Fetch[Pointer | None]:
    found = yield from rows({view: POINTER_ROW}, lambda _, row: Pointer.of(row, view), waits)
    return found.get(view)


def bodies(
    pointer: Pointer, places: Sequence[Place], waits: Sequence[float]
) -> Fetch[dict[Place, bytes] | None]:
    """None if one of them is not on the pointer's shelf."""
    names = {place: pointer.name(place) for place in places}
    first = yield from rows(names, lambda place, row: pointer.opened(place, 0, row), waits)
    if len(first) < len(names):
        return None
    found = {place: body for place, (body, _) in first.items()}
    more = {(p, n): pointer.name(p, n) for p, (_, parts) in first.items() for n in range(1, parts)}
    if more:
        rest = yield from rows(more, lambda part, row: pointer.opened(*part, row), waits)
        if len(rest) < len(more):
            return None
        for place, part in more:
            found[place] += rest[place, part][0]
    return found


def contents_of(pointer: Pointer, waits: Sequence[float]) -> Fetch[Contents | None]:
    if isinstance(pointer, FirstPointer):
        return pointer.contents
    found = yield from bodies(pointer, [CONTENTS], waits)
    return Contents.parse(found[CONTENTS], f"online version {pointer.version}") if found else None
