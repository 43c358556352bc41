"""Building SQL text. The engine names its own columns; sources escape users' text here."""

from collections.abc import Mapping
from textwrap import dedent, indent


def chain(steps: Mapping[str, str]) -> str:
    """One query from named steps. Each may read those before it, and the last is the result."""
    *earlier, (_, last) = ((name, dedent(sql).strip()) for name, sql in steps.items())
    named = ",\n".join(f"{name} AS (\n{indent(sql, '  ')}\n)" for name, sql in earlier)
    return f"WITH {named}\n{last}" if earlier else last


def stacked(*queries: str) -> str:
    """The rows of each query in turn. Use it in place of UNION ALL, whose parts DuckDB reads in an
    order that changes from run to run, and with it the last bit of any sum. OFFSET fixes it."""
    parts = "\nUNION ALL\n".join(dedent(query).strip() for query in queries)
    return f"SELECT * FROM (\n{indent(parts, '  ')}\n) OFFSET 0"


def select_list(columns: Mapping[str, str]) -> str:
    return ", ".join(name if sql == name else f"{sql} AS {name}" for name, sql in columns.items())


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(value: object) -> str:
    match value:
        case bool() | int() | float():
            return repr(value)
        case list() | tuple():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return f"{{{', '.join(f'{literal(k)}: {literal(v)}' for k, v in value.items())}}}"
    return "'" + str(value).replace("'", "''") + "'"


def floor_divide(value: str, divisor: int) -> str:
    """DuckDB's own division rounds towards zero."""
    if divisor == 1:
        return value
    return f"(({value}) // {divisor} - CAST(({value}) % {divisor} < 0 AS BIGINT))"
