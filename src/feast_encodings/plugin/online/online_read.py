"""One online request that includes encodings."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from feast import FeatureService, FeatureView, ValueType
from feast.feature_view import DUMMY_ENTITY_ID, DUMMY_ENTITY_VAL
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry
from feast.online_response import OnlineResponse
from feast.protos.feast.types.Value_pb2 import RepeatedValue, Value
from feast.type_map import feast_value_type_to_python_type

from feast_encodings.definitions import limits
from feast_encodings.errors import RequestError, VersionError, about
from feast_encodings.plugin.internals import Features, Resolution, StockRead, metrics_are_on
from feast_encodings.plugin.online import metrics
from feast_encodings.plugin.online.response import EncodingResponse, Native, Vector, append_columns
from feast_encodings.plugin.references import check_unversioned, column_name
from feast_encodings.plugin.registration.declaration import Declaration, Pin
from feast_encodings.plugin.source import declaration_of
from feast_encodings.plugin.workspace import Workspace
from feast_encodings.serving.age import is_expired
from feast_encodings.serving.layout import Pointer
from feast_encodings.serving.reader import Answer, Columns
from feast_encodings.versions.manifest import number_of

EntityRows: TypeAlias = (
    list[dict[str, Any]] | Mapping[str, Sequence[Any] | Sequence[Value] | RepeatedValue]
)
#: An encoding view, the features that are asked of it, and its declaration.
Requested: TypeAlias = tuple[FeatureView, list[str], Declaration]


def encodings_in(resolution: Resolution) -> list[Requested]:
    return [(view, f, found) for view, f in resolution.views if (found := declaration_of(view))]


@dataclass
class OnlineRequest:
    workspace: Workspace
    store: OnlineStore
    registry: BaseRegistry
    project: str
    features: Features
    resolution: Resolution
    encodings: list[Requested]
    entity_rows: EntityRows
    full_names: bool
    with_versions: bool

    def __post_init__(self) -> None:
        if isinstance(self.features, FeatureService) and self.features.precompute_online:
            raise RequestError(
                f"feature service '{self.features.name}' has encodings, which cannot be "
                "precomputed for keys that were never seen. Remove precompute_online."
            )
        self._columns = _as_columns(self.entity_rows)
        self._mixed = self.resolution.on_demand or len(self.encodings) < len(self.resolution.views)
        self._answers: list[Answer] = []

    def run(self) -> EncodingResponse:
        while pending := self._pending():
            view, features, _ = pending
            with about(view.name):
                reader = self.workspace.reader(view.name, view.tags)
                self._answers.append(reader.read(features, self._keys_of(view)))
        if stock := self._stock_read():
            stock.read()
        return self._respond(stock)

    async def run_async(self) -> EncodingResponse:
        if self._mixed and not self.store.async_supported.read:
            return await asyncio.to_thread(self.run)
        while pending := self._pending():
            view, features, _ = pending
            with about(view.name):
                reader = self.workspace.reader(view.name, view.tags)
                self._answers.append(await reader.read_async(features, self._keys_of(view)))
        if stock := self._stock_read():
            await stock.read_async()
        return self._respond(stock)

    def of_server(self, response: OnlineResponse) -> OnlineResponse:
        """A feature server's answer with its metadata, from which the versions are taken."""
        metadata = response.proto.metadata.feature_view_metadata
        numbers = {each.name: each.version for each in metadata}
        vars(response)["encoding_versions"] = {
            view.name: f"v{numbers[view.projection.name_to_use()]}" for view, *_ in self.encodings
        }
        if not self.with_versions:
            del metadata[:]
        return response

    def _pending(self) -> Requested | None:
        """The next view to read. If a flip came between two aliases of one, all are read anew."""
        if len(self._answers) > 1:
            read = zip(self.encodings, self._answers, strict=False)
            states = {(view.name, each.pointer.version, each.cutoff) for (view, _, _), each in read}
            if len(states) > len({name for name, _, _ in states}):
                self._answers = []
        done = len(self._answers)
        return self.encodings[done] if done < len(self.encodings) else None

    def _keys_of(self, view: FeatureView) -> Columns:
        check_unversioned(view)

        def column(name: str) -> Sequence[Any]:
            name = view.projection.join_key_map.get(name, name)
            if name not in self._columns:
                raise RequestError(f"the entity rows have no '{name}', which is a key. Add it.")
            return self._columns[name]

        return column

    def _key_names(self) -> list[str]:
        """The request's columns that encodings read, in its order."""
        used = {
            view.projection.join_key_map.get(name, name)
            for (view, _, _), answer in zip(self.encodings, self._answers, strict=True)
            for name in answer.columns
        }
        return [name for name in self._columns if name in used]

    def _stock_read(self) -> StockRead | None:
        if not self._mixed:
            return None
        # Feast fails on nulls and mixed types, so it gets no key that only encodings need.
        shared = set(self.resolution.request_data)
        for view, _ in self.resolution.views:
            if _is_ordinary(view):
                names = [*view.entities, *(column.name for column in view.entity_columns)]
                shared.update(view.projection.join_key_map.get(name, name) for name in names)
        ours = set(self._key_names()) - shared
        columns = {name: values for name, values in self._columns.items() if name not in ours}
        rows = len(next(iter(self._columns.values())))
        return StockRead(
            self.store,
            self.workspace.config,
            self.registry,
            self.project,
            self.features,
            columns or {DUMMY_ENTITY_ID: [DUMMY_ENTITY_VAL] * rows},
            _is_ordinary,
            self.with_versions,
        )

    def _respond(self, stock: StockRead | None) -> EncodingResponse:
        keys = self._key_names()
        found: dict[str, Native | Vector] = {name: Native(self._columns[name]) for name in keys}
        types: dict[str, ValueType] = {}
        double = ValueType.DOUBLE
        versions, cutoffs, metadata = {}, {}, []
        for (view, _, declaration), answer in zip(self.encodings, self._answers, strict=True):
            alias = view.projection.name_to_use()
            if declaration.pin:
                _check_pin(view, declaration.pin, answer.pointer)
            if metrics_are_on():
                metrics.record(view.name, answer)
            versions[view.name], cutoffs[view.name] = answer.pointer.version, answer.cutoff
            if self.with_versions:
                metadata.append((alias, number_of(answer.pointer.version)))
            scheme = answer.contents.definition.scheme
            expired = not declaration.pin and is_expired(answer.cutoff, scheme, declaration.ttl)
            for name, values in answer.values.items():
                found[full := f"{alias}__{name}"] = Native(values, answer.cutoff, expired)
                types[full] = double
        if stock:
            names = stock.response.metadata.feature_names.val
            echoed = {*self._columns, *self.resolution.join_keys.values()} - {DUMMY_ENTITY_ID}
            keys = list(dict.fromkeys([*(name for name in names if name in echoed), *keys]))
            if self.resolution.on_demand:
                append_columns(stock.response, {n: c for n, c in found.items() if n not in names})
                stock.transform()
            found = dict(zip(names, stock.response.results, strict=True)) | found
            types |= stock.types
            metadata += [(m.name, m.version) for m in stock.response.metadata.feature_view_metadata]

        columns = {name: found[name] for name in keys}
        for ref in self.resolution.refs:
            name, full = column_name(ref, self.full_names), column_name(ref, True)
            columns[name] = found[full]
            if full in types:
                types[name] = types[full]
            else:
                types.pop(name, None)
        return EncodingResponse(
            columns, types, versions, cutoffs, metadata if self.with_versions else []
        )


def _is_ordinary(view: FeatureView) -> bool:
    return declaration_of(view) is None


def _check_pin(view: FeatureView, pin: Pin, pointer: Pointer) -> None:
    """A pin that was applied anew with another id may be ahead of this server's registry."""
    if pin.version == pointer.version and len({pin.content, pointer.content} - {None, ""}) > 1:
        raise VersionError(
            f"Encoding view '{view.name}': the online store has other values for {pin.version} "
            "than were pinned. Run `feast materialize-incremental` with the pin's own `path`."
        )


def _as_columns(rows: EntityRows) -> dict[str, list[Any]]:
    if isinstance(rows, list):
        if not rows or any(row.keys() != rows[0].keys() for row in rows):
            raise RequestError("pass at least one entity row, and the same keys in each.")
        rows = {name: [row[name] for row in rows] for name in rows[0]}
    columns = {name: _as_list(name, values) for name, values in rows.items()}
    lengths = set(map(len, columns.values()))
    if max(lengths, default=0) > limits.ROWS_IN_ONLINE_REQUEST:
        raise RequestError(
            f"an online request may have {limits.ROWS_IN_ONLINE_REQUEST:,} rows. Split it, or use "
            "get_historical_features."
        )
    if len(lengths) > 1:
        raise RequestError("the entity columns differ in length. Give each a value for every row.")
    return columns


def _as_list(name: str, values: Sequence[Any] | RepeatedValue) -> list[Any]:
    if isinstance(values, str):
        raise RequestError(f"'{name}' is one string. Pass a list with a value for each row.")
    if isinstance(values, pd.Series) and values.dtype == np.float32:
        values = values.to_numpy()  # as Python's floats, rounded ids would pass for exact ones
    column = values.val if isinstance(values, RepeatedValue) else values
    return [feast_value_type_to_python_type(v) if type(v) is Value else v for v in column]
