"""--csv-option, for the commands that read a file."""

import json
from contextlib import suppress
from typing import Any

import click

from feast_encodings.sources.csv.options import CommandOptions


def _parsed(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> CommandOptions:
    options = CommandOptions()
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter(f"write it as {name}=VALUE.")
        options[name] = _value(value)
    return options


def _value(text: str) -> Any:
    """Text, but for true and false, and for lists and mappings in JSON."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return json.loads(text) if text.startswith(("[", "{")) else text
    return text


csv_option = click.option(
    "--csv-option",
    "csv_options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parsed,
    help="How a CSV file is written, such as encoding=cp1252. Can be repeated.",
)
