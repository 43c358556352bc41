"""What `feast plan` and `feast apply` do with encoding views before they change the registry."""

from feast import FeatureStore, FeatureView
from feast.data_source import DataSource
from feast.errors import FeatureViewNotFoundException

from feast_encodings.errors import DefinitionError, about
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin import internals
from feast_encodings.plugin.registration.declaration import Declaration, Pin, load_source
from feast_encodings.plugin.registration.presentation import DEFINITION
from feast_encodings.plugin.registration.view import DeclaredView
from feast_encodings.plugin.source import EncodingSource, declaration_of, workspace_of
from feast_encodings.plugin.workspace import Workspace


def _prepare(store: FeatureStore, sources: list[DataSource], views: list[FeatureView]) -> None:
    """Check each view, and put its real source among the project's, unless one has its name."""
    sources[:] = _others(sources)
    for view in sorted(views, key=lambda view: view.name):
        if isinstance(view, DeclaredView):
            workspace = workspace_of(store.provider, view.name)
            with about(view.name):
                _check(view, store, workspace)
            if document := view.declaration.source:
                real = load_source(document)
                if all(real.name.lower() != source.name.lower() for source in sources):
                    sources.append(real)
        elif (copied := declaration_of(view)) and copied.view != view.name:
            raise DefinitionError(
                f"'{view.name}' has the tag '{DEFINITION}' of encoding view '{copied.view}', and "
                "would be taken for it. Remove that tag."
            )


def _others(sources: list[DataSource]) -> list[DataSource]:
    return [source for source in sources if not isinstance(source, EncodingSource)]


def _check(view: DeclaredView, store: FeatureStore, workspace: Workspace) -> None:
    config, declaration = store.config, view.declaration
    if config.online_store:
        workspace.stores.of(view.tags).check()
    if declaration.pin:
        declaration = _with_content(view, declaration.pin, store, workspace)
    opened = workspace.open(declaration, store.project, tags=view.tags)
    if not isinstance(opened, LiveView):
        view.declare(declaration, opened.encoding)
    elif config.offline_store.type != "remote" and not internals.source_validation_skipped():
        opened.recipe.check()


def _with_content(
    view: DeclaredView, pin: Pin, store: FeatureStore, workspace: Workspace
) -> Declaration:
    """A pin keeps the content that it was first applied with."""
    try:
        earlier = declaration_of(store.get_feature_view(view.name))
    except FeatureViewNotFoundException:
        earlier = None

    def pinned(content: str | None) -> Declaration:
        to = Pin(view=pin.view, version=pin.version, content=content)
        return view.declaration.model_copy(update={"pin": to})

    was = earlier.pin if earlier else None
    is_same = was and (was.view, was.version) == (pin.view, pin.version)
    asked = pinned(was.content if was and is_same else None)
    opened = workspace.open(asked, store.project, tags=view.tags)
    assert isinstance(opened, PinnedView)
    return pinned((opened.checked() if is_same else opened.live()).content)


internals.before_applying(_prepare, _others)
