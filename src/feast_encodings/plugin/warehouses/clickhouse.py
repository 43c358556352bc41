"""ClickHouse, as its own Arrow. Feast would turn every decimal into a float."""

import re
from collections.abc import Iterator

import pyarrow as pa
from feast.infra.utils.clickhouse.connection_utils import get_client

from feast_encodings.plugin.warehouses.values import reading
from feast_encodings.plugin.warehouses.warehouse import SqlWarehouse

# How to select each type. Left alone, many servers send times, dates and enums as bare numbers,
# and wide integers as bytes. A type that is not here becomes text.
_SELECTED = {
    r"U?Int(8|16|32|64)|Float\d+|Bool|String|Decimal\d*|Date32|DateTime64|Array|Map|Tuple": "{}",
    r"DateTime": "toDateTime64({}, 0, 'UTC')",
    r"Date": "toDate32({})",
    r"U?Int128": "toDecimal256({}, 0)",
}


class ClickHouse(SqlWarehouse):
    def quoted(self, name: str) -> str:
        return super().quoted(name.replace("\\", "\\\\"))

    def run(self, query: str) -> Iterator[pa.Table]:
        client = get_client(self.config.offline_store)
        columns = [row[:2] for row in client.query(f"DESCRIBE ({query}\n)").result_rows]
        selected = ", ".join(_selected(self.quoted(name), datatype) for name, datatype in columns)
        table = client.query_arrow(f"SELECT {selected} FROM ({query}\n)", use_strings=True)
        table = pa.table(table.columns, [name for name, _ in columns])
        for name, column in zip(table.column_names, table.columns, strict=True):
            with reading(name):
                column.validate(full=True)  # a String can hold bytes that are not text
        yield table


def _selected(column: str, datatype: str) -> str:
    name = re.sub(r"^(LowCardinality\(|Nullable\(|SimpleAggregateFunction\(\w+, )*", "", datatype)
    for names, sql in _SELECTED.items():
        if re.match(rf"({names})\b", name):
            return sql.format(column)
    return f"toString({column})"
