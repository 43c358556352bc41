"""What the registry holds for an encoding view."""

import json
from typing import Any

from feast.data_source import DataSource
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto
from google.protobuf.json_format import MessageToJson, ParseDict

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.versions.record import Part, Record


class Pin(Part):
    view: str
    version: str


class Declaration(Record):
    """Either a definition with its Feast source, or a pin."""

    view: str
    encoding: Encoding | None = None
    source: dict[str, Any] | None = None
    pin: Pin | None = None
    max_drift: float | None = None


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
