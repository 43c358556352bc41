"""What the registry holds for an encoding view."""

import json
from contextlib import suppress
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

    #: Nothing here needs a later format.
    format: int = 1
    view: str
    encoding: StoredEncoding | None = None
    source: dict[str, Any] | None = None
    pin: Pin | None = None
    max_drift: float | None = None
    ttl: timedelta | None = None
    listable: bool = False


def dump_source(source: DataSource) -> dict[str, Any]:
    proto = source.to_proto()
    proto.data_source_class_type = f"{type(source).__module__}.{type(source).__name__}"
    proto.ClearField("meta")  # its times would make every `feast plan` show a change
    document: dict[str, Any] = json.loads(MessageToJson(proto, sort_keys=True))
    with suppress(ValueError):  # a custom source's bytes are mostly JSON, which people can read
        document["customOptions"] = {"json": json.loads(proto.custom_options.configuration)}
    return document


def source_proto(document: dict[str, Any]) -> DataSourceProto:
    proto: DataSourceProto = ParseDict(document, DataSourceProto(), ignore_unknown_fields=True)
    if "json" in (custom := document.get("customOptions", {})):
        proto.custom_options.configuration = json.dumps(custom["json"]).encode()
    return proto


def load_source(document: dict[str, Any]) -> DataSource:
    source: DataSource = DataSource.from_proto(source_proto(document))
    return source
