"""audit, explain, suggest, tune, rank, diff, drift and report."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from feast_encodings.cli.csv_option import csv_option
from feast_encodings.cli.output import json_option, print_json, print_table, version_option
from feast_encodings.cli.repo import Repo

if TYPE_CHECKING:
    from feast_encodings.analysis.drift import Drift


@click.command()
@click.argument("view")
@click.option(
    "--samples",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="Rows to flip labels for.",
)
@json_option
@click.pass_obj
def audit(repo: Repo, view: str, samples: int, as_json: bool) -> None:
    """Look for leaks and skew in VIEW. Exits with 1 on a finding."""
    with repo.encodings() as encodings:
        result = encodings.audit(view, samples=samples)
    if as_json:
        print_json(result)
    else:
        print_table(
            ["check", "result", "detail"], ([c.name, c.result, c.detail] for c in result.checks)
        )
        click.echo()
        print_table(
            ["key", "metric", "in-sample", "held out"],
            ([o.key, o.metric, o.naive, o.held_out] for o in result.overstatements),
        )
    raise SystemExit(0 if result.ok else 1)


@click.command()
@click.argument("view")
@click.argument("pairs", nargs=-1, required=True, metavar="KEY=VALUE...")
@click.option(
    "--at",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="As a row at this time. Default: as served.",
)
@version_option
@json_option
@click.pass_obj
def explain(
    repo: Repo,
    view: str,
    pairs: tuple[str, ...],
    at: datetime | None,
    version: str | None,
    as_json: bool,
) -> None:
    """Say why a category of VIEW has its values. A KEY with no = is null."""
    keys = {
        name: value if equals else None for name, equals, value in (p.partition("=") for p in pairs)
    }
    with repo.encodings() as encodings:
        result = encodings.explain(view, keys, at=at, version=version)
    if as_json:
        print_json(result)
        return
    click.echo(f"From {result.version or 'the source'}, with labels before {result.cutoff}.")
    _print_models(result.features)


@click.command()
@click.argument("view")
@click.option(
    "--smoothing", "smoothings", type=click.FloatRange(0), multiple=True, help="A value to try."
)
@click.option(
    "--half-life",
    "hours",
    type=click.FloatRange(0),
    multiple=True,
    metavar="HOURS",
    help="One to try; 0 is no decay.",
)
@click.option(
    "--memory", "memories", type=click.FloatRange(0), multiple=True, help="One to try; 0 is none."
)
@json_option
@click.pass_obj
def tune(
    repo: Repo,
    view: str,
    smoothings: tuple[float, ...],
    hours: tuple[float, ...],
    memories: tuple[float, ...],
    as_json: bool,
) -> None:
    """Pick smoothing and horizon for each key of VIEW, by held-out loss."""
    with repo.encodings() as encodings:
        result = encodings.tune(
            view,
            smoothings=smoothings,
            half_lives=[timedelta(hours=h) or None for h in hours],
            memories=[memory or None for memory in memories],
        )
    if as_json:
        print_json(result.model_dump() | {"definition": result.definition})
        return
    click.echo(f"Squared error, {result.method}. --json has every point.")
    print_table(
        ["key", "smoothing", "horizon", "loss"],
        ([key.key, key.best.smoothing, key.best.horizon, key.best.loss] for key in result.keys),
    )
    for key in result.keys:
        for option in key.at_edge:
            flag = f"--{option.replace('_', '-')}"
            click.echo(f"{key.key}: the best {option} is at the edge of the grid. Try {flag}.")
    click.echo(f"\n{result.definition}")


@click.command()
@click.argument("view")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="COLUMN",
    help="A column that the model has beside the encodings.",
)
@click.option("--row-id", metavar="COLUMN", help="One that identifies a row, to try KFold too.")
@click.option("--seconds", default=60.0, show_default=True, help="About how long to take.")
@json_option
@click.pass_obj
def suggest(
    repo: Repo,
    view: str,
    inputs: tuple[str, ...],
    row_id: str | None,
    seconds: float,
    as_json: bool,
) -> None:
    """Find the definition that predicts best, from VIEW's source, target and keys."""
    with repo.encodings() as encodings:
        result = encodings.suggest(view, inputs=inputs, row_id=row_id, seconds=seconds)
    if as_json:
        print_json(result.evidence.model_dump() | {"code": result.code})
        return
    _print_models(result.evidence.trials)
    click.echo(f"\n{result!r}", nl=False)


@click.command()
@click.argument("view")
@json_option
@click.pass_obj
def rank(repo: Repo, view: str, as_json: bool) -> None:
    """Order the keys of VIEW by what they gain on held-out labels."""
    with repo.encodings() as encodings:
        result = encodings.rank(view)
    (print_json if as_json else _print_models)(result)


def _thresholds(command: Callable[..., None]) -> Callable[..., None]:
    for name, default, what in (
        ("change", math.inf, "relative change in an encoding"),
        ("unseen", math.inf, "unseen rate"),
        ("psi", 0.25, "PSI"),
    ):
        command = click.option(
            f"--max-{name}",
            name,
            default=default,
            show_default=True,
            help=f"Exit with 1 above this {what}.",
        )(command)
    return json_option(click.pass_obj(command))


@click.command()
@click.argument("view")
@click.argument("before")
@click.argument("after")
@_thresholds
def diff(repo: Repo, view: str, before: str, after: str, as_json: bool, **most: float) -> None:
    """Compare two versions of VIEW."""
    with repo.encodings() as encodings:
        result = encodings.diff(view, before, after)
    _print_drift(result, result.reasons(**most), as_json)


@click.command()
@click.argument("view")
@click.option("--data", required=True, metavar="FILE", help="New traffic, as Parquet or CSV.")
@csv_option
@version_option
@_thresholds
def drift(
    repo: Repo,
    view: str,
    data: str,
    csv_options: dict[str, Any],
    version: str | None,
    as_json: bool,
    **most: float,
) -> None:
    """Compare a version of VIEW with new traffic."""
    with repo.encodings() as encodings:
        result = encodings.drift(view, data, version=version, csv_options=csv_options)
    _print_drift(result, result.reasons(**most), as_json)


@click.command()
@click.argument("view")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    show_default=True,
)
@json_option
@click.pass_obj
def report(repo: Repo, view: str, output: Path, as_json: bool) -> None:
    """Write one self-contained HTML page about VIEW."""
    with repo.encodings() as encodings:
        encodings.report(view, output)
    if as_json:
        print_json({"path": output})
    else:
        click.echo(f"Wrote {output}.")


def _print_models(models: list[Any]) -> None:
    headers = [name.replace("_", " ") for name in type(models[0]).model_fields]
    print_table(headers, (list(dict(model).values()) for model in models))


def _print_drift(result: "Drift", reasons: list[str], as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump() | {"reasons": reasons})
        raise SystemExit(1 if reasons else 0)
    priors = [
        [f"prior {n}" if n else "prior", *pair]
        for n, pair in enumerate(zip(*result.priors, strict=False))
    ]
    print_table(["", result.before, result.after], [["rows", *result.rows], *priors])
    click.echo()
    print_table(
        ["key", "PSI", "unseen", "null before", "null after", "biggest change in share"],
        ([k.key, k.psi, k.unseen_rate, *k.null_rate, _movers(k.movers)] for k in result.keys),
    )
    click.echo()
    print_table(
        ["feature", "change", "relative", "biggest movers"],
        (
            [f.feature, f.change, f.relative_change, _movers(f.movers)]
            for k in result.keys
            for f in k.features
        ),
    )
    click.echo("".join(f"\nOver a threshold: {reason}." for reason in reasons))
    raise SystemExit(1 if reasons else 0)


def _movers(movers: list[Any]) -> str:
    return ", ".join(
        f"{m.category:.30} ({m.before or 0:.3g} to {m.after or 0:.3g})" for m in movers[:3]
    )


COMMANDS = [audit, explain, suggest, tune, rank, diff, drift, report]
