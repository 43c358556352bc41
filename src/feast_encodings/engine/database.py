"""Runs SQL on Arrow tables in DuckDB."""

import os
import tempfile
import uuid
from functools import cache

import duckdb
import pyarrow as pa

from feast_encodings.engine.sql import Dialect
from feast_encodings.errors import DefinitionError, EncodingError


class Database:
    """Each query has one thread, so that float sums repeat exactly; queries run side by side."""

    dialect = Dialect()

    def __init__(self, memory_limit: int | None = None) -> None:
        spill = os.path.join(tempfile.gettempdir(), f"feast-encodings-{uuid.uuid4().hex}")
        self._connection = duckdb.connect(
            config={
                "threads": 1,
                "temp_directory": spill,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                **({"memory_limit": f"{memory_limit}B"} if memory_limit else {}),
            }
        )
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")

    def query(self, sql: str, **tables: pa.Table) -> pa.Table:
        with self._connection.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            try:
                return cursor.execute(sql).to_arrow_table()
            except duckdb.Error as error:
                raise EncodingError(f"{error}\nThe query was:\n{sql}") from None

    def passing(self, rows: pa.Table, condition: str) -> pa.Array:
        """The positions of the rows that meet a user's `where`."""
        numbered = rows.append_column("__position", pa.arange(0, rows.num_rows))
        try:
            parsed = duckdb.SQLExpression(condition)
            with self._connection.cursor() as cursor:
                found = cursor.from_arrow(numbered).filter(parsed).select("__position")
                return found.to_arrow_table().column(0).combine_chunks()
        except duckdb.Error as error:
            raise DefinitionError(
                f"where={condition!r} failed. Write one DuckDB condition on the source's "
                f"columns. {error}"
            ) from None


@cache
def _shared(memory_limit: int | None, process: int) -> Database:
    return Database(memory_limit)


def shared_database(memory_limit: int | None = None) -> Database:
    """One for each process: opening one takes longer than a small query."""
    return _shared(memory_limit, os.getpid())
