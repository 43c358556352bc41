"""The cores and memory that this process may use: in a container, less than the machine has."""

from functools import cache

import duckdb
import psutil
import pyarrow as pa
from pydantic import ByteSize, TypeAdapter

_DUCKDB_SHARE = 0.8


def cores() -> int:
    """DuckDB knows of a CPU quota, and Arrow of the affinity."""
    return min(_detected()[0], int(pa.cpu_count()))


def memory() -> int:
    return _detected()[1]


@cache
def _detected() -> tuple[int, int]:
    """DuckDB takes its defaults from the cgroup, v1 or v2. Asking takes some 15 ms."""
    with duckdb.connect() as connection:
        sql = "SELECT current_setting('threads'), current_setting('memory_limit')"
        ((threads, limit),) = connection.sql(sql).fetchall()
    allowed = int(TypeAdapter(ByteSize).validate_python(limit) / _DUCKDB_SHARE)
    return threads, min(allowed, psutil.virtual_memory().total)
