"""A replay for rows in any form."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from feast_encodings.common.arrays import Ints, regrouped
from feast_encodings.lifecycle.replay import Replay
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.plugin.historical import streaming
from feast_encodings.plugin.historical.entity_frame import EntityFrame, as_entities
from feast_encodings.plugin.historical.from_files import is_query, refusing_to_overwrite, stream_of
from feast_encodings.plugin.historical.saving import reader_of, save_parquet
from feast_encodings.plugin.readers import key_columns
from feast_encodings.plugin.workspace import Workspace


def replay(
    workspace: Workspace,
    view: LiveView | PinnedView,
    rows: Any,
    output: str | Path | None,
    overwrite: bool,
    csv_options: Mapping[str, Any] | None,
) -> pd.DataFrame | None:
    sources = workspace.sources
    if isinstance(rows, Path) or (isinstance(rows, str) and not is_query(rows)):
        rows = stream_of(sources.entities(str(rows), key_columns(view.encoding), csv_options))
    entities = as_entities(rows, lambda sql: sources.select(sql, None))
    tables = [entities.to_arrow()] if isinstance(entities, EntityFrame) else entities.tables()

    def batches() -> Iterator[tuple[pa.Table, Ints]]:
        for number, table in enumerate(regrouped(tables, streaming.ROWS_IN_BATCH)):
            frame = EntityFrame.of_table(table, number * streaming.ROWS_IN_BATCH)
            yield frame.to_arrow(), frame.times()

    with workspace.executor("duckdb") as executor:

        def read() -> pa.RecordBatchReader:
            return reader_of(Replay(view).tables(batches(), executor))

        if output is not None:
            location = sources.locate(
                str(output if "://" in str(output) else Path(output).absolute())
            )
            with refusing_to_overwrite(output):
                save_parquet(read, *location, overwrite)
            return None
        found = EntityFrame.of_table(read().read_all()).to_pandas()
    if not isinstance(entities, EntityFrame):
        return found
    given = entities.to_pandas()  # as they came, and not as Arrow hands them back
    return pd.concat([given, found.iloc[:, given.shape[1] :]], axis=1)
