"""Looking after a view in production: status, history, verify, gc."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial

from feast_encodings.common import scratch
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.errors import EncodingError, VersionError
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.serving.age import is_expired
from feast_encodings.versions.manifest import Version
from feast_encodings.versions.record import Part


class Status(Part):
    view: str
    live: str | None = None
    #: The version that the online store serves. It differs from `live` after a crash or a flush.
    online: str | None = None
    #: Of what is served: the live version's, or a follower's if that is later.
    cutoff: datetime | None = None
    #: Whether a follower is running, and no rollback has paused it.
    is_followed: bool = False
    age: timedelta | None = None
    every: timedelta | None = None
    #: Whether a materialize now would have a later cutoff. False for views with no `every`.
    stale: bool = False
    #: Whether its values are served as OUTSIDE_MAX_AGE.
    expired: bool = False
    #: False if what is online was put there from another archive, or from a later state of this.
    knows_online: bool = True
    #: None if the source cannot tell without being read.
    source_changed: bool | None = None
    definition_changed: bool = False

    @property
    def ok(self) -> bool:
        """Whether the live version is being served, and has not expired."""
        is_served = self.live is not None and self.online == self.live and self.knows_online
        return is_served and not self.expired


class Change(Part):
    at: datetime
    action: str
    version: str | None


class Verification(Part):
    view: str
    versions: list[str]
    files: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems


class Collected(Part):
    view: str
    dry_run: bool
    #: True if nothing was removed because a build or a promotion is running.
    postponed: bool = False
    versions: list[str] = []  # noqa: RUF012
    files: int = 0
    bytes: int = 0


def status(view: LiveView | PinnedView) -> Status:
    pointer = view.publisher.online()
    found = Status(
        view=view.name,
        online=pointer.version if pointer else None,
        knows_online=pointer is None or view.publisher.knows(pointer),
    )
    if (live := view.live()) is None:
        return found
    now, streamed = datetime.now(UTC), view.publisher.streamed(pointer) if pointer else None
    cutoff = streamed or live.cutoff
    found = found.model_copy(update={"live": live.id, "cutoff": cutoff, "age": now - cutoff})
    if isinstance(view, PinnedView):
        return found.model_copy(update={"source_changed": False})
    scheme = view.encoding.scheme
    every = scheme.every if isinstance(scheme, Expanding) else None
    try:
        fingerprint = view.recipe.fingerprint
    except EncodingError:
        fingerprint = "unreadable"
    changes = {
        "is_followed": view.archive.leases.has_follower()
        and not view.publisher.ledger.head().is_set_back,
        "every": every,
        "stale": bool(every)
        and now - cutoff - getattr(scheme, "lag", timedelta(0)) >= (every or timedelta(0)),
        "expired": is_expired(cutoff, live.definition.scheme, view.ttl),
        "source_changed": fingerprint and fingerprint != live.source.fingerprint,
        "definition_changed": live.definition != view.encoding,
    }
    return found.model_copy(update=changes)


def history(view: LiveView | PinnedView) -> list[Change]:
    return [
        Change(at=each.at, action=each.action, version=each.live.version if each.live else None)
        for each in view.publisher.ledger.changes()
    ]


def verify(view: LiveView | PinnedView, version_id: str | None) -> Verification:
    """Every file's checksum, and every online row against the version's own table."""
    archive, problems, checked = view.archive, [], set()
    ids = [view.version_id] if isinstance(view, PinnedView) else archive.ids()
    for each in (ids := [archive.get(version_id).id] if version_id else ids):
        try:
            tables = archive.tables_of(
                view.live() if isinstance(view, PinnedView) else archive.get(each)
            )
        except VersionError as error:
            problems.append(str(error))
            continue
        for table in (table for table in tables if table.sha256 not in checked):
            checked.add(table.sha256)
            try:
                archive.tables.content(table)
            except VersionError as error:
                problems.append(f"{each}: {error}")
    try:
        view.publisher.check_online()
    except VersionError as error:
        problems.append(str(error))
    live = None if problems else view.publisher.live()
    if live and live.id in ids and not view.publisher.is_whole(live):
        problems.append(
            f"{live.id}: the online store differs from the version's tables. Run "
            "`feast materialize-incremental` to restore it."
        )
    return Verification(view=view.name, versions=ids, files=len(checked), problems=problems)


def collect(
    view: LiveView,
    pins: Sequence[PinnedView],
    keep: int,
    older_than: timedelta | None,
    replayable: timedelta | None,
    dry_run: bool,
) -> Collected:
    """It writes nothing but empty files until it has made room, so it runs on a full disk."""
    archive = view.archive
    with nullcontext(None) if dry_run else archive.leases.collecting() as lease:
        if not (lease or dry_run):
            return Collected(view=view.name, dry_run=dry_run, postponed=True)
        spared = [pin.version_id for pin in pins]
        if replayable:
            since, spans = datetime.now(UTC) - replayable, view.publisher.ledger.spans()
            spared += [s.version for s in spans if s.version and (not s.end or s.end > since)]
        old, files = _unneeded(view, spared, keep, older_than)
        if lease:
            steps: list[Callable[[], object]] = [
                # First, so that a crash leaves no version without its files.
                partial(archive.remove, old),
                *(partial(archive.tables.folder.remove, [name]) for name in files),
                archive.remove_scraps,
                scratch.remove_abandoned,
                *(each.publisher.ledger.trim for each in (view, *pins)),
            ]
            for step in steps:
                if not lease.is_fresh:  # paused for so long that a writer may have started
                    return Collected(view=view.name, dry_run=dry_run, postponed=True)
                step()
    return Collected(
        view=view.name,
        dry_run=dry_run,
        versions=[v.id for v in old],
        files=len(files),
        bytes=sum(files.values()),
    )


def _unneeded(
    view: LiveView, spared: Collection[str], keep: int, older_than: timedelta | None
) -> tuple[list[Version], dict[str, int]]:
    """The versions to remove, and the sizes of the files that no other one uses."""
    archive = view.archive
    head, ids = view.publisher.ledger.head(), archive.ids()
    pins = ((archive.pins.read(name) or b"").decode() for name in archive.pins.names())
    # The newest always stays, so that no id is ever used twice.
    safe = {*spared, *pins, *head.recent, *head.rejected, *ids[-max(keep, 1) :]}
    safe |= {archive.get(newest).anchor for newest in ids[-1:]}  # the next build starts from it
    oldest, old, needed = datetime.now(UTC) - (older_than or timedelta(0)), [], set()
    for version in map(archive.get, ids):
        if version.id in safe or version.created_at > oldest:
            needed |= {table.sha256 for table in archive.tables_of(version)}
        else:
            old.append(version)
    sizes = archive.tables.folder.sizes().items()
    return old, {name: size for name, size in sizes if name.removesuffix(".parquet") not in needed}
