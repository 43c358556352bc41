"""Whether a `where` can pick other rows from the same data when it runs again."""

import re
from collections.abc import Collection
from functools import cache

from feast_encodings.common.database import shared_database

# These read the clock, but DuckDB's catalog lists them as consistent, or as keywords not at all.
_UNLISTED = {
    "age",
    "current_localtime",
    "current_localtimestamp",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
}


def is_volatile(condition: str, columns: Collection[str]) -> bool:
    """A false alarm only costs reading the source again, so the condition need not be parsed.

    >>> is_volatile("at > ago(INTERVAL 3 DAY)", ["at"]), is_volatile("age > 17", ["age"])
    (True, False)
    """
    called = set(re.findall(r'(\w+)"?\s*\(', condition.lower()))
    words = _words(condition) - {column.lower() for column in columns}
    return not _volatile_functions().isdisjoint(called | words)


@cache
def _volatile_functions() -> set[str]:
    functions = shared_database().query(
        """SELECT function_name, macro_definition FROM duckdb_functions()
           WHERE stability <> 'CONSISTENT' OR macro_definition IS NOT NULL"""
    )
    bodies = list(zip(*functions.to_pydict().values(), strict=True))
    volatile = _UNLISTED | {name for name, body in bodies if body is None}
    while more := {name for name, body in bodies if _words(body or "") & volatile} - volatile:
        volatile |= more  # macros that call a volatile function
    return volatile


def _words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))
