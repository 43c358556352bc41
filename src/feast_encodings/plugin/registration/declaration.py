"""What the registry holds for an encoding view."""

import json
from datetime import timedelta
from typing import Any

from feast.data_source import DataSource
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto
from google.protobuf.json_format import MessageToJson, ParseDict

from feast_encodings.versions.record import Part, Record, StoredEncoding


class Pin(Part):
    view: str
    version: str
    #: Filled in by `feast apply`, and kept by every later one.
    content: str | None = None


class Declaration(Record):
    """Either a definition with its Feast source, or a pin."""

    #: Servers of any release read the registry, and nothing here needs a later format.
    format: int = 1
    view: str
    encoding: StoredEncoding | None = None
    source: dict[str, Any] | None = None
    pin: Pin | None = None
    max_drift: float | None = None
    ttl: timedelta | None = None

    @property
    def description(self) -> str:
        """For people, in Feast's UI and `describe`."""
        if self.pin:
            return f"Version {self.pin.version} of {self.pin.view}."
        encoding = self.encoding
        assert encoding
        keys = ", ".join(" x ".join(key.grouping) for key in encoding.keys)
        source = (self.source or {}).get("name")
        return f"Encodes {keys} from {source}, against {encoding.target}, under {encoding.scheme}."


def dump_source(source: DataSource) -> dict[str, Any]:
    proto = source.to_proto()
    proto.data_source_class_type = f"{type(source).__module__}.{type(source).__name__}"
    proto.ClearField("meta")  # its times would make every `feast plan` show a change
    document: dict[str, Any] = json.loads(MessageToJson(proto, sort_keys=True))
    return document


def load_source(document: dict[str, Any]) -> DataSource:
    source: DataSource = DataSource.from_proto(
        ParseDict(document, DataSourceProto(), ignore_unknown_fields=True)
    )
    return source
