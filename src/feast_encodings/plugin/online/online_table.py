"""A view's online rows, through Feast's `OnlineStore` interface so that every store works."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property

from feast import Entity, FeatureView, Field, ValueType
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.types import Bytes, String

from feast_encodings.errors import StorageError
from feast_encodings.plugin.online.online_stores import OnlineStores, Store
from feast_encodings.plugin.online.redis_rows import RedisRows

_KEY, _CONTENT = "encoding_row", "content"


class FeastTable:
    def __init__(
        self, stores: Callable[[], OnlineStores], view: str, tags: Mapping[str, str]
    ) -> None:
        """No store is opened until a row is needed: training may have none."""
        self._stores, self._tags = stores, tags
        self._digest = hashlib.sha256(view.encode()).hexdigest()[:10]
        # The digest comes first, because Postgres cuts long names short without a word.
        self._name = f"enc{self._digest}_{re.sub(r'[^a-z0-9]', '_', view.lower())[:20]}"

    @cached_property
    def view(self) -> FeatureView:
        return FeatureView(
            name=self._name,
            entities=[Entity(name=_KEY, value_type=ValueType.STRING)],
            schema=[Field(name=_KEY, dtype=String), Field(name=_CONTENT, dtype=Bytes)],
            tags=self._stores().route(self._tags),
        )

    @cached_property
    def _store(self) -> Store:
        return self._stores().of(self._tags)

    @cached_property
    def _redis(self) -> RedisRows | None:
        return self._rows_in(self._store) if self._store.is_plain_redis else None

    @property
    def expires(self) -> bool:
        """Whether the store is set to drop rows that are not written again."""
        return self._store.expires

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        store = self._store
        with _explained():
            if self._redis:
                return self._redis.read(names)
            keys = list(map(self._key, names))
            return _contents(store.feast.online_read(store.config, self.view, keys, [_CONTENT]))

    async def read_async(self, names: Sequence[str]) -> list[bytes | None]:
        if not self._stores().front.feast.async_supported.read:
            return await asyncio.to_thread(self.read, names)
        store = self._store
        with _explained():
            if self._redis:
                return await self._redis.read_async(names)
            keys = list(map(self._key, names))
            return _contents(
                await store.feast.online_read_async(store.config, self.view, keys, [_CONTENT])
            )

    def write(self, rows: Mapping[str, bytes], at: datetime) -> None:
        values = ({_CONTENT: Value(bytes_val=content)} for content in rows.values())
        store, keyed = self._store, zip(map(self._key, rows), values, strict=True)
        with _explained():
            store.feast.online_write_batch(
                store.config, self.view, [(k, v, at, None) for k, v in keyed], None
            )

    def remove(self, *, teardown: bool) -> list[FeatureView]:
        """Delete the rows where Feast would delete too many. Gives what is left for it to do."""
        store = self._stores().find(self._tags)
        if store is None or store.kind != "redis":
            return [self.view] if store else []
        if teardown or store.config.online_store.full_scan_for_deletion:
            with _explained():
                self._rows_in(store).remove(f"{self._digest}/")
        return []

    def _rows_in(self, redis: Store) -> RedisRows:
        return RedisRows(redis, self.view, _CONTENT, self._key)

    def _key(self, name: str) -> EntityKey:
        value = Value(string_val=f"{self._digest}/{name}")
        return EntityKey(join_keys=[_KEY], entity_values=[value])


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
