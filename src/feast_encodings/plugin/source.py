"""The data source that carries a declaration, because FeatureView subclasses do not survive the
registry. Registries name this class by its path, so it cannot move."""

from collections.abc import Callable, Iterable
from functools import cached_property

import pandas as pd
from feast import FeatureStore, FeatureView, RepoConfig, ValueType
from feast.base_feature_view import BaseFeatureView
from feast.data_source import DataSource
from feast.errors import FeatureViewNotFoundException
from feast.feature_view import DUMMY_ENTITY_ID
from feast.infra.provider import get_provider
from feast.protos.feast.core.DataSource_pb2 import DataSource as DataSourceProto

from feast_encodings.errors import DefinitionError, RequestError, about
from feast_encodings.lifecycle.pushing import checked
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin import internals
from feast_encodings.plugin.registration.bypasses import close_bypasses
from feast_encodings.plugin.registration.declaration import Declaration, Pin
from feast_encodings.plugin.registration.pushes import route_pushes
from feast_encodings.plugin.registration.stateless import keep_stateless
from feast_encodings.plugin.workspace import Workspace

PROVIDER_LINE = "provider: feast_encodings.EncodingProvider"


class EncodingSource(DataSource):
    def __init__(self, *, name: str, document: bytes, tags: dict[str, str] | None = None) -> None:
        """`tags` are the view's, for the check at apply. They are not stored."""
        super().__init__(name=name, timestamp_field="event_timestamp", tags=tags)
        self.document = document

    @classmethod
    def of(cls, declaration: Declaration, tags: dict[str, str] | None = None) -> "EncodingSource":
        origin = declaration.pin.view if declaration.pin else (declaration.source or {}).get("name")
        name = f"{declaration.view}__from__{origin}"
        return cls(name=name, document=declaration.to_bytes(), tags=tags)

    @property
    def description(self) -> str:
        return self.declaration.description

    @description.setter
    def description(self, text: str) -> None:
        """Feast sets it, and it follows from the document."""

    @cached_property
    def declaration(self) -> Declaration:
        return Declaration.parse(self.document, f"the registry's entry '{self.name}'")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EncodingSource) and self.document == other.document

    def __hash__(self) -> int:
        return hash(self.name)

    def validate(self, config: RepoConfig) -> None:
        workspace_of(get_provider(config), self.declaration.view)

    def get_table_column_names_and_types(self, config: RepoConfig) -> Iterable[tuple[str, str]]:
        """Feast's last call before it changes the registry, so this is where a view is checked."""
        workspace = workspace_of(get_provider(config), self.declaration.view)
        if self.declaration.pin:
            with about(self.declaration.view):
                self._record_content(self.declaration.pin, workspace)
        view = workspace.open(self.declaration, config.project)
        with about(view.name):
            if config.online_store:
                workspace.stores.of(self.tags).check()
            encoding = view.encoding
            if isinstance(view, LiveView) and not internals.source_validation_skipped():
                view.recipe.check()
        return [(DUMMY_ENTITY_ID, "STRING"), *((f.name, "DOUBLE") for f in encoding.features)]

    def _record_content(self, pin: Pin, workspace: Workspace) -> None:
        """A pin keeps the content that it was first applied with."""
        config, name = workspace.config, self.declaration.view
        try:
            earlier = declaration_of(
                FeatureStore(str(workspace.repo), config).get_feature_view(name)
            )
        except FeatureViewNotFoundException:
            earlier = None
        asked = self.declaration.model_copy(update={"pin": Pin(view=pin.view, version=pin.version)})
        was = earlier.pin if earlier else None
        is_same = was and (was.view, was.version) == (pin.view, pin.version)
        view = workspace.open(
            earlier if earlier and is_same else asked, config.project, tags=self.tags
        )
        assert isinstance(view, PinnedView)
        version = view.checked() if is_same else view.live()
        recorded = pin.model_copy(update={"content": version.content})
        self.declaration = asked.model_copy(update={"pin": recorded})
        self.document = self.declaration.to_bytes()

    @staticmethod
    def source_datatype_to_feast_value_type() -> Callable[[str], ValueType]:
        return ValueType.__getitem__

    def source_type(self) -> DataSourceProto.SourceType.ValueType:
        return DataSourceProto.CUSTOM_SOURCE

    @staticmethod
    def from_proto(data_source: DataSourceProto) -> "EncodingSource":
        return EncodingSource(
            name=data_source.name, document=data_source.custom_options.configuration
        )

    def _to_proto_impl(self) -> DataSourceProto:
        return DataSourceProto(
            name=self.name,
            type=DataSourceProto.CUSTOM_SOURCE,
            data_source_class_type=f"{__name__}.EncodingSource",
            timestamp_field=self.timestamp_field,
            description=self.description,
            custom_options=DataSourceProto.CustomSourceOptions(configuration=self.document),
        )


# Feast imports this module to load such a view, before it sets the view's state.
keep_stateless(EncodingSource)


def declaration_of(view: BaseFeatureView) -> Declaration | None:
    """None for an ordinary view."""
    source = getattr(view, "batch_source", None)
    # Every online read comes here, and isinstance is slow for an abstract class.
    return source.declaration if type(source) is EncodingSource else None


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


internals.choose_monitored(_monitored)
route_pushes(_take_push)
close_bypasses(_check_provider)
