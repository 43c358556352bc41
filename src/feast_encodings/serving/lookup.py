"""From categories to their terms, in one version or at one step of a stream."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from operator import not_
from typing import NamedTuple, TypeAlias

import numpy as np

from feast_encodings.keys.tokens import category_hash
from feast_encodings.serving import fetch
from feast_encodings.serving.cache import BucketCache, RowCache
from feast_encodings.serving.fetch import READER_WAITS, Fetch
from feast_encodings.serving.layout import Contents, Place, Pointer, unpack
from feast_encodings.serving.stream import Stream

#: A stamp, a section and a bucket.
BucketName: TypeAlias = tuple[bytes, int, int]
#: By section, each category's row as it is stored, or None while no shelf has given one.
_Found: TypeAlias = dict[int, dict[bytes, bytes | None]]
#: A view's finished rows may take this share of what the buckets of all views do.
_ROWS_SHARE = 1 / 16


class Layer(NamedTuple):
    pointer: Pointer
    contents: Contents


def layers_of(pointer: Pointer, earlier: Sequence[Layer]) -> Fetch[list[Layer] | None]:
    """A version's shelf, and its anchor's if it has one."""
    known = {each.pointer.content: each.contents for each in earlier if each.pointer.content}
    layers = []
    for each in [pointer, pointer.anchor.pointer] if pointer.anchor else [pointer]:
        contents = known.get(each.content) or (yield from fetch.contents_of(each, READER_WAITS))
        if contents is None:
            return None
        layers.append(Layer(each, contents))
    return layers


class Lookup:
    """A row is a category's terms, as little-endian doubles."""

    def __init__(
        self, view: str, layers: list[Layer], stream: Stream | None, cache: BucketCache[BucketName]
    ) -> None:
        self.layers, self.stream, self._view, self._cache = layers, stream, view, cache
        self._searched = [Layer(stream.shelf.pointer, stream.shelf.contents)] if stream else layers
        self.contents = self._searched[0].contents
        sections = self.contents.sections
        shared = (stream.head if stream else self.contents).shared
        self._finishers = self.contents.finishers(shared, (stream or self.contents).elapsed)
        self._known = RowCache(int(cache.capacity * _ROWS_SHARE), len(sections))
        #: For each section: its terms, and the one row that stands for every unseen category.
        self.names = [
            finisher.names if finisher else list(section.fallbacks)
            for section, finisher in zip(sections, self._finishers, strict=True)
        ]
        self.unseen = [self._finished(n, [s.fallback_row])[0] for n, s in enumerate(sections)]

    def is_at(self, stream: Stream | None) -> bool:
        return (stream and stream.head) == (self.stream and self.stream.head)

    def rows(
        self, asked: Mapping[int, list[bytes]], waits: Sequence[float]
    ) -> Fetch[dict[int, list[bytes]] | None]:
        """By section. None if a bucket is not on its shelf."""
        rows, stream = {}, self.stream
        found: _Found = {}
        for number, categories in asked.items():
            rows[number] = own = self._known.get(number, categories)
            if not all(own):
                found[number] = lacking = dict.fromkeys(compress(categories, map(not_, own)))
                if stream:
                    lacking |= {c: stream.changed(number, c) for c in lacking}
        for layer in self._searched if found else ():
            if missing := self._fill(found, layer, self._cache.get):
                places = [Place(n, layer.contents.sections[n].buckets, b) for _, n, b in missing]
                if (bodies := (yield from fetch.bodies(layer.pointer, places, waits))) is None:
                    return None
                fetched = dict(zip(missing, map(bodies.__getitem__, places), strict=True))
                self._cache.put(fetched)
                self._fill(found, layer, fetched.get)
        for number, stored in found.items():
            if self._finishers[number] and (seen := [c for c, row in stored.items() if row]):
                finished = self._finished(number, list(filter(None, stored.values())))
                stored.update(zip(seen, finished, strict=True))
            unseen = self.unseen[number]
            new = {category: row or unseen for category, row in stored.items()}
            self._known.put(number, new, len(unseen))
            rows[number] = list(map(new.get, asked[number], rows[number]))
        return rows

    def _fill(
        self, found: _Found, layer: Layer, get: Callable[[BucketName], bytes | None]
    ) -> set[BucketName]:
        """Look up the categories that have no row yet. Gives the buckets that `get` lacks."""
        pointer, missing = layer.pointer, set()
        # A stamp of format 1 is the same for views that differ only in their ordinal codes.
        stamp = pointer.stamp if pointer.content else pointer.stamp + self._view.encode()
        for number, rows in found.items():
            section = layer.contents.sections[number]
            count, size = section.buckets, len(section.fallback_row)
            for category, row in rows.items() if count else ():
                if not row:
                    if bucket := get(home := (stamp, number, category_hash(category) % count)):
                        rows[category] = unpack(bucket, category, size)
                    else:
                        missing.add(home)
        return missing

    def _finished(self, section: int, stored: list[bytes]) -> list[bytes]:
        if not (finisher := self._finishers[section]):
            return stored
        state = np.frombuffer(b"".join(stored), "<f8").reshape(len(stored), -1)
        rows, size = (
            finisher.rows(state).astype("<f8", copy=False).tobytes(),
            8 * len(finisher.names),
        )
        return [rows[start : start + size] for start in range(0, len(rows), size)]
