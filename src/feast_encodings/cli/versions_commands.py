"""build, promote, rollback, take-over, live and versions."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from feast_encodings.cli.output import json_option, print_json, print_table
from feast_encodings.cli.repo import Repo

if TYPE_CHECKING:
    from feast_encodings.lifecycle.settings import Engine
    from feast_encodings.plugin import Version


@click.command()
@click.argument("view")
@click.option(
    "--cutoff",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="Use the labels before this ISO 8601 time (UTC if it has no zone). Default: now.",
)
@click.option("--engine", type=click.Choice(["duckdb", "spark"]), help="Default: the repo's.")
@click.option("--promote", "also_promote", is_flag=True, help="Make the version live.")
@json_option
@click.pass_obj
def build(
    repo: Repo,
    view: str,
    cutoff: datetime | None,
    engine: "Engine | None",
    also_promote: bool,
    as_json: bool,
) -> None:
    """Build a version of VIEW from its source."""
    with repo.encodings() as encodings:
        version = encodings.build(view, cutoff, engine=engine)
        if also_promote:
            encodings.promote(view, version.id)
    _report(view, version, "is live" if also_promote else "is built", as_json)
    if not as_json:
        rows = version.rows
        skipped = "".join(f"; skipped {count:,} ({why})" for why, count in rows.skipped.items())
        click.echo(f"Read {rows.read:,} rows; used {rows.used:,}{skipped}.")


@click.command()
@click.argument("view")
@click.argument("version")
@click.option(
    "--max-drift",
    type=click.FloatRange(0),
    help="Hold it back if it is further than this from the live one. With inf, never.",
)
@json_option
@click.pass_obj
def promote(repo: Repo, view: str, version: str, max_drift: float | None, as_json: bool) -> None:
    """Make VERSION of VIEW live."""
    with repo.encodings() as encodings:
        promoted = encodings.promote(view, version, max_drift=max_drift)
    _report(view, promoted, "is live", as_json)


@click.command()
@click.argument("view")
@json_option
@click.pass_obj
def rollback(repo: Repo, view: str, as_json: bool) -> None:
    """Return VIEW to the version that was live before."""
    with repo.encodings() as encodings:
        version = encodings.rollback(view)
    _report(view, version, "is live again", as_json)


@click.command()
@click.argument("view")
@click.argument("version")
@click.option("--from", "path", required=True, help="The other deployment's `path`.")
@click.option("--project", help="Its project, if that differs.")
@json_option
@click.pass_obj
def copy(
    repo: Repo, view: str, version: str, path: str, project: str | None, as_json: bool
) -> None:
    """Take VERSION of VIEW from another deployment, without building it again."""
    with repo.encodings() as encodings:
        copied = encodings.copy(view, version, path, project=project)
    _report(view, copied, "was copied", as_json)


@click.command("take-over")
@click.argument("view")
@json_option
@click.pass_obj
def take_over(repo: Repo, view: str, as_json: bool) -> None:
    """Go on from this repo's versions of VIEW, after the folder was lost or restored."""
    with repo.encodings() as encodings:
        other = encodings.take_over(view)
    if as_json:
        print_json({"view": view, "online": other})
    elif other:
        click.echo(f"{view}: {other} stays online until the next materialize or promote.")
    else:
        click.echo(f"{view}: there is nothing to take over.")


@click.command()
@click.argument("view")
@json_option
@click.pass_obj
def live(repo: Repo, view: str, as_json: bool) -> None:
    """Show which version of VIEW is live."""
    with repo.encodings() as encodings:
        version = encodings.live(view)
    _report(view, version, "is live", as_json)


@click.command()
@click.argument("view")
@json_option
@click.pass_obj
def versions(repo: Repo, view: str, as_json: bool) -> None:
    """List the versions of VIEW, oldest first."""
    with repo.encodings() as encodings:
        found, current = encodings.versions(view), encodings.live(view)
    if as_json:
        print_json([{**v.model_dump(mode="json"), "live": v == current} for v in found])
        return
    print_table(
        ["version", "live", "cutoff (UTC)", "labels", "built (UTC)", "fingerprint"],
        (
            [
                v.id,
                "live" if v == current else "",
                v.cutoff,
                v.rows.used,
                v.created_at,
                v.fingerprint[:12],
            ]
            for v in found
        ),
    )


def _report(view: str, version: "Version | None", state: str, as_json: bool) -> None:
    if as_json:
        print_json(version)
    elif version is None:
        click.echo(f"{view}: no version {state}.")
    else:
        click.echo(f"{view}: {version.id} {state}, with labels before {version.cutoff}.")


COMMANDS = [build, promote, rollback, copy, take_over, live, versions]
