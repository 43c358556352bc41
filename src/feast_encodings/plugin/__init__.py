"""The only package that knows Feast."""

from feast_encodings.plan.membership import Membership
from feast_encodings.plugin.data_sources import CsvSource, DuckDBSource
from feast_encodings.plugin.encodings import Encodings
from feast_encodings.plugin.provider import EncodingProvider
from feast_encodings.plugin.registration import applying  # noqa: F401 (it hooks into Feast)
from feast_encodings.plugin.registration.view import EncodingView
from feast_encodings.versions.manifest import Version

__all__ = [
    "CsvSource",
    "DuckDBSource",
    "EncodingProvider",
    "EncodingView",
    "Encodings",
    "Membership",
    "Version",
]
