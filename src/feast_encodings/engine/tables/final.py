"""The terms at one cutoff, from new labels and the summaries of old ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Generic

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import ROWS, Measure
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.engine.arrays import to_numpy
from feast_encodings.engine.final import final_terms
from feast_encodings.engine.formulas import Formulas
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.sql import chain, select_list, stacked
from feast_encodings.engine.tables.backend import Backend, Result
from feast_encodings.engine.tables.layout import Layout
from feast_encodings.engine.tables.summary import SummaryQuery
from feast_encodings.engine.tokens import TOKEN, category_hash, values_of
from feast_encodings.engine.visibility import AtCutoff

CATEGORIES_IN_FILE = 1_000_000

#: A key, or None for all labels together, and a scope.
Subject = tuple[Columns | None, Scope]


@dataclass(frozen=True)
class Finished(Generic[Result]):
    """One key's values. File n holds the categories whose hash is n, modulo their number."""

    files: list[Result]
    fallbacks: dict[str, float]
    information: dict[str, float]


@dataclass(frozen=True)
class FinalTables:
    encoding: Encoding
    kinds: Mapping[str, Kind]
    cutoff: int
    backend: Backend
    summaries: dict[Subject, str] = field(default_factory=dict)
    _shards: dict[object, list[str]] = field(default_factory=dict)

    @cached_property
    def layout(self) -> Layout:
        return Layout(list(self._formulas), self.kinds, self.encoding.target)

    @cached_property
    def _formulas(self) -> dict[Columns, Formulas]:
        weighted = self.encoding.target.is_weighted
        return {
            key: Formulas(terms, weighted) for key, terms in final_terms(self.encoding)[0].items()
        }

    @cached_property
    def queries(self) -> dict[Subject, SummaryQuery]:
        needs: dict[Subject, list[Measure]] = {}
        for key, formulas in self._formulas.items():
            needs[key, Scope()] = [ROWS]  # lists the categories
            for scope, measures in formulas.needs.items():
                if scope.level is Level.MEANS:
                    measures = [each for measure in measures for each in measure.inputs]
                needs.setdefault(_subject(key, scope), []).extend(measures)
        seen, target = AtCutoff(self.cutoff), self.encoding.target
        return {
            subject: SummaryQuery(
                subject[1], list(dict.fromkeys(measures)), seen, self.backend.dialect, target
            )
            for subject, measures in needs.items()
        }

    def summarize(self, subject: Subject, query: SummaryQuery, labels: str) -> str:
        backend, key = self.backend, subject[0]
        count = backend.shard_count(*filter(None, (labels, query.earlier))) if key else 1
        if (labels, key, count) not in self._shards:
            self._shards[labels, key, count] = backend.shards(
                self.layout.labels_of(labels, key), count
            )
        earlier = backend.shards(f"SELECT * FROM {query.earlier}", count) if query.earlier else []

        def of_shard(tables: tuple[str, str | None]) -> str:
            summary = f"SELECT * FROM ({replace(query, earlier=tables[1]).sql})"
            return backend.table(chain({"labels": f"SELECT * FROM {tables[0]}", "sums": summary}))

        pairs = zip_longest(self._shards[labels, key, count], earlier)
        self.summaries[subject] = backend.union(backend.side_by_side(of_shard, pairs))
        return self.summaries[subject]

    def finish(
        self, key: Columns, numbers: str | None, store: Callable[[pa.Table], Result]
    ) -> Finished[Result]:
        """`numbers` is the key's vocabulary, if it has an ordinal code."""
        terms, information = final_terms(self.encoding)
        values = self.backend.table(self._terms(key, numbers))
        columns = {term.name: f"f{i}" for i, term in enumerate(terms[key])}
        summed = {
            information[name]: columns.pop(name) for name in list(columns) if name in information
        }
        totals = "".join(f", coalesce(sum({column}), 0)" for column in summed.values())
        count, *sums = (
            c[0].as_py()
            for c in self.backend.collect(
                f"SELECT count(*){totals} FROM {values} WHERE code IS NOT NULL"
            ).columns
        )
        unseen = self.backend.collect(f"SELECT * FROM {values} WHERE code IS NULL")

        parts, seen = (
            count // CATEGORIES_IN_FILE + 1,
            f"SELECT code, {', '.join(columns.values())} FROM {values} WHERE code IS NOT NULL",
        )
        schema = pa.schema(
            {"code": TOKEN, **dict.fromkeys(columns.values(), pa.float64()), "part": pa.int64()}
        )
        parted = (
            self.backend.map(seen, partial(_with_part, parts), schema)
            if parts > 1
            else f"(SELECT *, 0 AS part FROM ({seen}))"
        )
        write = partial(_write, {name: self.kinds[name] for name in key}, columns, store)
        written = self.backend.each_part(parted, parts, write)
        files = [written[n] if n in written else write(schema.empty_table()) for n in range(parts)]
        self.backend.drop(values)
        fallbacks = {name: float(to_numpy(unseen[column])[0]) for name, column in columns.items()}
        return Finished(files, fallbacks, dict(zip(summed, map(float, sums), strict=True)))

    def _terms(self, key: Columns, numbers: str | None) -> str:
        """A row for each category, and one with a null code for any other."""
        formulas, every = self._formulas[key], self.summaries[key, Scope()]
        seen, joins = {"code": "categories.code", "cutoff": f"CAST({self.cutoff} AS BIGINT)"}, []
        for number, (scope, measures) in enumerate(formulas.needs.items()):
            subject, name = _subject(key, scope), f"state_{number}"
            cell = {m: f"c{i}" for i, m in enumerate(self.queries[subject].in_cells)}
            state = f"SELECT * FROM {self.summaries[subject]} WHERE native"
            if scope.level is Level.MEANS:
                state, cell = _across(state, measures, cell)
            elif scope.horizon.half_life:
                seen[formulas.column(scope, None)] = f"{name}.era"
            if subject == (key, Scope()) and scope.level is Level.CATEGORY:
                name = "categories"
            else:
                on = f"{name}.code = categories.code" if scope.level is Level.CATEGORY else "true"
                joins.append(f"LEFT JOIN ({state}) AS {name} ON {on}")
            seen |= {formulas.column(scope, m): f"{name}.{cell[m]}" for m in measures}
        values = dict(formulas.values)
        if numbers:
            joins.append(f"LEFT JOIN {numbers} AS numbers ON numbers.code = categories.code")
            seen["number"] = "coalesce(numbers.number, 0)"
            for column, term in zip(values, formulas.terms, strict=True):
                values[column] += " * number" if isinstance(term.statistic, Code) else ""
        cells = [f"c{i}" for i in range(len(self.queries[key, Scope()].in_cells))]
        return chain(
            {
                "categories": stacked(
                    f"SELECT code, {', '.join(cells)} FROM {every}",
                    f"SELECT NULL{', NULL' * len(cells)}",
                ),
                "seen": f"SELECT {select_list(seen)} FROM categories {' '.join(joins)}",
                "terms": f"SELECT code, {select_list(values)} FROM ({formulas.prepared('seen')})",
            }
        )


def _subject(key: Columns, scope: Scope) -> Subject:
    return (None, scope) if scope.level is Level.OVERALL else (key, Scope(horizon=scope.horizon))


def _across(
    state: str, measures: Sequence[Measure], cell: Mapping[Measure, str]
) -> tuple[str, dict[Measure, str]]:
    """The measures of the categories' means."""
    names = {measure: f"m{i}" for i, measure in enumerate(measures)}
    values = {}
    for measure, name in names.items():
        weight, total = map(cell.get, measure.inputs)
        values[name] = f"CAST({measure.of_labels}({total} / nullif({weight}, 0)) AS DOUBLE)"
    return f"SELECT {select_list(values)} FROM ({state})", names


def _with_part(parts: int, rows: pa.Table) -> pa.Table:
    hashes = np.fromiter(map(category_hash, to_numpy(rows["code"])), np.int64)
    return rows.set_column(0, "code", rows["code"].cast(TOKEN)).append_column(
        "part", [hashes % parts]
    )


def _write(
    kinds: Mapping[str, Kind],
    columns: Mapping[str, str],
    store: Callable[[pa.Table], Result],
    rows: pa.Table,
) -> Result:
    table = values_of(rows["code"], kinds)
    for name, column in columns.items():
        table = table.append_column(name, rows[column])
    return store(table)
