"""The Python API for versions."""

import importlib.util
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from feast import FeatureService, FeatureStore, FeatureView
from feast.online_response import OnlineResponse
from feast.permissions.action import AuthzedAction
from feast.permissions.security_manager import assert_permissions

from feast_encodings.analysis.audit import Audit, audit
from feast_encodings.analysis.drift import Drift, against_data, diff
from feast_encodings.analysis.explain import Explanation, explain
from feast_encodings.analysis.rank import KeyRank, rank
from feast_encodings.analysis.report import report
from feast_encodings.analysis.search import FEW_SMOOTHINGS, SMOOTHINGS, horizons_of, search
from feast_encodings.analysis.study import Study
from feast_encodings.analysis.tune import Tuning, tune
from feast_encodings.common.display import Results
from feast_encodings.definitions.model import Span, duration
from feast_encodings.errors import RequestError, VersionError, about
from feast_encodings.keys.objects import as_arrow
from feast_encodings.lifecycle import upkeep
from feast_encodings.lifecycle.copying import copy
from feast_encodings.lifecycle.export import values_table, write_table
from feast_encodings.lifecycle.follower import Follower, follow_all
from feast_encodings.lifecycle.progress import Progress, bar, silent
from feast_encodings.lifecycle.settings import Engine
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.historical.from_files import Written, write_training_set
from feast_encodings.plugin.historical.replaying import replay
from feast_encodings.plugin.online.feature_logs import log_response
from feast_encodings.plugin.registration.declaration import Declaration
from feast_encodings.plugin.source import declaration_of, workspace_of
from feast_encodings.plugin.suggestion import Suggestion
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.folder import Folder
from feast_encodings.versions.manifest import Version

ViewRef = str | FeatureView
VersionRef = str | Version
_DESCRIBE, _READ = AuthzedAction.DESCRIBE, AuthzedAction.READ_OFFLINE
_WRITE = AuthzedAction.WRITE_ONLINE


class Encodings:
    """Manages the versions of a store's encoding views.

    Each method takes an applied view, or its name. Where a version is optional, it is the live one.
    `suggest`, `rank`, `tune`, `audit` and `report` use a view as it is given, applied or not.

    Args:
        store: One whose provider is EncodingProvider.
        progress: Told each step of long work. By default, a bar appears after two seconds.

    Example:
        encodings = Encodings(FeatureStore("."))
        encodings.promote("risk", encodings.build("risk"))
    """

    def __init__(self, store: FeatureStore, *, progress: Progress | None = None) -> None:
        self.store, self._progress = store, progress

    def views(self, *, pins: bool = True) -> list[str]:
        return sorted(name for name, each in self._declarations().items() if pins or not each.pin)

    def build(
        self, view: ViewRef, cutoff: datetime | None = None, *, engine: Engine | None = None
    ) -> Version:
        """A version from the labels before `cutoff`, by default now. It is not live yet.

        The cutoff is capped at now and, under `Expanding`, rounded down to a multiple of `every`.
        The same definition, data and cutoff give the existing version.
        """
        with self._unpinned(view, _WRITE) as opened:
            if cutoff is not None and not isinstance(cutoff, datetime):
                raise RequestError(f"the cutoff must be a datetime, not {cutoff!r}.")
            return opened.build(cutoff, engine)

    def promote(
        self, view: ViewRef, version: VersionRef, *, max_drift: float | None = None
    ) -> Version:
        """Write a version to the online store, and make it the live one.

        Raises DriftError past `max_drift`, which defaults to the view's, or if the version has lost
        over half of the live one's labels. `max_drift=math.inf` overrides both.
        """
        with self._unpinned(view, _WRITE) as opened:
            return opened.promote(_id(version), max_drift)

    def rollback(self, view: ViewRef) -> Version:
        """Return to the version that was live before this one. Again goes further back."""
        with self._unpinned(view, _WRITE) as opened:
            return opened.rollback()

    def take_over(self, view: ViewRef) -> str | None:
        """Let this repo's `path` replace what another, or a later state of it, put online.

        It changes nothing online by itself. Gives the id of that version, or None if there is none.
        """
        with self._open(view, _WRITE) as opened:
            pointer = opened.publisher.take_over()
            return pointer.version if pointer else None

    def copy(
        self, view: ViewRef, version: str, path: str | Path, *, project: str | None = None
    ) -> Version:
        """Take a version from another deployment's `path`, under its own id. It is not live yet.

        `project` is that deployment's, if it differs.
        """
        with self._unpinned(view, _WRITE) as opened:
            folder = Folder.at(str(path), opened.settings.storage_options)
            origin = Archive(opened.name, folder / (project or self.store.project) / opened.name)
            return copy(origin, version, opened)

    def live(self, view: ViewRef) -> Version | None:
        with self._open(view, _DESCRIBE) as opened:
            return opened.live()

    def versions(self, view: ViewRef) -> Results[Version]:
        """Oldest first."""
        with self._open(view, _DESCRIBE) as opened:
            if isinstance(opened, PinnedView):
                return Results([opened.live()])
            return Results(map(opened.archive.get, opened.archive.ids()))

    def show(self, view: ViewRef, version: VersionRef | None = None) -> Version:
        with self._open(view, _DESCRIBE) as opened:
            return _version(opened, version)

    def status(self, view: ViewRef) -> upkeep.Status:
        """What is live, how old it is, and whether the source or the definition has moved on."""
        with self._open(view, _DESCRIBE) as opened:
            return upkeep.status(opened)

    def history(self, view: ViewRef) -> Results[upkeep.Change]:
        """Each change of the live version, oldest first."""
        with self._open(view, _DESCRIBE) as opened:
            return Results(upkeep.history(opened))

    def verify(self, view: ViewRef, version: VersionRef | None = None) -> upkeep.Verification:
        """Check the files of one version or of all, and the online store against the live one."""
        with self._open(view, _DESCRIBE) as opened:
            return upkeep.verify(opened, _id(version) if version else None)

    def export(
        self,
        view: ViewRef,
        path: str | Path | None = None,
        *,
        version: VersionRef | None = None,
        key: str | None = None,
    ) -> pa.Table:
        """A version's values, for one key or all; also written to a .parquet or .csv `path`."""
        with self._open(view, _READ) as opened:
            table = values_table(opened.archive, _version(opened, version), key)
            if path:
                write_table(table, Path(path))
            return table

    def gc(
        self,
        view: ViewRef,
        *,
        keep: int = 10,
        older_than: Span | None = None,
        replayable: Span | None = None,
        dry_run: bool = False,
    ) -> upkeep.Collected:
        """Remove versions, and the files that only they use.

        It spares the newest `keep`, any built within `older_than`, any that were live within
        `replayable`, pinned ones, and those online.
        """
        with self._unpinned(view, _WRITE) as opened:
            workspace = workspace_of(self.store.provider, opened.name)
            views = (workspace.open(d, self.store.project) for d in self._declarations().values())
            pins = [v for v in views if isinstance(v, PinnedView) and v.archive.view == opened.name]
            built = duration("older_than", older_than or timedelta(0))
            served = duration("replayable", replayable or timedelta(0))
            return upkeep.collect(opened, pins, keep, built, served, dry_run)

    def audit(self, view: ViewRef, *, samples: int = 10) -> Audit:
        """Look for leaks in the source's own rows, and for skew between online and offline."""
        with self._unpinned(view, _READ, as_given=True) as opened:
            return audit(opened, Study.of(opened), samples)

    def explain(
        self,
        view: ViewRef,
        keys: Mapping[str, Any],
        *,
        at: datetime | None = None,
        version: VersionRef | None = None,
    ) -> Explanation:
        """Why a category has its values: as served, or as a row would see it `at` a time."""
        with self._open(view, _READ) as opened:
            return explain(opened, keys, at, _id(version) if version else None)

    def tune(
        self,
        view: ViewRef,
        *,
        smoothings: Sequence[float] | None = None,
        half_lives: Sequence[Span | None] | None = None,
        memories: Sequence[float | None] | None = None,
    ) -> Tuning:
        """The best smoothing and horizon for each key, by held-out loss."""
        with self._unpinned(view, _READ, as_given=True) as opened:
            study = Study.of(opened)
            horizons = horizons_of(
                study,
                [duration("half_lives", h) if h else None for h in half_lives or ()],
                memories,
            )
            return tune(study, search(study, smoothings or SMOOTHINGS, horizons))

    def rank(self, view: ViewRef) -> Results[KeyRank]:
        """The keys, by what each gains on held-out labels at its best horizon."""
        with self._unpinned(view, _READ, as_given=True) as opened:
            study = Study.of(opened)
            return Results(rank(study, search(study, FEW_SMOOTHINGS, horizons_of(study))))

    def suggest(
        self,
        view: ViewRef,
        *,
        inputs: Sequence[str] = (),
        row_id: str | None = None,
        seconds: float = 60,
    ) -> Suggestion:
        """The definition that predicts best, from a view's source, target and candidate keys.

        `inputs` are the source's columns that the model has beside the encodings. With `row_id`, a
        column that identifies a row, KFold is tried too. Needs the `sklearn` extra.
        """
        started = time.monotonic()
        with self._unpinned(view, _READ, as_given=True) as opened:
            if not importlib.util.find_spec("sklearn"):
                raise RequestError(
                    "suggest needs scikit-learn. Install this package's `sklearn` extra."
                )
            if not 0 < seconds < math.inf:
                raise RequestError(f"seconds={seconds!r}. Pass a number above 0.")
            from feast_encodings.analysis.suggest import suggest

            inputs = [inputs] if isinstance(inputs, str) else list(dict.fromkeys(inputs))
            progress = opened.publisher.progress
            progress("Reading the labels", 0, int(seconds))
            study = Study.of(opened, [*inputs, *filter(None, [row_id])])
            found = suggest(study, inputs, row_id, seconds, progress, started)
            return Suggestion.of(*self._find(view, as_given=True), *found)

    def diff(self, view: ViewRef, before: VersionRef, after: VersionRef) -> Drift:
        with self._open(view, _READ) as opened:
            return diff(opened.archive, _version(opened, before), _version(opened, after))

    def drift(
        self,
        view: ViewRef,
        data: str | Path | pd.DataFrame | pa.Table,
        *,
        version: VersionRef | None = None,
        csv_options: Mapping[str, Any] | None = None,
    ) -> Drift:
        """How new traffic differs from the labels of a version.

        `csv_options` say how a CSV file is written, as those of a CsvSource do.
        """
        with self._open(view, _READ) as opened:
            found = _version(opened, version)
            used = [
                name
                for name in found.definition.columns
                if name != found.definition.target.known_at
            ]
            if isinstance(data, str | Path):
                sources = workspace_of(self.store.provider, opened.name).sources
                source = sources.traffic(str(data), found.definition, csv_options)
                names = [
                    name for name in used if name in source.schema.names
                ] or source.schema.names[:1]
                table = pa.concat_tables(
                    (t for p in source.pieces for t in p.batches(names)),
                    promote_options="permissive",
                )
            elif isinstance(data, pd.DataFrame):
                table = pa.table({name: as_arrow(data[name]) for name in used if name in data})
            else:
                table = pa.table(data)
            return against_data(
                opened.archive,
                found,
                table,
                str(data) if isinstance(data, str | Path) else "the data",
            )

    def report(self, view: ViewRef, path: str | Path) -> Path:
        """Write one self-contained HTML page. Needs the `report` extra."""
        with self._unpinned(view, _READ, as_given=True) as opened:
            Path(path).write_text(report(opened, Study.of(opened)), encoding="utf-8")
            return Path(path)

    def training_set(
        self,
        features: Sequence[str],
        entities: str | Path,
        output: str | Path,
        *,
        full_feature_names: bool = False,
        overwrite: bool = False,
        csv_options: Mapping[str, Any] | None = None,
        pin: bool = True,
    ) -> Written:
        """Write features for the rows of a file or a SELECT to Parquet, in bounded memory.

        `features` are views and references, or one service. `csv_options` say how a CSV file is
        written, as those of a CsvSource do. Gives the versions that reproduce it, which the file
        records too. Without `pin`, none is built for that.
        """
        (self._progress or silent)("Writing the training set", 0, None)
        return write_training_set(
            self.store,
            partial(self._open, action=_READ),
            features,
            entities,
            Path(output),
            full_feature_names,
            overwrite,
            csv_options,
            pin,
        )

    def replay(
        self,
        view: ViewRef,
        entity_df: Any,
        *,
        output: str | Path | None = None,
        overwrite: bool = False,
        csv_options: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame | None:
        """Each row with the features of the version that was live at its time, and that version's
        id as `encoding_version`. Both are null while none was.

        `entity_df` is a frame, a file or a SELECT. With `output`, a Parquet file, the rows are
        written there in bounded memory and not returned.
        """
        with self._open(view, _READ) as opened:
            workspace = workspace_of(self.store.provider, opened.name)
            return replay(workspace, opened, entity_df, output, overwrite, csv_options)

    def follow(
        self,
        *views: ViewRef,
        commit_every: Span = "10m",
        stop: threading.Event | None = None,
        published: Callable[[str, datetime], None] = lambda view, cutoff: None,
    ) -> None:
        """Keep these views online at their latest cutoff until `stop` is set, and materialize them
        `commit_every`. By default, all that have a PushSource. `published` is told of each step."""
        pushed = [
            n for n, d in self._declarations().items() if d.encoding and d.encoding.push_source
        ]
        if not (names := [v if isinstance(v, str) else v.name for v in views] or pushed):
            raise RequestError("no view has a PushSource. Name the views to follow.")
        stop, period = stop or threading.Event(), duration("commit_every", commit_every)
        # Reading a registry anew drops what another thread is applying to it, so this has its own.
        own = FeatureStore(str(self.store.repo_path), self.store.config)

        def opened(name: str) -> LiveView:
            with Encodings(own, progress=silent)._unpinned(name, _WRITE) as view:
                return view

        each = (Follower(partial(opened, n), period, partial(published, n), stop) for n in names)
        follow_all(list(each), stop)

    def log(self, service: FeatureService | str, response: OnlineResponse) -> None:
        """Write a response, with its keys and versions, to the log of its feature service."""
        name = service if isinstance(service, str) else service.name
        found = self.store.get_feature_service(name, allow_cache=True)
        assert_permissions(found, actions=[AuthzedAction.WRITE_OFFLINE])
        log_response(self.store, found, response)

    def _declarations(self) -> dict[str, Declaration]:
        found = filter(None, map(declaration_of, self.store.list_feature_views()))
        return {declaration.view: declaration for declaration in found}

    def _find(self, view: ViewRef, *, as_given: bool) -> tuple[FeatureView, Declaration]:
        if as_given and not isinstance(view, str) and (declaration := declaration_of(view)):
            return view, declaration
        name, known = view if isinstance(view, str) else view.name, self._declarations()
        if name not in known:
            raise RequestError(
                f"'{name}' is not an encoding view in the registry, which has: "
                f"{', '.join(sorted(known)) or 'none'}. Check the name, or run `feast apply`."
            )
        return self.store.get_feature_view(name), known[name]

    @contextmanager
    def _open(
        self, view: ViewRef, action: AuthzedAction, *, as_given: bool = False
    ) -> Iterator[LiveView | PinnedView]:
        """`action` is what Feast asks of a user for the like call on an ordinary view."""
        found, declaration = self._find(view, as_given=as_given)
        assert_permissions(found, actions=[action])
        workspace = workspace_of(self.store.provider, found.name)
        with (
            about(found.name),
            nullcontext(self._progress) if self._progress else bar() as progress,
        ):
            workspace.check_is_local(reads_labels=action is _READ)
            yield workspace.open(declaration, self.store.project, progress, found.tags)

    @contextmanager
    def _unpinned(
        self, view: ViewRef, action: AuthzedAction, *, as_given: bool = False
    ) -> Iterator[LiveView]:
        with self._open(view, action, as_given=as_given) as opened:
            if isinstance(opened, PinnedView):
                raise RequestError(
                    f"it is pinned to {opened.version_id} and never changes. Name "
                    f"'{opened.archive.view}' in its place."
                )
            yield opened


def _id(version: VersionRef) -> str:
    return version.id if isinstance(version, Version) else version


def _version(view: LiveView | PinnedView, version: VersionRef | None) -> Version:
    if found := view.archive.get(_id(version)) if version else view.live():
        return found
    raise VersionError("no version is live. Name one, or run `feast materialize-incremental`.")
