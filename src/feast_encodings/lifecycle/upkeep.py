"""Looking after a view in production: status, history, verify, gc."""

from collections.abc import Collection
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

from feast_encodings.definitions.schemes import Expanding
from feast_encodings.errors import EncodingError, VersionError
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.serving.layout import POINTER_ROW, Pointer
from feast_encodings.versions.record import Part


class Status(Part):
    view: str
    live: str | None = None
    #: The version that the online store serves. It differs from `live` after a crash or a flush.
    online: str | None = None
    cutoff: datetime | None = None
    age: timedelta | None = None
    every: timedelta | None = None
    #: Whether a materialize now would have a later cutoff. False for views with no `every`.
    stale: bool = False
    #: None if the source cannot tell without being read.
    source_changed: bool | None = None
    definition_changed: bool = False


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
    (pointer,) = view.publisher.table.read([POINTER_ROW])
    online = Pointer.parse(pointer, "the online pointer").version if pointer else None
    if (live := view.live()) is None:
        return Status(view=view.name, online=online)
    now = datetime.now(UTC)
    found = Status(
        view=view.name, live=live.id, online=online, cutoff=live.cutoff, age=now - live.cutoff
    )
    if isinstance(view, PinnedView):
        return found.model_copy(update={"source_changed": False})
    scheme = view.encoding.scheme
    every = scheme.every if isinstance(scheme, Expanding) else None
    try:
        fingerprint = view.recipe.fingerprint
    except EncodingError:
        fingerprint = "unreadable"
    changes = {
        "every": every,
        "stale": bool(every)
        and now - live.cutoff - getattr(scheme, "lag", timedelta(0)) >= (every or timedelta(0)),
        "source_changed": fingerprint and fingerprint != live.source.fingerprint,
        "definition_changed": live.definition != view.encoding,
    }
    return found.model_copy(update=changes)


def history(view: LiveView | PinnedView) -> list[Change]:
    ledger = view.publisher.ledger
    entries = map(ledger.entry, range(1, ledger.head().number + 1))
    return [
        Change(at=entry.at, action=entry.action, version=entry.live.version if entry.live else None)
        for entry in entries
        if entry.action in ("promote", "rollback", "withdraw")
    ]


def verify(view: LiveView | PinnedView, version_id: str | None) -> Verification:
    """Every file's checksum, and every online row against the version's own table."""
    archive, problems, checked = view.archive, [], set()
    ids = [view.version_id] if isinstance(view, PinnedView) else archive.ids()
    for each in (ids := [archive.get(version_id).id] if version_id else ids):
        try:
            tables = archive.get(each).tables
        except VersionError as error:
            problems.append(str(error))
            continue
        for table in (table for table in tables if table.sha256 not in checked):
            checked.add(table.sha256)
            try:
                archive.tables.content(table)
            except VersionError as error:
                problems.append(f"{each}: {error}")
    live = view.publisher.ledger.head().live
    if live and live.version in ids and not problems and not view.publisher.is_whole(live):
        problems.append(
            f"{live.version}: the online store differs from the version's tables. Run "
            "`feast materialize-incremental` to restore it."
        )
    return Verification(view=view.name, versions=ids, files=len(checked), problems=problems)


def collect(
    view: LiveView, pinned: Collection[str], keep: int, older_than: timedelta | None, dry_run: bool
) -> Collected:
    archive = view.archive
    with nullcontext(True) if dry_run else archive.leases.collecting() as alone:
        if not alone:
            return Collected(view=view.name, dry_run=dry_run, postponed=True)
        head, ids = view.publisher.ledger.head(), archive.ids()
        pins = (archive.pins.read(name) or b"" for name in archive.pins.names())
        # The newest always stays, so that no id is ever used twice.
        safe = {
            *pinned,
            *(pin.decode() for pin in pins),
            *head.recent,
            *head.rejected,
            *ids[-max(keep, 1) :],
        }
        oldest, old, needed = datetime.now(UTC) - (older_than or timedelta(0)), [], set()
        for version in map(archive.get, ids):
            if version.id in safe or version.created_at > oldest:
                needed |= {table.sha256 for table in version.tables}
            else:
                old.append(version)
        files = {
            name: size
            for name, size in archive.tables.folder.sizes().items()
            if name.removesuffix(".parquet") not in needed
        }
        if not dry_run:
            archive.remove(old)  # first, so that a crash leaves no version without its files
            archive.tables.folder.remove(list(files))
    return Collected(
        view=view.name,
        dry_run=dry_run,
        versions=[v.id for v in old],
        files=len(files),
        bytes=sum(files.values()),
    )
