"""Keeps Feast from treating an encoding's keys as entities.

They stand where a view's entities do, to be shown. But a key needs no Entity, and may be null.
"""

from collections.abc import Callable
from functools import wraps

import pyarrow as pa
from feast import FeatureView
from feast.feature_logging import FeatureServiceLoggingSource
from feast.infra.registry.base_registry import BaseRegistry

from feast_encodings.plugin import internals
from feast_encodings.plugin.registration.presentation import KEY_SUFFIX


def keep_keyless(is_encoding: Callable[[FeatureView], bool]) -> None:
    """From now on, Feast does not look those entities up, and feature logs leave them out."""
    internals.skip_entities_of(is_encoding)
    stock = FeatureServiceLoggingSource.get_schema

    @wraps(stock)
    def get_schema(source: FeatureServiceLoggingSource, registry: BaseRegistry) -> pa.Schema:
        return pa.schema(f for f in stock(source, registry) if not f.name.endswith(KEY_SUFFIX))

    FeatureServiceLoggingSource.get_schema = get_schema  # type: ignore[method-assign,assignment]
