"""Runs SQL on Arrow tables in DuckDB."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from feast_encodings.common import machine, scratch
from feast_encodings.common.log import logger
from feast_encodings.errors import DefinitionError, EncodingError


def connect(
    memory_limit: int | None, path: Path | str = ":memory:", **config: Any
) -> duckdb.DuckDBPyConnection:
    """A new database, in UTC, that spills to the temporary folder."""
    spill = str(scratch.home() / uuid.uuid4().hex)
    config.setdefault("threads", machine.cores())
    config |= {"temp_directory": spill, "python_enable_replacements": False}
    connection = duckdb.connect(
        path, config=config | ({"memory_limit": f"{memory_limit}B"} if memory_limit else {})
    )
    return connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")


@contextmanager
def _explained(sql: str) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise EncodingError(
            "DuckDB ran out of memory or of temporary disk. Raise `memory_limit` under `encodings` "
            f"in feature_store.yaml, or point TMPDIR at a larger disk. {error}"
        ) from None
    except duckdb.Error as error:
        raise EncodingError(f"{error}\nThe query was:\n{sql}") from None


class Database:
    """Each query has one thread, so that float sums repeat exactly; queries run side by side."""

    def __init__(self, memory_limit: int | None = None) -> None:
        self._memory_limit = memory_limit
        # With that threshold, 16-bit integers are grouped without hashing: see `grouping_type`.
        self._connection = connect(
            memory_limit, threads=1, autoinstall_known_extensions=False, perfect_ht_threshold=17
        )
        self._connection.execute("SET enable_external_access = false")

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_database, (self._memory_limit,)

    def query(self, sql: str, **tables: pa.Table) -> pa.Table:
        logger.debug("%s", sql)
        with _explained(sql), self._connection.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            return cursor.sql(sql).to_arrow_table()

    def passing(self, rows: pa.Table, condition: str) -> pa.Array:
        """The positions of the rows that meet a user's `where`."""
        logger.debug("WHERE %s", condition)
        rows = pa.table(list(map(_readable, rows.columns)), rows.column_names)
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


def grouping_type(groups: int, rows: int) -> type[np.integer[Any]]:
    """For integers below `groups`. DuckDB groups 16 bits twice as fast, after a slow start."""
    if groups <= 2**16 and rows > 500_000:
        return np.uint16
    return np.int32 if groups <= 2**31 else np.int64


def _readable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """DuckDB has no decimals of 256 bits. Those that 128 cannot hold become floats."""
    if not pa.types.is_decimal256(column.type):
        return column
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.decimal128(38, min(column.type.scale, 18)))
    return column.cast(pa.float64())


@cache
def _shared(memory_limit: int | None, process: int) -> Database:
    return Database(memory_limit)


def shared_database(memory_limit: int | None = None) -> Database:
    """One for each process: opening one takes longer than a small query."""
    return _shared(memory_limit, os.getpid())
