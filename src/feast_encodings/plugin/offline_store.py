"""Any other Feast source, read through its own offline store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from feast import RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore
from feast.type_map import feast_value_type_to_pa

from feast_encodings.definitions.clock import FIRST_INSTANT, LAST_INSTANT, instant
from feast_encodings.plugin import internals
from feast_encodings.sources.source import Piece, Source, in_batches


@dataclass
class OfflineSource(Source):
    """Feast cannot say whether such a source has changed, so it is always read again."""

    name: str
    event_time: str
    source: DataSource
    store: OfflineStore
    config: RepoConfig

    @cached_property
    def schema(self) -> pa.Schema:
        to_feast, renames = (
            self.source.source_datatype_to_feast_value_type(),
            self.source.field_mapping,
        )

        def datatype(name: str) -> pa.DataType:
            try:
                return (
                    pa.date32()
                    if name.lower() == "date"
                    else feast_value_type_to_pa(to_feast(name))
                )
            except (KeyError, ValueError):
                return pa.struct([])  # an error only if a definition uses the column

        columns = self.source.get_table_column_names_and_types(self.config)
        return pa.schema({renames.get(column, column): datatype(name) for column, name in columns})

    @property
    def pieces(self) -> list[Piece]:
        return [Piece("table", None, self.batches)]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        stored = {new: old for old, new in self.source.field_mapping.items()}
        time, olds = (
            stored.get(self.event_time, self.event_time),
            [stored.get(c, c) for c in columns],
        )
        job = self.store.pull_all_from_table_or_query(
            config=self.config,
            data_source=self.source,
            join_key_columns=[],
            feature_name_columns=[column for column in olds if column != time],
            timestamp_field=time,
            start_date=instant(FIRST_INSTANT),
            end_date=instant(LAST_INSTANT),
        )
        schema = pa.schema(map(self.schema.field, columns))

        def conformed(table: pa.Table) -> list[pa.RecordBatch]:
            found = [
                table[old if old in table.column_names else new]
                for old, new in zip(olds, columns, strict=True)
            ]
            # Feast's one type for times has no zone and no nanoseconds.
            typed = [
                c if pa.types.is_timestamp(c.type) else c.cast(f.type)
                for c, f in zip(found, schema, strict=True)
            ]
            batches: list[pa.RecordBatch] = pa.table(typed, list(columns)).to_batches(1 << 19)
            return batches

        tables = internals.streamed(job, self.config)
        return in_batches((batch for table in tables for batch in conformed(table)), schema)
