"""The result of a DuckDB query, on a database file or on none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa

from feast_encodings.common.database import connect
from feast_encodings.common.sql import literal, quoted
from feast_encodings.errors import DefinitionError
from feast_encodings.sources.interface import Piece, Source, in_batches


@dataclass(frozen=True)
class Query:
    """One SELECT, or with `is_table` a table's name. Relative paths in it start at `folder`."""

    text: str
    folder: Path
    memory_limit: int | None = None
    database: Path | None = None
    is_table: bool = False

    @contextmanager
    def opened(self) -> Iterator[duckdb.DuckDBPyRelation]:
        with connect(self.memory_limit) as connection:
            try:
                connection.execute("SET file_search_path = ?", [str(self.folder)])
                if self.database:
                    name = f"{literal(str(self.database))} AS {quoted(self.database.stem)}"
                    connection.execute(f"ATTACH {name} (READ_ONLY)")
                    connection.execute(f"USE {quoted(self.database.stem)}")
                yield self._relation(connection)
            except (duckdb.Error, OSError) as error:
                raise DefinitionError(f"DuckDB could not read {self.text!r}. {error}") from None

    def _relation(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        if self.is_table:
            whole = connection.execute(
                "SELECT 1 FROM information_schema.tables WHERE table_name = ?", [self.text]
            ).fetchall()
            return connection.sql(
                "FROM " + ".".join(map(quoted, [self.text] if whole else self.text.split(".")))
            )
        statements = connection.extract_statements(self.text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise DefinitionError(f"{self.text!r} must be a single SELECT.")
        return connection.sql(self.text)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        with self.opened() as relation:
            relation = relation.project(", ".join(map(quoted, columns))) if columns else relation
            reader = relation.to_arrow_reader(1 << 19)
            yield from in_batches(reader, reader.schema)


@dataclass
class QuerySource(Source):
    """A query can read anything, so it has no identity and is always read again."""

    name: str
    event_time: str
    query: Query
    renames: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def schema(self) -> pa.Schema:
        with self.query.opened() as relation:
            schema = relation.limit(0).to_arrow_table().schema
        return pa.schema(f.with_name(self.renames.get(f.name, f.name)) for f in schema)

    @property
    def pieces(self) -> list[Piece]:
        return [Piece("query", None, self._batches)]

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        stored = {new: old for old, new in self.renames.items()}
        for table in self.query.batches([stored.get(name, name) for name in columns]):
            yield table.rename_columns(list(columns))
