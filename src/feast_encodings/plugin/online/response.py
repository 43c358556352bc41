"""Online responses that skip protobuf until someone asks for it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from feast import ValueType
from feast.online_response import TIMESTAMP_POSTFIX, OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus, GetOnlineFeaturesResponse
from google.protobuf.timestamp_pb2 import Timestamp

from feast_encodings.definitions.clock import EPOCH
from feast_encodings.plugin.internals import TypedResponse

Vector = GetOnlineFeaturesResponse.FeatureVector


class Native(NamedTuple):
    """A column of Python values: a feature with its version's cutoff, or a key as it was given."""

    values: Sequence[Any]
    time: datetime = EPOCH
    is_expired: bool = False

    def write_to(self, vector: Vector) -> None:
        add, count = vector.values.add, len(self.values)
        nulls = []
        for row, value in enumerate(self.values):
            if type(value) is float and value == value:
                add(double_val=value)
            elif (field := _key_field(value)) is None:
                add()
                nulls.append(row)
            else:
                add(**field)
        status = FieldStatus.OUTSIDE_MAX_AGE if self.is_expired else FieldStatus.PRESENT
        vector.statuses.extend([status] * count)
        for row in () if self.is_expired else nulls:
            vector.statuses[row] = FieldStatus.NULL_VALUE
        time = Timestamp()
        time.FromDatetime(self.time)
        vector.MergeFromString(Vector(event_timestamps=[time]).SerializeToString() * count)


def _key_field(value: Any) -> dict[str, Any] | None:
    if isinstance(value, str):
        return {"string_val": value.encode("utf-8", "backslashreplace")}
    if pd.isna(value):
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, int) and abs(value) >= 2**63:
        return {"string_val": str(value)}
    fields = {bool: "bool_val", int: "int64_val", float: "double_val", bytes: "bytes_val"}
    return {fields[type(value)]: value} if type(value) in fields else {"string_val": str(value)}


class EncodingResponse(TypedResponse):
    """`encoding_versions` maps each encoding view to the id of its live version, and
    `encoding_cutoffs` to the cutoff that its values are as of."""

    def __init__(
        self,
        columns: Mapping[str, Native | Vector],
        types: dict[str, ValueType],
        versions: dict[str, str],
        cutoffs: dict[str, datetime],
        metadata: Sequence[tuple[str, int]],
    ) -> None:
        super().__init__(types)
        self._columns, self._types, self._metadata = columns, types, metadata
        self.encoding_versions, self.encoding_cutoffs = versions, cutoffs
        self.served_at = datetime.now(UTC)

    @cached_property
    def proto(self) -> GetOnlineFeaturesResponse:  # type: ignore[override]
        proto = as_proto(self._columns)
        for name, version in self._metadata:
            proto.metadata.feature_view_metadata.add(name=name, version=version)
        return proto

    def to_dict(self, include_event_timestamps: bool = False) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for name, column in self._columns.items():
            if not isinstance(column, Native):
                stock = OnlineResponse(as_proto({name: column}), self._types)
                result |= stock.to_dict(include_event_timestamps)
                continue
            result[name] = list(column.values)
            if include_event_timestamps:
                result[name + TIMESTAMP_POSTFIX] = [int(column.time.timestamp())] * len(
                    column.values
                )
        return result


def as_proto(columns: Mapping[str, Native | Vector]) -> GetOnlineFeaturesResponse:
    proto = GetOnlineFeaturesResponse()
    append_columns(proto, columns)
    return proto


def append_columns(
    proto: GetOnlineFeaturesResponse, columns: Mapping[str, Native | Vector]
) -> None:
    proto.metadata.feature_names.val.extend(columns)
    for column in columns.values():
        if isinstance(column, Native):
            column.write_to(proto.results.add())
        else:
            proto.results.append(column)
