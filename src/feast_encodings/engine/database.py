"""Runs SQL on Arrow tables in DuckDB."""

import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import duckdb
import pyarrow as pa

from feast_encodings.engine.sql import Dialect
from feast_encodings.errors import DefinitionError, EncodingError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Database:
    """Each query has one thread, so that float sums repeat exactly; queries run side by side."""

    dialect = Dialect()

    def __init__(self, memory_limit: str | None = None) -> None:
        self._spill = tempfile.TemporaryDirectory(prefix="feast-encodings-")
        self._connection = duckdb.connect(
            config={
                "threads": 1,
                "temp_directory": self._spill.name,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                **({"memory_limit": memory_limit} if memory_limit else {}),
            }
        )
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._spill.cleanup()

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


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """DuckDB, Arrow and NumPy release the interpreter lock, so threads use every core."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))
