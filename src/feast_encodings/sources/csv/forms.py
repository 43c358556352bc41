"""The forms that the text in a CSV column can have, and the type that each one gives.

A column takes the first type that all its values fit, so the order of each list is the rule.
"""

import re
from dataclasses import dataclass, replace
from itertools import product

import pyarrow as pa

from feast_encodings.common.sql import literal
from feast_encodings.labels.timestamps import CLOCK, DAY, INFINITY, ZONE
from feast_encodings.sources.csv.options import CsvOptions


@dataclass(frozen=True)
class Form:
    """`sql`, `test` and `unless` are SQL on the cell's `value`."""

    datatype: pa.DataType
    sql: str
    #: Holds for every value of a column in this form.
    test: str = "true"
    #: If this holds for every value too, the column is ambiguous and not in this form.
    unless: str = "false"


TEXT = Form(pa.string(), "value")

#: Spaces around a number or a time mean nothing.
_BARE = "nullif(trim(value), '')"
_INTEGER = "(0|-?[1-9][0-9]*)"
#: With more than 15 digits before the point, it is an id that a float would round.
_DECIMAL = r"-?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:-?inf(inity)?|nan)"
_ANY_CLOCK = f"({CLOCK}({ZONE})?)?"
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")


def key_forms() -> list[Form]:
    """Those that lose nothing of what is written, so that no two keys become one."""
    return [
        _cast(pa.int64(), "BIGINT", "value", _matches("value", rf"{_INTEGER}(\.0)?")),
        _cast(pa.bool_(), "BOOLEAN", "value", "lower(value) IN ('true', 'false')"),
        _cast(pa.float64(), "DOUBLE", "value", "TRY_CAST(value AS DOUBLE)::VARCHAR = value"),
        TEXT,
    ]


def number_forms(options: CsvOptions) -> list[Form]:
    return [
        _cast(pa.float64(), "DOUBLE", _number(options)),
        _cast(pa.bool_(), "BOOLEAN", _BARE),
    ]


def time_forms(options: CsvOptions) -> list[Form]:
    """Times that no type of timestamp holds, such as infinity, stay text for the engine."""
    return [*_timestamps(options), *text_time_forms(options)]


def text_time_forms(options: CsvOptions) -> list[Form]:
    iso = _or_blank(f"{_iso(_ANY_CLOCK)} OR {_matches(_BARE, INFINITY)}")
    forms = [*_formatted(options), Form(pa.string(), _BARE, iso)]
    return [replace(form, datatype=pa.string()) for form in forms]


def other_forms(options: CsvOptions) -> list[Form]:
    """Those that keep each value: 12.50 is a number, but 007 and +31201234567 are not."""
    number = _number(options)
    return [
        _cast(pa.int64(), "BIGINT", number, _matches(number, _INTEGER)),
        _cast(pa.float64(), "DOUBLE", number, _matches(number, _DECIMAL)),
        _cast(pa.bool_(), "BOOLEAN", _BARE, f"lower({_BARE}) IN ('true', 'false')"),
        _cast(pa.date32(), "DATE", _BARE, _matches(_BARE, DAY)),
        *_timestamps(options),
        TEXT,
    ]


def _cast(datatype: pa.DataType, name: str, text: str, test: str = "true") -> Form:
    casts = f"{test} AND TRY_CAST({text} AS {name}) IS NOT NULL"
    return Form(datatype, f"CAST({text} AS {name})", f"({text} IS NULL OR {casts})")


def _matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def _or_blank(test: str) -> str:
    return f"({_BARE} IS NULL OR {test})"


def _number(options: CsvOptions) -> str:
    """The value with a decimal point, and with no marks between thousands."""
    text, point = _BARE, options.get("decimal_separator", ".")
    if mark := options.get("thousands"):
        grouped = _matches(
            text, rf"-?\d+({re.escape(mark)}\d\d\d?)*{re.escape(mark)}\d\d\d(\D\d*)?"
        )
        text = f"CASE WHEN {grouped} THEN replace({text}, {literal(mark)}, '') ELSE {text} END"
    if point == ".":
        return text
    return f"translate({text}, {literal(point + '.')}, {literal('.' + point)})"


def _iso(after_day: str) -> str:
    return f"{_matches(_BARE, DAY + after_day)} AND TRY_CAST({_BARE}[:10] AS DATE) IS NOT NULL"


def _timestamps(options: CsvOptions) -> list[Form]:
    """ISO times leave DuckDB as text, for `parse_times`. They stay naive if none has a zone."""
    forms, given = [], "".join(_given_formats(options))
    fits_in = {
        "us": r"NOT regexp_matches(value, '\.\d{7}')",
        "ns": f"{_BARE}[:4] BETWEEN '1678' AND '2261'",
    }
    for unit, zone in product(fits_in, (None, "UTC")):
        datatype = pa.timestamp(unit, zone)
        if (zone or "%z" not in given.lower()) and (unit == "ns") == ("%n" in given):
            forms += [replace(f, datatype=datatype) for f in _formatted(options)]
        iso = _iso(_ANY_CLOCK if zone else f"({CLOCK})?")
        forms.append(Form(datatype, _BARE, _or_blank(f"{iso} AND {fits_in[unit]}")))
    return forms


def _given_formats(options: CsvOptions) -> list[str]:
    return [options[name] for name in ("timestampformat", "dateformat") if name in options]


def _formatted(options: CsvOptions) -> list[Form]:
    """Times as the options describe them, or else in the one order that their numbers allow."""
    if given := _given_formats(options):
        return [_strptime(_BARE, given)]
    slashed = rf"regexp_replace({_BARE}, '^(\d\d?)[.-](\d\d?)[.-]', '\1/\2/')"
    day, month, year, dotted = (
        _strptime(slashed, [order + clock for clock in _CLOCKS])
        for order in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%Y.%m.%d")
    )
    return [replace(day, unless=month.test), replace(month, unless=day.test), year, dotted]


def _strptime(text: str, formats: list[str]) -> Form:
    # %Y also takes a year of two digits, which could as well be the day.
    test = _or_blank(f"year(try_strptime({text}, {literal(formats)})) > 999")
    return Form(pa.timestamp("us"), f"strptime({text}, {literal(formats)})", test)
