"""Inspections kept between builds, so that a file that has not changed is not opened."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from pydantic import TypeAdapter

from feast_encodings.sources.csv.columns import Inspection

# One document for all of a source's files, written whole, so that old notes never pile up.
_NAME = "csv-notes.json"
_DOCUMENT = TypeAdapter(dict[str, Inspection])


class NoteFolder(Protocol):
    """A place for small files that belong to one view."""

    def read(self, name: str) -> bytes | None: ...

    def replace(self, name: str, content: bytes) -> None: ...


def read_notes(note_folder: NoteFolder) -> dict[str, Inspection]:
    with suppress(Exception):  # notes only save time, and each storage has errors of its own
        return _DOCUMENT.validate_json(note_folder.read(_NAME) or b"{}")
    return {}


def write_notes(note_folder: NoteFolder, notes: Mapping[str, Inspection]) -> None:
    content = _DOCUMENT.dump_json(dict(notes))
    with suppress(Exception):
        note_folder.replace(_NAME, content)
