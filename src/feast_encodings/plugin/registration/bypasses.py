"""The ways in which Feast can come to an encoding view without our provider.

Its offline server calls the offline store directly, and is sent to the provider here. A process
with another provider would read nulls from a table that is not the view's, and gets an error.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from feast.base_feature_view import BaseFeatureView
from feast.infra.passthrough_provider import PassthroughProvider
from feast.offline_server import OfflineServer

from feast_encodings.plugin import internals

#: Given a provider, if one is known, it raises if that cannot answer for one of the views.
Check = Callable[[object, Iterable[BaseFeatureView]], None]


class _ThroughProvider:
    """Stands in for a server's offline store. A provider hands ordinary views on to its own."""

    def __init__(self, server: Any) -> None:
        self._store, self._provider = vars(server)["offline_store"], server.store.provider

    def get_historical_features(self, **request: Any) -> Any:
        return self._provider.get_historical_features(**request)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def close_bypasses(check: Check) -> None:
    internals.before_stock_reads(lambda views: check(None, views))
    for name, argument in (
        ("get_historical_features", "feature_views"),
        ("materialize_single_feature_view", "feature_view"),
    ):
        setattr(
            PassthroughProvider, name, _checked(getattr(PassthroughProvider, name), argument, check)
        )
    OfflineServer.offline_store = property(  # type: ignore[assignment]
        _ThroughProvider, lambda server, store: vars(server).update(offline_store=store)
    )


def _checked(method: Callable[..., Any], argument: str, check: Check) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(provider: PassthroughProvider, *args: Any, **options: Any) -> Any:
        views = args[1] if len(args) > 1 else options[argument]
        check(provider, views if isinstance(views, list) else [views])
        return method(provider, *args, **options)

    return wrapper
