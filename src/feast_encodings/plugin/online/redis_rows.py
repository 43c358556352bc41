"""A view's rows in Redis, where we bypass Feast: to read faster, and to delete only our own."""

from collections.abc import Callable, Sequence
from typing import Any

from feast import FeatureView
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value

from feast_encodings.plugin import internals
from feast_encodings.plugin.online.online_stores import Store


class RedisRows:
    """Feast's `online_read` spends much of its time on making protos of keys and timestamps."""

    def __init__(
        self, store: Store, view: FeatureView, feature: str, key_of: Callable[[str], EntityKey]
    ) -> None:
        self._store, self._key_of = store, key_of
        self._field = internals.redis_field(view, feature)
        self._project = store.config.project.encode()
        self._starts: dict[int, bytes] = {}

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        client = internals.redis_client(self._store.feast, self._store.config)
        with client.pipeline(transaction=False) as pipeline:
            self._ask(pipeline, names)
            return _contents(pipeline.execute())

    async def read_async(self, names: Sequence[str]) -> list[bytes | None]:
        client = await internals.async_redis_client(self._store.feast, self._store.config)
        async with client.pipeline(transaction=False) as pipeline:
            self._ask(pipeline, names)
            return _contents(await pipeline.execute())

    def remove(self, common: str) -> None:
        """Every key has `common` in it. It ends with its project, so Feast's `*prod` would also
        find those of `preprod`."""
        client = internals.redis_client(self._store.feast, self._store.config)
        start, end = len(self._start(0)), -len(self._project)
        with client.pipeline(transaction=False) as pipeline:
            for key in client.scan_iter(f"*{common}*".encode() + self._project, count=1000):
                # A key states its name's length, so another project's does not come out the same.
                if key == self._start(len(name := key[start:end])) + name + self._project:
                    pipeline.delete(key)
            pipeline.execute()

    def _ask(self, pipeline: Any, names: Sequence[str]) -> None:
        for name in map(str.encode, names):
            pipeline.hget(self._start(len(name)) + name + self._project, self._field)

    def _start(self, length: int) -> bytes:
        """What Feast puts before a name, which depends only on its length."""
        if length not in self._starts:
            version = self._store.config.entity_key_serialization_version
            key = serialize_entity_key(self._key_of("-" * length), version)
            self._starts[length] = key[: len(key) - length]
        return self._starts[length]


def _contents(values: Sequence[bytes | None]) -> list[bytes | None]:
    return [Value.FromString(value or b"").bytes_val or None for value in values]
