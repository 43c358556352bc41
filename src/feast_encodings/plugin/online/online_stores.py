"""How Feast's online stores differ, where it matters to encodings. See docs/stores.md."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

from feast import RepoConfig
from feast.infra.online_stores.helpers import get_online_store_from_config
from feast.infra.online_stores.online_store import OnlineStore

from feast_encodings.errors import DefinitionError
from feast_encodings.plugin import internals

_REFUSED = {
    "chronon": "it cannot be written to",
    "elasticsearch": "it returns ten rows at most, in an order of its own",
    "faiss": "it keeps only vectors, and only in memory",
    "hbase": "it leaves missing rows out of a reply, so that the others shift",
    "pinecone": "it drops a row of over 30 kB",
    "qdrant": "it does not read rows back by key",
    "remote": "it cannot write bytes, and is only for clients that read",
}
#: A row of 32 kB, with room to spare, in base64.
_ROW_AS_TEXT = 48_000


@dataclass(frozen=True)
class Store:
    """One online store, and a config whose `online_store` is its own."""

    feast: OnlineStore
    config: RepoConfig

    @cached_property
    def kind(self) -> str:
        """Of Feast's own class, which a user's may extend."""
        classes = (c for c in type(self.feast).__mro__ if c.__module__.startswith("feast."))
        return next(classes).__name__.removesuffix("OnlineStore").lower()

    @property
    def is_plain_redis(self) -> bool:
        """Not a user's subclass, whose reads may do more, and not set to read by another client."""
        is_glide = getattr(self.config.online_store, "client", None) == "glide"
        is_feasts = type(self.feast).__module__.startswith("feast.")
        return self.kind == "redis" and is_feasts and not is_glide

    @property
    def expires(self) -> bool:
        settings = self.config.online_store
        if self.kind == "aerospike":  # None is the namespace's default, which may be to expire
            return bool(settings.ttl_seconds != 0)
        return bool(getattr(settings, "key_ttl_seconds", None))

    @property
    def shares_a_connection(self) -> bool:
        if self.kind == "postgresql":
            return bool(self.config.online_store.conn_type.value != "pool")
        return self.kind in ("mysql", "singlestore", "snowflake", "sqlite")

    def check(self) -> None:
        """Raises if it cannot hold a view's rows. The store is not asked."""
        settings, remedy = self.config.online_store, "Use another, such as redis or postgres."
        reason = _REFUSED.get(self.kind)
        if self.kind == "remote":
            remedy = "Apply with the feature server's own feature_store.yaml."
        if self.kind == "mysql" and settings.batch_write:
            reason, remedy = "Feast's batched writes to it fail", "Remove `batch_write`."
        if self.kind == "milvus" and (settings.varchar_max_length or _ROW_AS_TEXT) < _ROW_AS_TEXT:
            reason, remedy = "its text fields are too short", "Remove `varchar_max_length`."
        if reason:
            raise DefinitionError(
                f"the {self.kind} online store cannot hold encodings: {reason}. {remedy}"
            )


class OnlineStores:
    """A repo's online store, and under `hybrid` those behind it. Threads may share them."""

    def __init__(self, config: RepoConfig) -> None:
        self.front = Store(get_online_store_from_config(config.online_store), config)
        self.routing_tag: str | None = None
        self._behind: dict[str, Store] = {}
        if self.front.kind == "hybrid":
            self.routing_tag = config.online_store.routing_tag
            routes = internals.hybrid_routes(self.front.feast, config)
            self._behind = {name: Store(*route) for name, route in routes.items()}
        for store in (self.front, *self._behind.values()):
            if store.shares_a_connection:
                _take_turns(store.feast)

    def route(self, tags: Mapping[str, str]) -> dict[str, str]:
        """The one of a view's tags that picks its store, if any does."""
        return {name: value for name, value in tags.items() if name == self.routing_tag}

    def find(self, tags: Mapping[str, str]) -> Store | None:
        if self.routing_tag is None:
            return self.front
        return self._behind.get(tags.get(self.routing_tag, "").lower())

    def of(self, tags: Mapping[str, str]) -> Store:
        if store := self.find(tags):
            return store
        raise DefinitionError(
            f"the hybrid online store routes by the tag '{self.routing_tag}'. Give the view that "
            f"tag, with one of: {', '.join(self._behind)}."
        )


def _take_turns(store: OnlineStore) -> None:
    """Threads that share a connection get each other's replies, or end each other's transactions.
    The lock is on the store itself, so that it covers ordinary views too."""
    lock = threading.RLock()

    def locked(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*args: Any, **options: Any) -> Any:
            with lock:
                return method(*args, **options)

        return call

    for name in internals.CONNECTED_METHODS:
        setattr(store, name, locked(getattr(store, name)))
