"""The Python API for versions."""

from datetime import datetime

from feast import FeatureStore, FeatureView

from feast_encodings.errors import RequestError, about
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.source import declaration_of, workspace_of
from feast_encodings.versions.manifest import Version


class Encodings:
    """Builds, promotes and rolls back the versions of a store's encoding views.

    Each method takes an applied view, or its name.
    """

    def __init__(self, store: FeatureStore, *, progress: Progress = silent) -> None:
        self._store, self._progress = store, progress

    def build(self, view: str | FeatureView, cutoff: datetime | None = None) -> Version:
        """A version from the labels before `cutoff`, by default now. It is not live yet.

        The cutoff is capped at now and, under `Expanding`, rounded down to a multiple of `every`.
        The same definition, data and cutoff give the existing version.
        """
        opened = self._unpinned(view)
        with about(opened.name):
            if cutoff is not None and not isinstance(cutoff, datetime):
                raise RequestError(f"the cutoff must be a datetime, not {cutoff!r}.")
            return opened.build(cutoff)

    def promote(self, view: str | FeatureView, version: str | Version) -> Version:
        """Write a version to the online store, and make it the live one."""
        opened = self._unpinned(view)
        with about(opened.name):
            found = opened.publisher.archive.get(
                version.id if isinstance(version, Version) else version
            )
            opened.publisher.promote(found)
            return found

    def rollback(self, view: str | FeatureView) -> Version:
        """Return to the version that was live before this one. Again goes further back."""
        opened = self._unpinned(view)
        with about(opened.name):
            return opened.publisher.rollback()

    def live(self, view: str | FeatureView) -> Version | None:
        opened = self._open(view)
        with about(opened.name):
            return opened.live()

    def versions(self, view: str | FeatureView) -> list[Version]:
        """Oldest first."""
        opened = self._open(view)
        with about(opened.name):
            if isinstance(opened, PinnedView):
                return [opened.live()]
            archive = opened.publisher.archive
            return [archive.get(version_id) for version_id in archive.ids()]

    def _open(self, view: str | FeatureView) -> LiveView | PinnedView:
        name = view if isinstance(view, str) else view.name
        declarations = filter(None, map(declaration_of, self._store.list_feature_views()))
        known = {declaration.view: declaration for declaration in declarations}
        if name not in known:
            raise RequestError(
                f"'{name}' is not an encoding view in the registry, which has: "
                f"{', '.join(sorted(known)) or 'none'}. Check the name, or run `feast apply`."
            )
        workspace = workspace_of(self._store.provider, name)
        return workspace.open(known[name], self._store.project, self._progress)

    def _unpinned(self, view: str | FeatureView) -> LiveView:
        opened = self._open(view)
        if isinstance(opened, PinnedView):
            raise RequestError(
                f"'{opened.name}' is pinned to {opened.version_id} and never changes. "
                f"Name '{opened.publisher.archive.view}' in its place."
            )
        return opened
