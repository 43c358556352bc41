"""A version's list of pieces, stored so that it shares most of it with the version before.

The list is a stack of *pages*, each of which adds, replaces or drops some pieces of those below.
The newest changes stand in the manifest. A page is merged into the one below once it is as long, so
n pieces take about log n pages, and each piece is written about log n times.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from feast_encodings.versions.manifest import StoredPiece, StoredTable, Version
from feast_encodings.versions.tables import Tables

#: Beyond this many changes, a manifest moves them to a page.
IN_MANIFEST = 8

#: By name, what is stored of a piece of the source. Nothing, if the piece was dropped.
Page = dict[str, list[StoredPiece]]
_PIECES = TypeAdapter(list[StoredPiece])
_LISTS = TypeAdapter(list[list[StoredPiece]])


@dataclass(frozen=True)
class Pages:
    tables: Tables
    _read: dict[str, Page] = field(default_factory=dict)

    def by_name(self, version: Version) -> Page:
        found: Page = {}
        for page in [*map(self._page, version.pages), _in_manifest(version)]:
            found |= page
        return {name: pieces for name, pieces in found.items() if pieces}

    def pieces(self, version: Version) -> list[StoredPiece]:
        """In the order of the source."""
        found = self.by_name(version)
        return [piece for name in sorted(found, key=_place) for piece in found[name]]

    def fields(self, pieces: Sequence[StoredPiece], base: Version | None) -> dict[str, Any]:
        """Those of a manifest that lists these pieces."""
        top, pages = _named(pieces), []
        if base and len(top) > IN_MANIFEST:
            before, pages = self.by_name(base), list(base.pages)
            changes = {name: each for name, each in top.items() if before.get(name) != each}
            top = _in_manifest(base) | changes | {name: [] for name in before if name not in top}
        if len(top) > IN_MANIFEST:
            while pages and pages[-1].rows <= len(top):
                top = self._page(pages.pop()) | top
            top = {name: each for name, each in top.items() if each or pages}
            texts = [_PIECES.dump_json(each, exclude_defaults=True) for each in top.values()]
            table = pa.table({"name": list(top), "pieces": pa.array(texts, pa.binary())})
            pages.append(self.tables.put(table))
            top = {}
        return {
            "pages": tuple(pages),
            "dropped": tuple(name for name, each in top.items() if not each),
            "pieces": tuple(piece for each in top.values() for piece in each),
        }

    def _page(self, stored: StoredTable) -> Page:
        if stored.sha256 not in self._read:
            names, texts = self.tables.get(stored).to_pydict().values()
            lists = _LISTS.validate_json(b"[" + b",".join(texts) + b"]")
            self._read[stored.sha256] = dict(zip(names, lists, strict=True))
        return self._read[stored.sha256]


def _in_manifest(version: Version) -> Page:
    return {name: [] for name in version.dropped} | _named(version.pieces)


def _named(pieces: Sequence[StoredPiece]) -> Page:
    page: Page = {}
    for piece in pieces:
        page.setdefault(piece.name, []).append(piece)
    return page


def _place(name: str) -> tuple[str, int]:
    """A file's parts go by number: f#2 comes before f#10."""
    numbered = re.fullmatch(r"(.*)[# ](\d+)", name)
    return (numbered[1], int(numbered[2])) if numbered else (name, 0)
