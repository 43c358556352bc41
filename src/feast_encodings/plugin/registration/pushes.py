"""Lets `push` reach an encoding view.

Before Feast hands pushed rows to a provider, it wants each of the view's features among their
columns. An encoding's rows hold labels and no features, so its three write methods are wrapped.
"""

import asyncio
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any

import pandas as pd
from feast import FeatureStore

#: Given the store, a view's name, rows and `allow_cache`: whether the rows were for it to take.
Taker = Callable[[FeatureStore, str, pd.DataFrame, bool], bool]


def route_pushes(take: Taker) -> None:
    """From now on `take` is asked first. Rows that it declines go on as they did."""
    #: A push to both stores calls two methods in turn, with one frame. This has a copy of each
    #: frame that went to the first, as its owner may fill it with other rows before the next call.
    online: dict[tuple[str, int], tuple[pd.DataFrame, object]] = {}

    def taken(
        store: FeatureStore,
        is_online: bool,
        feature_view_name: str,
        df: Any = None,
        *_: Any,
        **options: Any,
    ) -> bool:
        name = feature_view_name, id(df)
        if not is_online and name in online and online.pop(name)[0].equals(df):
            return True
        allow_cache = options.get("allow_registry_cache", True)
        was_taken = isinstance(df, pd.DataFrame) and take(store, feature_view_name, df, allow_cache)
        if was_taken and is_online:
            online[name] = df.copy(), weakref.ref(df, lambda _: online.pop(name, None))
        return was_taken

    def routed(write: Callable[..., None], is_online: bool) -> Callable[..., None]:
        @wraps(write)
        def wrapper(store: FeatureStore, *args: Any, **options: Any) -> None:
            if not taken(store, is_online, *args, **options):
                write(store, *args, **options)

        return wrapper

    write_async = FeatureStore.write_to_online_store_async

    @wraps(write_async)
    async def routed_async(store: FeatureStore, *args: Any, **options: Any) -> None:
        if not await asyncio.to_thread(taken, store, True, *args, **options):
            await write_async(store, *args, **options)

    FeatureStore.write_to_online_store = routed(FeatureStore.write_to_online_store, True)  # type: ignore[method-assign]
    FeatureStore.write_to_offline_store = routed(FeatureStore.write_to_offline_store, False)  # type: ignore[method-assign]
    FeatureStore.write_to_online_store_async = routed_async  # type: ignore[method-assign,assignment]
