"""Taking a version from one archive to another, so that one pin means the same in both."""

from feast_encodings.errors import VersionError
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import Version, number_of


def copy(origin: Archive, version_id: str, view: LiveView) -> Version:
    """Each file is checked as it is read, and the manifest comes last."""
    if (version := origin.find(version_id)) is None:
        raise VersionError(
            f"{origin.folder.path} has no {version_id!r}. Check the path and the id."
        )
    if version.identified(origin.pages.pieces(version)).content != version.content:
        raise VersionError(f"the manifest of {version.id} was changed. Restore it from a backup.")
    archive, ledger, tables = view.archive, view.publisher.ledger, origin.tables_of(version)
    with archive.leases.writing() as lease:
        held, served = archive.find(version.id), {span.version for span in ledger.spans()}
        was_used = version.id in served or number_of(version.id) <= ledger.head().reserved
        if held.content == version.content if held else not was_used:
            for done, table in enumerate(tables):
                view.publisher.progress(f"Copying {version.id}", done, len(tables))
                archive.tables.put_bytes(memoryview(origin.tables.content(table)), table.rows)
            archive.check_kept(version.model_copy(update={"id": ""}), lease)
            if (held := archive.adopt(version)).content == version.content:
                return held
    raise VersionError(
        f"{version.id} means other values here, so one pin could not mean the same in both places. "
        "Copy to a view that builds no versions of its own, or copy a version with a higher id."
    )
