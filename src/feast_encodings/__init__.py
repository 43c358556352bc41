"""Leak-free, versioned target encodings for Feast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feast_encodings.errors import (
    DataError,
    DefinitionError,
    DriftError,
    EncodingError,
    RequestError,
    StorageError,
    VersionError,
)

if TYPE_CHECKING:
    from feast_encodings.definitions import *  # noqa: F403
    from feast_encodings.plugin import *  # noqa: F403

__all__ = [  # noqa: F405
    "HORIZONS",
    "Code",
    "Count",
    "CsvSource",
    "DataError",
    "DefinitionError",
    "DriftError",
    "DuckDBSource",
    "EncodingError",
    "EncodingProvider",
    "EncodingView",
    "Encodings",
    "Expanding",
    "Frequency",
    "KFold",
    "Key",
    "LeaveOneOut",
    "Max",
    "Mean",
    "Median",
    "Membership",
    "Min",
    "Ordered",
    "Quantile",
    "RequestError",
    "Sigmoid",
    "Std",
    "StorageError",
    "Target",
    "Version",
    "VersionError",
    "WoE",
]


def _load(name: str) -> Any:
    """Load names on first use, because importing Feast takes seconds."""
    if name in __all__:
        for package in ("definitions", "plugin"):
            module = import_module(f"{__name__}.{package}")
            if name in module.__all__:
                return getattr(module, name)
    if name[0].isupper():  # a statistic needs only its file
        from feast_encodings.definitions.statistics.base import built_in

        if name in built_in():
            return built_in()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _load
