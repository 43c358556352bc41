"""A training set with encodings, computed by Spark."""

import atexit
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from feast import FeatureView
from feast.feature_view import DUMMY_ENTITY_ID
from pyarrow import fs
from pyspark.sql import DataFrame, functions

from feast_encodings.definitions.schemes import Expanding
from feast_encodings.engine.tables.history import Request
from feast_encodings.engine.tables.spark import Spark, explained, mapped
from feast_encodings.errors import RequestError, about
from feast_encodings.plugin.entity_frame import EVENT_TIME, EntityFrame
from feast_encodings.plugin.references import column_name
from feast_encodings.plugin.retrieval import Columns, EncodingJob
from feast_encodings.plugin.saving import save_parts
from feast_encodings.plugin.source import declaration_of
from feast_encodings.plugin.streaming import named
from feast_encodings.sources.spark import as_spark_holds, quoted

_ROW, _TIME = "encoding_row", "encoding_time"


@dataclass(eq=False)
class SparkEncodingJob(EncodingJob):
    """`to_spark_df` and `persist` leave the rows on the cluster; the other exports collect them."""

    #: The entity rows, if they came as SQL or as a Spark DataFrame.
    distributed: DataFrame | None = None

    def to_spark_df(self) -> DataFrame:
        if self.on_demand:
            raise RequestError(
                f"on-demand view '{self.on_demand[0].name}' runs only in this process. Use to_df()."
            )
        backend = self.workspace.spark()
        atexit.register(_close, backend)  # the result is lazy, so its tables must stay
        if self.distributed is None:
            sample = self._whole()
            rows = sample.to_arrow().append_column(_ROW, pa.arange(0, len(sample)))
            numbered = backend.session.createDataFrame(as_spark_holds(rows))
        else:
            sample = EntityFrame.of_table(self.distributed.limit(0).toArrow())
            # Checkpointed, as rows that were computed again could get other numbers.
            numbered = self.distributed.withColumn(
                _ROW, functions.monotonically_increasing_id()
            ).localCheckpoint()
        self._check_names(sample)
        result = numbered
        for asked in self._asked(backend):
            with about(asked.view):
                history = asked.training.in_tables(asked.names, backend)
                entities = sample.mapped(asked.join_key_map)
                # On a sample, this raises here and not in an executor if a column is missing.
                readers = history.request.readers(entities, np.arange(len(entities)))
                table = history.encode(
                    backend.named(
                        backend.session.createDataFrame(readers)
                        if self.distributed is None
                        else _readers(history.request, numbered, entities)
                    )
                )
                names = (f"{asked.alias}__{name}" for name in asked.names)
                result = result.join(backend.session.table(table).toDF(_ROW, *names), _ROW)
        for view in (view for view in self.views if not declaration_of(view)):
            result = self._with_ordinary(result, numbered, view, sample)
        features = {column_name(ref, self.full_names): column_name(ref, True) for ref in self.refs}
        columns = [functions.col(quoted(full)).alias(name) for name, full in features.items()]
        return result.orderBy(_ROW).select(*map(quoted, numbered.columns[:-1]), *columns)

    def _save(
        self, uri: str, filesystem: fs.FileSystem, path: str, overwrite: bool, timeout: int | None
    ) -> list[str]:
        if self.distributed is None or timeout:
            return super()._save(uri, filesystem, path, overwrite, timeout)

        def write(suffix: str) -> None:
            with explained():
                self.to_spark_df().write.parquet((uri if "://" in uri else path) + suffix)

        save_parts(write, filesystem, path, overwrite)
        return list(self.distributed.columns)

    def _tables(self) -> Iterator[pa.Table]:
        yield self.to_arrow()

    def _encode(self, entities: EntityFrame) -> Columns:
        encoded: Columns = {}
        with self.workspace.spark() as backend:
            for asked in self._asked(backend):
                with about(asked.view):
                    history = asked.training.in_tables(asked.names, backend)
                    readers = history.request.readers(
                        entities.mapped(asked.join_key_map), np.arange(len(entities))
                    )
                    table = history.encode(backend.named(backend.session.createDataFrame(readers)))
                    found = backend.collect(f"SELECT * FROM {table}").sort_by("row")
                    encoded |= named(asked, found.drop_columns("row"))
        return encoded

    def _with_ordinary(
        self, result: DataFrame, rows: DataFrame, view: FeatureView, sample: EntityFrame
    ) -> DataFrame:
        if self.workspace.config.offline_store.type != "spark":
            raise RequestError(f"'{view.name}' is not in the Spark offline store. Use to_df().")
        keys = [
            view.projection.join_key_map.get(c.name, c.name)
            for c in view.entity_columns
            if c.name != DUMMY_ENTITY_ID
        ]
        # Spark would read a time without a zone in the session's.
        time = functions.col(quoted(name := sample.time_column or EVENT_TIME))
        if rows.schema[name].dataType.typeName() in ("timestamp_ntz", "date"):
            time = functions.concat(time.cast("timestamp_ntz").cast("string"), functions.lit("Z"))
        time = time.cast("timestamp").alias(EVENT_TIME)
        refs = [f"{view.projection.name_to_use()}:{name}" for name in self._names(view)]
        found = self.retrieve(view, refs, rows.select(_ROW, *map(quoted, keys), time)).to_spark_df()  # type: ignore[attr-defined]
        names = (quoted(column_name(ref, True)) for ref in refs)
        return result.join(found.select(_ROW, *names).dropDuplicates([_ROW]), _ROW, "left")


def _readers(request: Request, rows: DataFrame, sample: EntityFrame) -> DataFrame:
    names = {c: sample.join_key_map.get(c, c) for key in request.layout.keys for c in key}
    if isinstance(request.encoding.scheme, Expanding):
        names[_TIME] = sample.time_column or EVENT_TIME
    columns = (functions.col(quoted(name)).alias(alias) for alias, name in names.items())
    return mapped(
        rows.select(_ROW, *columns),
        partial(request.readers_of_table, _TIME, _ROW),
        request.reader_schema,
    )


def _close(backend: Spark) -> None:
    with suppress(Exception):  # the session may have stopped first
        backend.close()
