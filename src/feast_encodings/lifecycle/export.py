"""A version's values as one table."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from feast_encodings.common.arrays import is_text, to_numpy
from feast_encodings.definitions.keys import Key
from feast_encodings.errors import RequestError
from feast_encodings.keys.tokens import crossed, stored_tokens
from feast_encodings.plan.assembly import assemble
from feast_encodings.versions.archive import Archive
from feast_encodings.versions.manifest import Version

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def values_table(archive: Archive, version: Version, key: str | None) -> pa.Table:
    """A row for each category. With several keys, `__key` says whose it is."""
    keys = {each.prefix: each for each in version.definition.keys}
    if key is not None and key not in keys:
        raise RequestError(f"{version.id} has no key '{key}'. Name one of: {', '.join(keys)}.")
    if key or len(keys) == 1:
        return _of_key(archive, version, keys[key or next(iter(keys))])
    tables = {name: _of_key(archive, version, each) for name, each in keys.items()}
    named = (
        table.add_column(0, "__key", pa.repeat(name, len(table))) for name, table in tables.items()
    )
    return pa.concat_tables(named, promote_options="default")


def _of_key(archive: Archive, version: Version, key: Key) -> pa.Table:
    values = archive.final(version).table(key.grouping).table
    terms = {
        name: to_numpy(values[name]) for name in values.column_names if name not in key.grouping
    }
    table = values.select(key.grouping)
    for feature in (feature for feature in version.definition.features if feature.key == key):
        if len(feature.terms) > 1:  # the value depends on the row's parent too
            found = {term.name: terms[term.name] for term in feature.terms[-2:]}
        else:
            found = assemble(
                [feature],
                terms,
                version.kinds,
                lambda columns: (crossed([stored_tokens(values[c]) for c in columns]), slice(None)),
            )
        for name, column in found.items():
            table = table.append_column(name, pa.array(column, from_pandas=True))
    return table


def write_table(table: pa.Table, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        pq.write_table(table, path)
    elif path.suffix.lower() == ".csv":
        columns = [_defused(column) if is_text(column.type) else column for column in table.columns]
        pyarrow.csv.write_csv(
            pa.table(columns, _defused(pa.array(table.column_names)).to_pylist()), path
        )
    else:
        raise RequestError(f"cannot tell the format of {path}. End its name in .parquet or .csv.")


def _defused(text: pa.Array) -> pa.Array:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return pc.replace_substring_regex(text, _FORMULA, r"'\1", max_replacements=1)
