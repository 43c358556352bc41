"""Printing results, for people or as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
version_option = click.option("--version", help="Default: the live one.")


def print_json(document: Any) -> None:
    from pydantic_core import to_jsonable_python

    click.echo(json.dumps(to_jsonable_python(document), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_text(cell)) for cell in row))  # Text, so that [x] is not markup
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def _text(cell: object) -> str:
    match cell:
        case None:
            return "-"
        case datetime():
            return f"{cell:%Y-%m-%d %H:%M:%S}"
        case timedelta():
            return str(timedelta(seconds=round(cell.total_seconds())))
        case float():
            return f"{cell:.6g}"
        case int() if not isinstance(cell, bool):
            return f"{cell:,}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))
