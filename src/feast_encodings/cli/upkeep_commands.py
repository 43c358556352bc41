"""status, show, history, verify, export and gc."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from feast_encodings.cli.output import json_option, print_json, print_table, version_option
from feast_encodings.cli.repo import Repo

if TYPE_CHECKING:
    from feast_encodings.lifecycle.upkeep import Status


@click.command()
@click.argument("views", nargs=-1)
@click.option("--check", is_flag=True, help="Exit with 1 if a view has expired or is not served.")
@json_option
@click.pass_obj
def status(repo: Repo, views: tuple[str, ...], check: bool, as_json: bool) -> None:
    """Show what is live for VIEWS, or for all, and what has moved on since."""
    with repo.encodings() as encodings:
        found = [encodings.status(view) for view in views or encodings.views()]
    if as_json:
        print_json(found)
    else:
        rows = (
            [s.view, s.live, s.cutoff, s.age, s.every, ", ".join(_notes(s)) or "up to date"]
            for s in found
        )
        print_table(["view", "live", "cutoff (UTC)", "age", "every", "state"], rows)
    if check and not all(each.ok for each in found):
        raise SystemExit(1)


def _notes(status: "Status") -> list[str]:
    notes = {
        "nothing live": status.live is None,
        f"online store has {status.online or 'nothing'}": status.online != status.live,
        "followed": status.is_followed,
        "online from another path": not status.knows_online,
        "expired" if status.expired else "stale": status.stale or status.expired,
        "source changed": status.source_changed,
        "source may have changed": status.live and status.source_changed is None,
        "definition changed": status.definition_changed,
    }
    return [note for note, applies in notes.items() if applies]


@click.command()
@click.argument("view")
@click.argument("version", required=False)
@json_option
@click.pass_obj
def show(repo: Repo, view: str, version: str | None, as_json: bool) -> None:
    """Describe VERSION of VIEW, or the live one."""
    with repo.encodings() as encodings:
        found = encodings.show(view, version)
    if as_json:
        print_json(found)
        return
    definition = found.definition
    facts: list[list[object]] = [
        ["cutoff (UTC)", found.cutoff],
        ["built (UTC)", found.created_at],
        ["source", found.source.name],
        ["target", definition.target.summary],
        ["scheme", definition.scheme.summary],
        ["where", definition.where],
        ["features", ", ".join(feature.name for feature in definition.features)],
        ["rows read", found.rows.read],
        ["rows used", found.rows.used],
    ]
    facts += [[f"rows skipped: {why}", count] for why, count in found.rows.skipped.items()]
    facts += [[f"categories of {' x '.join(v.columns)}", v.rows] for v in found.values]
    facts += [
        [f"unseen: {name}", value]
        for v in found.values
        for name, value in v.fallbacks.items()
        if ":" not in name
    ]
    facts += [
        [f"information value: {name}", value] for name, value in found.information_value.items()
    ]
    print_table([view, found.id], facts)


@click.command()
@click.argument("view")
@json_option
@click.pass_obj
def history(repo: Repo, view: str, as_json: bool) -> None:
    """Show which version of VIEW was live when."""
    with repo.encodings() as encodings:
        changes = encodings.history(view)
    if as_json:
        print_json(changes)
    else:
        print_table(["from (UTC)", "live", "by"], ([c.at, c.version, c.action] for c in changes))


@click.command()
@click.argument("view")
@click.argument("version", required=False)
@json_option
@click.pass_obj
def verify(repo: Repo, view: str, version: str | None, as_json: bool) -> None:
    """Check the checksums of VIEW, and its online values. Exits with 1 on a problem."""
    with repo.encodings() as encodings:
        result = encodings.verify(view, version)
    if as_json:
        print_json(result)
    else:
        whole = f"{view}: {len(result.versions):,} versions and {result.files:,} files are whole."
        click.echo("\n".join(result.problems) or whole)
    raise SystemExit(0 if result.ok else 1)


@click.command()
@click.argument("view")
@version_option
@click.option("--key", help="One key, by the name that starts its features. Default: all.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="A .parquet or .csv file.",
)
@json_option
@click.pass_obj
def export(
    repo: Repo, view: str, version: str | None, key: str | None, output: Path, as_json: bool
) -> None:
    """Write the values of a version of VIEW to a file."""
    with repo.encodings() as encodings:
        rows = encodings.export(view, output, version=version, key=key).num_rows
    if as_json:
        print_json({"path": output, "rows": rows})
    else:
        click.echo(f"Wrote {rows:,} categories to {output}.")


@click.command()
@click.argument("views", nargs=-1)
@click.option(
    "--keep",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="Spare this many of the newest.",
)
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    default=0,
    metavar="DAYS",
    help="Spare those built since.",
)
@click.option(
    "--replayable",
    type=click.FloatRange(0),
    default=0,
    metavar="DAYS",
    help="Spare those that were live since.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@json_option
@click.pass_obj
def gc(
    repo: Repo,
    views: tuple[str, ...],
    keep: int,
    older_than: float,
    replayable: float,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove old versions of VIEWS, or of all. Live and pinned ones always stay."""
    with repo.encodings() as encodings:
        results = [
            encodings.gc(
                view,
                keep=keep,
                older_than=timedelta(days=older_than),
                replayable=timedelta(days=replayable),
                dry_run=dry_run,
            )
            for view in views or encodings.views(pins=False)
        ]
    if as_json:
        print_json(results)
        return
    for result in results:
        verb, versions = "would remove" if dry_run else "removed", ", ".join(result.versions)
        files = f"{result.files:,} files ({result.bytes / 1e6:,.1f} MB)"
        if result.postponed:
            click.echo(f"{result.view}: in use by a build, so left for later.")
        else:
            click.echo(f"{result.view}: {verb} {versions or 'no version'} and {files}.")


COMMANDS = [status, show, history, verify, export, gc]
