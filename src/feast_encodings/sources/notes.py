"""What was learned about a source's files, kept between builds so that a file that has not changed
is not opened."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from pydantic import TypeAdapter

Note = TypeVar("Note")

# One document for all of a source's files, written whole, so that old notes never pile up.
_NAME = "notes.json"


class NoteFolder(Protocol):
    """A place for small files that belong to one view."""

    def read(self, name: str) -> bytes | None: ...

    def replace(self, name: str, content: bytes, *, durable: bool = True) -> None: ...


def noted(
    folder: NoteFolder | None,
    form: TypeAdapter[dict[str, Note]],
    states: Sequence[str | None],
    inspect: Callable[[list[int]], list[Note]],
) -> list[Note]:
    """A note for each file's state. `inspect` is given the positions of files without one."""
    known: dict[str, Note] = {}
    with suppress(Exception):  # notes only save time, and each storage has errors of its own
        known = form.validate_json(folder.read(_NAME) or b"{}") if folder else {}
    unknown = [number for number, state in enumerate(states) if state not in known]
    new = dict(zip(unknown, inspect(unknown), strict=True))
    found = [new[n] if n in new else known[state or ""] for n, state in enumerate(states)]
    notes = {state: note for state, note in zip(states, found, strict=True) if state}
    if folder and notes.keys() != known.keys():
        with suppress(Exception):
            folder.replace(_NAME, form.dump_json(notes), durable=False)
    return found
