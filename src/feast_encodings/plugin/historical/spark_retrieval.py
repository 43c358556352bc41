"""A training set whose rows stay on a Spark cluster."""

import atexit
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa
from feast import FeatureView
from feast.feature_view import DUMMY_ENTITY_ID
from pyspark.sql import DataFrame, functions
from pyspark.sql.types import DoubleType, StructField, StructType

from feast_encodings.errors import RequestError, about
from feast_encodings.execute.executor import Address, Inbox, Message
from feast_encodings.execute.spark import Spark
from feast_encodings.plan.rows import TableRows
from feast_encodings.plugin.historical.entity_frame import EVENT_TIME, EntityFrame
from feast_encodings.plugin.historical.streaming import Batches
from feast_encodings.plugin.references import column_name
from feast_encodings.plugin.source import declaration_of
from feast_encodings.sources.spark_table import quoted

if TYPE_CHECKING:
    from feast_encodings.plugin.historical.retrieval import EncodingJob

_ROW = "encoding_row"


def on_cluster(job: "EncodingJob", rows: DataFrame) -> DataFrame:
    executor = job.workspace.spark()
    atexit.register(_close, executor)  # the result is lazy, so what it is made of must stay
    sample, own = EntityFrame.of_table(rows.limit(0).toArrow()), rows.columns
    job.check_names(sample)
    ordinary = [view for view in job.views if not declaration_of(view)]
    if ordinary:  # checkpointed, as rows that were computed again could get other numbers
        rows = rows.withColumn(_ROW, functions.monotonically_increasing_id()).localCheckpoint()
    result = _encoded(job, rows, sample, executor)
    for view in ordinary:
        result = result.join(_ordinary(job, view, rows, sample), _ROW, "left")
    features = {column_name(ref, job.full_names): column_name(ref, True) for ref in job.refs}
    columns = [functions.col(quoted(full)).alias(name) for name, full in features.items()]
    return (result.orderBy(_ROW) if ordinary else result).select(*map(quoted, own), *columns)


def _encoded(
    job: "EncodingJob", rows: DataFrame, sample: EntityFrame, executor: Spark
) -> DataFrame:
    """The rows, with encodings under their full names. Its two functions run on the executors, so
    they hold nothing that would make those import Feast."""
    batches = Batches(job.asked(executor), executor, job.workspace.settings.database())
    for asked, request in batches.requests:  # so that a missing column raises here
        with about(asked.view):
            list(request.steps.ask((), sample.mapped(asked.join_key_map)))
    asking = [(request.steps, dict(asked.join_key_map)) for asked, request in batches.requests]
    features = [(asked.alias, name) for asked, _ in batches.requests for name in asked.names]
    done, time = batches.done, sample.time_column or EVENT_TIME

    def ask(address: Address, table: pa.Table) -> Iterator[Message]:
        yield Message(done, address, "", table)
        for steps, aliases in asking:
            yield from steps.ask(address, TableRows(table, time, aliases))

    def finish(inbox: Inbox) -> pa.Table:
        table = inbox.table("")
        for alias, name in features:
            values = pa.array(inbox.table(alias)[name].to_numpy(), from_pandas=True)
            table = table.append_column(f"{alias}__{name}", values)
        return table

    executor.receive(rows, ask, batches.into)
    batches.answer()
    added = (StructField(f"{alias}__{name}", DoubleType()) for alias, name in features)
    return executor.frame(done, finish, StructType([*rows.schema, *added]))


def _ordinary(
    job: "EncodingJob", view: FeatureView, rows: DataFrame, sample: EntityFrame
) -> DataFrame:
    if job.workspace.config.offline_store.type != "spark":
        raise RequestError(f"'{view.name}' is not in the Spark offline store. Use to_df().")
    columns = (column.name for column in view.entity_columns if column.name != DUMMY_ENTITY_ID)
    keys = (quoted(view.projection.join_key_map.get(name, name)) for name in columns)
    time = functions.col(quoted(name := sample.time_column or EVENT_TIME))
    # Spark would read a time without a zone in the session's.
    if rows.schema[name].dataType.typeName() in ("timestamp_ntz", "date"):
        time = functions.concat(time.cast("timestamp_ntz").cast("string"), functions.lit("Z"))
    asked, refs = (
        rows.select(_ROW, *keys, time.cast("timestamp").alias(EVENT_TIME)),
        job.refs_of(view),
    )
    found = job.retrieve(view, refs, asked).to_spark_df()  # type: ignore[attr-defined]
    return found.select(_ROW, *(quoted(column_name(r, True)) for r in refs)).dropDuplicates([_ROW])


def _close(executor: Spark) -> None:
    with suppress(Exception):  # the session may have stopped first
        executor.close()
