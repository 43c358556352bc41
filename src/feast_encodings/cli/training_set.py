"""training-set and replay: features for rows of any number."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from feast_encodings.cli.csv_option import csv_option
from feast_encodings.cli.output import json_option, print_json
from feast_encodings.cli.repo import Repo


def _in_and_out(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        csv_option,
        click.option("--overwrite", is_flag=True, help="Replace the output if it exists."),
        click.option(
            "--output",
            "-o",
            type=click.Path(path_type=Path),
            required=True,
            help="A .parquet file.",
        ),
        click.option("--entities", "-e", required=True, help="Parquet or CSV rows, or a SELECT."),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("view")
@_in_and_out
@json_option
@click.pass_obj
def replay(repo: Repo, /, view: str, entities: str, as_json: bool, **options: Any) -> None:
    """Give each row the features that VIEW served at its time, and their version."""
    with repo.encodings() as encodings:
        encodings.replay(view, entities, **options)
    if as_json:
        print_json({"path": options["output"]})
    else:
        click.echo(f"Wrote {options['output']}.")


@click.command("training-set")
@click.argument("features", nargs=-1, required=True)
@_in_and_out
@click.option("--full-feature-names", is_flag=True, help="Name columns view__feature.")
@click.option("--no-pin", is_flag=True, help="Build no version to reproduce it from.")
@json_option
@click.pass_obj
def training_set(
    repo: Repo,
    features: tuple[str, ...],
    entities: str,
    output: Path,
    full_feature_names: bool,
    overwrite: bool,
    no_pin: bool,
    csv_options: dict[str, Any],
    as_json: bool,
) -> None:
    """Write a training set in bounded memory.

    FEATURES are views and view:feature references, or one feature service.
    """
    with repo.encodings() as encodings:
        versions = encodings.training_set(
            features,
            entities,
            output,
            full_feature_names=full_feature_names,
            overwrite=overwrite,
            csv_options=csv_options,
            pin=not no_pin,
        )
    if as_json:
        print_json({"path": output, "versions": versions, "membership": versions.membership})
    else:
        used = ", ".join(
            f"{view} ({version or 'its source'})" for view, version in versions.items()
        )
        click.echo(f"Wrote {output}, from {used}.")
        for view, rows in versions.membership.items():
            click.echo(
                f"{view}: {rows.held_out:,} rows held out, {rows.not_members:,} not members."
            )
