"""A view's online rows, through Feast's `OnlineStore` interface alone so that every store works."""

import asyncio
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property

from feast import Entity, FeatureView, Field, RepoConfig, ValueType
from feast.infra.online_stores.online_store import OnlineStore
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.types import Bytes, String

from feast_encodings.errors import StorageError

_KEY, _CONTENT = "encoding_row", "content"


class FeastTable:
    expires = False

    def __init__(self, store: OnlineStore, config: RepoConfig, view: str) -> None:
        self._store, self._config = store, config
        self._digest = hashlib.sha256(view.encode()).hexdigest()[:10]
        # The digest comes first, because Postgres cuts long names short without a word.
        self._name = f"enc{self._digest}_{re.sub(r'[^a-z0-9]', '_', view.lower())[:20]}"

    @cached_property
    def view(self) -> FeatureView:
        return FeatureView(
            name=self._name,
            entities=[Entity(name=_KEY, value_type=ValueType.STRING)],
            schema=[Field(name=_KEY, dtype=String), Field(name=_CONTENT, dtype=Bytes)],
        )

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        with _explained():
            return _contents(
                self._store.online_read(self._config, self.view, self._keys(names), [_CONTENT])
            )

    async def read_async(self, names: Sequence[str]) -> list[bytes | None]:
        if not self._store.async_supported.read:
            return await asyncio.to_thread(self.read, names)
        keys = self._keys(names)
        with _explained():
            return _contents(
                await self._store.online_read_async(self._config, self.view, keys, [_CONTENT])
            )

    def write(self, rows: Mapping[str, bytes], at: datetime) -> None:
        values = ({_CONTENT: Value(bytes_val=content)} for content in rows.values())
        keyed = zip(self._keys(list(rows)), values, strict=True)
        with _explained():
            self._store.online_write_batch(
                self._config, self.view, [(k, v, at, None) for k, v in keyed], None
            )

    def _keys(self, names: Sequence[str]) -> list[EntityKey]:
        return [
            EntityKey(join_keys=[_KEY], entity_values=[Value(string_val=f"{self._digest}/{name}")])
            for name in names
        ]


def _contents(
    rows: Sequence[tuple[datetime | None, dict[str, Value] | None]],
) -> list[bytes | None]:
    return [
        (row[_CONTENT].bytes_val or None) if row and _CONTENT in row else None for _, row in rows
    ]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each store has errors of its own
        raise StorageError(
            f"the online store failed ({type(error).__name__}: {error}). Check that it is up and "
            "that `feast apply` has run, then try again."
        ) from error
