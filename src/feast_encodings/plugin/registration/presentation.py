"""An encoding view in Feast's own terms: what its UI, lineage and `describe` show."""

import json

from feast import FeatureView
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.plugin.registration.declaration import Declaration, source_proto

#: The tag that holds the declaration. The others are only for people.
DEFINITION = "encoding.definition"
_SHOWN = ("encoding.keys", "encoding.target", "encoding.scheme")
#: Keeps a key from being taken for an entity or a column. So a reader without the plugin finds
#: neither and fails, where it would else serve nulls, or a column that has a feature's name.
KEY_SUFFIX = " (encoded)"
_CUSTOM = DataSourceProto.CUSTOM_SOURCE


def description(declaration: Declaration) -> str:
    if pin := declaration.pin:
        return f"Version {pin.version} of {pin.view}."
    assert declaration.encoding
    keys, target, scheme = _summary(declaration.encoding)
    return f"Encodes {keys} from {source(declaration).name}, against {target}, under {scheme}."


def tags(declaration: Declaration, encoding: Encoding | None) -> dict[str, str]:
    shown = dict(zip(_SHOWN, _summary(encoding), strict=True)) if encoding else {}
    # With spaces, at which the UI can wrap it. Without, it pushes the features off the page.
    return shown | {DEFINITION: json.dumps(json.loads(declaration.to_bytes()))}


def own_tags(view: FeatureView) -> dict[str, str]:
    """Those that the user wrote."""
    return {name: text for name, text in view.tags.items() if name not in (*_SHOWN, DEFINITION)}


def entities(encoding: Encoding) -> list[str]:
    columns = dict.fromkeys(map(encoding.column_for, encoding.key_columns))
    return [column + KEY_SUFFIX for column in columns]


def source(declaration: Declaration) -> DataSourceProto:
    """The real one, or a pin's version, in a form that Feast can load without the plugin."""
    if pin := declaration.pin:
        name = f"{pin.view}@{pin.version}"
        proto = DataSourceProto(name=name, type=_CUSTOM, timestamp_field="event_timestamp")
    else:
        proto = source_proto(declaration.source or {})
    if proto.type == _CUSTOM:  # its options would show as base64
        proto.type, proto.file_options.uri = DataSourceProto.BATCH_FILE, proto.name
    return proto


def _summary(encoding: Encoding) -> tuple[str, str, str]:
    keys = ", ".join(" x ".join(key.grouping) for key in encoding.keys)
    return keys, str(encoding.target), str(encoding.scheme)
