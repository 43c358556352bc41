"""Which forms the columns of one CSV file fit, given what a definition does with them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import duckdb

from feast_encodings.errors import DataError
from feast_encodings.sources.csv import forms as csv_forms
from feast_encodings.sources.csv.forms import Form
from feast_encodings.sources.csv.header import Header, respelled
from feast_encodings.sources.csv.options import CsvOptions
from feast_encodings.sources.csv.text import CsvText

#: Most forms fail within this many rows, and need not be tried on the rest.
_FIRST_ROWS = 2048

#: A column's position, and a condition on its values.
Test = tuple[int, str]


@dataclass(frozen=True)
class Roles:
    """What a definition does with columns, by their names in the file."""

    keys: Sequence[str] = ()
    times: Sequence[str] = ()
    numbers: Sequence[str] = ()
    #: Other columns that are used by name.
    others: Sequence[str] = ()
    #: Any column that this text mentions is used too. None stands for all.
    mentioned: str | None = None

    @property
    def wanted(self) -> set[str]:
        return {*self.keys, *self.times, *self.numbers, *self.others}

    def forms(self, name: str, options: CsvOptions) -> list[Form]:
        if name in self.times:
            is_key = name in self.keys
            return csv_forms.text_time_forms(options) if is_key else csv_forms.time_forms(options)
        if name in self.keys:
            return csv_forms.key_forms()
        if name in self.numbers:
            return csv_forms.number_forms(options)
        is_used = self.mentioned is None or name.lower() in self.mentioned.lower()
        return (
            csv_forms.other_forms(options) if is_used or name in self.others else [csv_forms.TEXT]
        )


@dataclass(frozen=True)
class Inspection:
    """What one pass over a file showed. It holds none of the file's values."""

    header: Header
    #: For each column, the positions of the forms that it fits. None if it has no values.
    fits: list[list[int] | None]


def inspect(text: CsvText, roles: Roles) -> Inspection:
    header = text.header(roles.wanted)
    names = respelled(list(header.columns), roles.wanted)
    forms = [
        [csv_forms.TEXT] if declared else roles.forms(name, text.options)
        for name, declared in zip(names, header.columns.values(), strict=True)
    ]
    tests = {(n, t) for n, each in enumerate(forms) for f in each for t in (f.test, f.unless)}
    with text.rows(header) as rows:
        misfits = _misfits(rows.limit(_FIRST_ROWS), tests)
        misfits |= _misfits(rows, tests - misfits.keys())
    fits: list[list[int] | None] = []
    for column, (name, each) in enumerate(zip(names, forms, strict=True)):
        failed = {test: value for (n, test), value in misfits.items() if n == column}
        fit = [
            n for n, form in enumerate(each) if form.test not in failed and form.unless in failed
        ]
        if failed and not fit:
            if name in roles.times:
                raise _not_times(text, name, failed[each[-1].test])
            raise _not_numbers(text, name, failed[each[0].test])
        fits.append(fit if failed else None)  # "false" fails on any value
    return Inspection(header, fits)


def on_column(sql: str, column: int) -> str:
    """A form's SQL, for the cell in this column. Text in quotes is left alone."""
    return re.sub(r"('[^']*')|\bvalue\b", lambda match: match[1] or f"c{column}", sql)


def _misfits(rows: duckdb.DuckDBPyRelation, tests: Collection[Test]) -> dict[Test, str]:
    """The tests that fail, each with a value that it fails on."""
    examples = (
        on_column(f"min(CASE WHEN NOT coalesce({test}, false) THEN value END)", column)
        for column, test in tests
    )
    ((_, *found),) = rows.aggregate(", ".join(["count(*)", *examples])).fetchall()
    return {test: value for test, value in zip(tests, found, strict=True) if value is not None}


def _not_numbers(text: CsvText, name: str, example: str) -> DataError:
    spell = text.options.spell
    return DataError(
        f"column '{name}' of {text.file.path} is not all numbers: it has {example!r:.60}. For "
        "text labels, give the Target positive= or classes=. Or say how they are written, as with "
        f"{spell('decimal_separator', ',')}, `thousands`, or `nullstr` for missing ones."
    )


def _not_times(text: CsvText, name: str, example: str) -> DataError:
    remedy = text.options.spell("timestampformat", "%d/%m/%Y %H:%M")
    return DataError(
        f"column '{name}' of {text.file.path} has times such as {example!r:.60}, in a form that "
        "is ambiguous or unknown. Write them as ISO 8601, or say how they are written, as with "
        f"{remedy}, or `nullstr` for missing ones."
    )
