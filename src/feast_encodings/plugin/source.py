"""How an encoding view is known in the registry, and where Feast is told to treat it apart."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import lru_cache

import pandas as pd
from feast import FeatureStore, FeatureView, RepoConfig, ValueType
from feast.base_feature_view import BaseFeatureView
from feast.data_source import DataSource
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto

from feast_encodings.errors import DefinitionError, RequestError, about
from feast_encodings.lifecycle.pushing import checked
from feast_encodings.plugin import internals
from feast_encodings.plugin.registration import presentation
from feast_encodings.plugin.registration.bypasses import close_bypasses
from feast_encodings.plugin.registration.declaration import Declaration
from feast_encodings.plugin.registration.keyless import keep_keyless
from feast_encodings.plugin.registration.pushes import route_pushes
from feast_encodings.plugin.registration.stateless import keep_stateless
from feast_encodings.plugin.workspace import Workspace

PROVIDER_LINE = "provider: feast_encodings.EncodingProvider"


class EncodingSource(DataSource):
    """Shows a view's real source, and makes a process that loads the view import the plugin.

    Feast has no other hook: its offline server never loads the provider, and `push` does so too
    late. Registries name this class by its path, so it cannot move.
    """

    def __init__(self, proto: DataSourceProto) -> None:
        super().__init__(name=proto.name, timestamp_field=proto.timestamp_field)
        self.proto = proto

    def __eq__(self, other: object) -> bool:
        """Never equal to the real source, or it could push that out of a set of sources."""
        return isinstance(other, EncodingSource) and self.name == other.name

    __hash__ = DataSource.__hash__

    @classmethod
    def of(cls, declaration: Declaration) -> "EncodingSource":
        proto = presentation.source(declaration)
        if not declaration.listable:  # Feast loads a class only for this type
            proto.type = DataSourceProto.CUSTOM_SOURCE
            proto.data_source_class_type = f"{__name__}.{cls.__name__}"
        return cls(proto)

    def validate(self, config: RepoConfig) -> None:
        """Its view is checked as a whole."""

    @staticmethod
    def source_datatype_to_feast_value_type() -> Callable[[str], ValueType]:
        return ValueType.__getitem__

    def source_type(self) -> DataSourceProto.SourceType.ValueType:
        return DataSourceProto.CUSTOM_SOURCE

    @staticmethod
    def from_proto(data_source: DataSourceProto) -> "EncodingSource":
        return EncodingSource(copy(data_source))

    def _to_proto_impl(self) -> DataSourceProto:
        return copy(self.proto)


def declaration_of(view: BaseFeatureView) -> Declaration | None:
    """None for an ordinary view."""
    document = _document_of(view)
    return _parsed(document, view.name) if document else None


def is_encoding(view: BaseFeatureView) -> bool:
    """True also of a view that only a later release can read."""
    return bool(_document_of(view))


def _document_of(view: BaseFeatureView) -> str | None:
    if document := view.tags.get(presentation.DEFINITION):
        return document
    # Release 0.1.0 kept it in the source. Every read comes here, and isinstance would be slow.
    source = getattr(view, "batch_source", None)
    is_ours = type(source) is EncodingSource
    return source.proto.custom_options.configuration.decode() if source and is_ours else None


@lru_cache(1 << 12)
def _parsed(document: str, view: str) -> Declaration:
    return Declaration.parse(document.encode(), f"the registry's entry '{view}'")


def workspace_of(provider: object, view: str) -> Workspace:
    workspace = getattr(provider, "workspace", None)
    if not isinstance(workspace, Workspace):
        raise DefinitionError(
            f"Encoding view '{view}' needs the plugin's provider. In feature_store.yaml, put this "
            f"line in place of any other provider:\n\n{PROVIDER_LINE}\n"
        )
    return workspace


def _take_push(store: FeatureStore, name: str, rows: pd.DataFrame, allow_cache: bool) -> bool:
    """Every view of the push source checks the rows, so that none keeps what another refuses."""
    found = filter(None, map(declaration_of, store.list_feature_views(allow_cache=allow_cache)))
    sources = {
        d.view: (d, d.encoding.push_source) for d in found if d.encoding and d.encoding.push_source
    }
    if name not in sources:
        return False
    workspace, tables = workspace_of(store.provider, name), {}
    for view, (declaration, source) in sources.items():
        if source == sources[name][1]:
            with about(view):
                renamed = rows.rename(columns=(declaration.source or {}).get("fieldMapping", {}))
                tables[view] = checked(renamed, workspace.intake(declaration, store.project))
    if len(rows):
        with about(name):
            workspace.publisher(sources[name][0], store.project).archive.pushed.append(tables[name])
    return True


def _check_provider(provider: object, views: Iterable[BaseFeatureView]) -> None:
    for view in filter(declaration_of, views):
        workspace_of(provider, view.name)


def _monitored(views: list[FeatureView], is_named: bool) -> list[FeatureView]:
    if is_named and (found := next(filter(declaration_of, views), None)):
        raise RequestError(
            f"'{found.name}' is an encoding view, whose source has labels and no features for "
            "Feast to monitor. Use `feast-encodings drift`, or monitor its feature service's log."
        )
    return [view for view in views if not declaration_of(view)]


# Feast imports this module to load a view's source, before it makes the view.
keep_stateless(is_encoding)
keep_keyless(is_encoding)
internals.choose_monitored(_monitored)
route_pushes(_take_push)
close_bypasses(_check_provider)
