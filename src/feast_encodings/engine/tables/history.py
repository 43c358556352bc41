"""Encoding a training set of any size."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level, Scope, number
from feast_encodings.definitions.features import Feature, Term, terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.engine.arrays import Floats, Ints, coded, to_numpy
from feast_encodings.engine.assembly import assemble, average
from feast_encodings.engine.formulas import Formulas
from feast_encodings.engine.history import ticks_of
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.matching import Wanted
from feast_encodings.engine.means import MeansQuery
from feast_encodings.engine.membership import SAMPLE, Membership, RollCall, lookalikes, numbered
from feast_encodings.engine.placement import noise
from feast_encodings.engine.rows import Rows, TableRows
from feast_encodings.engine.sql import chain, select_list
from feast_encodings.engine.state import StateQuery
from feast_encodings.engine.tables.backend import FEW_SLOTS, Backend
from feast_encodings.engine.tables.layout import Feed, Layout
from feast_encodings.engine.tables.passes import Pass, passes_by_row_id, passes_by_time
from feast_encodings.engine.tokens import TOKEN, token_array, wanted_tokens
from feast_encodings.engine.visibility import NO_FOLD, Timeline
from feast_encodings.engine.vocabulary import check_overflow, numbered_keys


@dataclass(frozen=True)
class StoredTerms:
    """A version's table for one key."""

    files: Sequence[Callable[[], pa.Table]]
    fallbacks: Mapping[str, float | None]


@dataclass(frozen=True)
class Request:
    """The features asked for, and the row-by-row steps before and after the SQL."""

    encoding: Encoding
    kinds: Mapping[str, Kind]
    features: list[Feature]

    @cached_property
    def terms(self) -> dict[Columns, list[Term]]:
        return terms_of(self.features)

    @cached_property
    def spelled(self) -> list[Columns]:
        """The keys with codes that follow from their values."""
        return list(dict.fromkeys(f.key.columns for f in self.features if not f.terms))

    @cached_property
    def layout(self) -> Layout:
        scheme = self.encoding.scheme
        ids = [] if isinstance(scheme, Expanding) else [(scheme.row_id,)]
        return Layout(
            list(dict.fromkeys([*self.terms, *self.spelled, *ids])),
            self.kinds,
            self.encoding.target,
        )

    @property
    def reader_schema(self) -> pa.Schema:
        return pa.schema(
            {
                "row": pa.int64(),
                "tick": pa.int64(),
                **{self.layout.column(key): TOKEN for key in self.layout.keys},
            }
        )

    @property
    def feature_schema(self) -> pa.Schema:
        return pa.schema(
            {"row": pa.int64(), **{f"f{i}": pa.float64() for i in range(len(self.features))}}
        )

    def readers(self, rows: Rows, numbers: Ints) -> pa.Table:
        scheme = self.encoding.scheme
        roles = {
            column: scheme.columns.get(column, "a key")
            for key in self.layout.keys
            for column in key
        }
        wanted = {c: Wanted.of(c, rows.column(c, role), self.kinds[c]) for c, role in roles.items()}
        ticks = ticks_of(rows.times(), scheme) if isinstance(scheme, Expanding) else numbers * 0
        tokens = (wanted_tokens([wanted[column] for column in key]) for key in self.layout.keys)
        return pa.table([numbers, ticks, *tokens], schema=self.reader_schema)

    def readers_of_table(self, time: str, number: str, table: pa.Table) -> pa.Table:
        return self.readers(TableRows(table, time), to_numpy(table[number]))

    def assembled(self, passes: int, rows: pa.Table) -> pa.Table:
        """From the terms of each pass, named `p{pass}_{key}_f{term}`."""

        def spelling(key: Columns) -> tuple[list[bytes], Ints]:
            tokens, places = coded(rows[self.layout.column(key)])
            return tokens.to_pylist(), places

        def one_pass(number: int) -> dict[str, Floats]:
            terms = {
                term.name: to_numpy(rows[f"p{number}_{self.layout.column(key)}_f{i}"]).copy()
                for key, each in self.terms.items()
                for i, term in enumerate(each)
            }
            return assemble(self.features, terms, self.kinds, spelling)

        values, first, scheme = (
            average(map(one_pass, range(passes))),
            one_pass(0),
            self.encoding.scheme,
        )
        is_final = to_numpy(rows["is_final"])
        for feature in self.features:
            if (
                not isinstance(scheme, Expanding)
                and scheme.noise
                and feature.statistic.reads_labels
            ):
                values[feature.name] += noise(
                    to_numpy(rows["identity"].fill_null(0)).view(np.uint64), scheme, feature.name
                )
            values[feature.name] = np.where(is_final, first[feature.name], values[feature.name])
        columns = (pa.array(values[feature.name], from_pandas=True) for feature in self.features)
        return pa.table([rows["row"], *columns], schema=self.feature_schema)


@dataclass(frozen=True)
class TableHistory:
    """As `History`, with the labels in feeds."""

    request: Request
    feeds: Sequence[Feed]
    backend: Backend
    vocabularies: Mapping[Columns, pa.Table] = field(default_factory=dict)
    cutoff: int | None = None
    final: Mapping[Columns, StoredTerms] = field(default_factory=dict)
    frozen: bool = False
    roll_call: RollCall | None = None

    def encode(self, readers: str) -> str:
        """From a table of `Request.readers`, a table of `row` and the features `f0`, `f1`..."""
        request, backend, scheme = self.request, self.backend, self.request.encoding.scheme
        if isinstance(scheme, Expanding):
            readers, passes = passes_by_time(
                backend, request.layout, scheme, self.feeds, readers, self.cutoff, self.frozen
            )
        else:
            readers, passes = passes_by_row_id(
                backend, request.layout, scheme, self.feeds, readers, self.cutoff or 0
            )
            if self.roll_call:
                self._call_the_roll(self.roll_call, readers, passes[0].labels)
        # The first table carries what the last step needs of the readers, which saves a join.
        carried = ["is_final", "identity", *map(request.layout.column, request.spelled)]
        parts = [(key, each, f"p{n}_") for n, each in enumerate(passes) for key in request.terms]
        found = [self._terms(*part, readers, [] if n else carried) for n, part in enumerate(parts)]
        backend.sums_are_done()
        first, *others = found or [f"(SELECT row, {', '.join(carried)} FROM {readers})"]
        joined = f"SELECT * FROM {first}" + "".join(f" JOIN {t} USING (row)" for t in others)
        return backend.map(joined, partial(request.assembled, len(passes)), request.feature_schema)

    def _call_the_roll(self, roll_call: RollCall, readers: str, labels: str) -> None:
        backend, request = self.backend, self.request
        fitted = [f for f in request.features if not isinstance(f.statistic, Code)]
        columns = roll_call.compared(terms_of(fitted))
        names = list(map(request.layout.column, columns))
        counts = backend.collect(f"SELECT count(*) AS n, count(identity) AS k FROM {readers}")
        everyone, inside = (column[0].as_py() for column in counts.columns)
        roll_call.found = found = Membership(inside, everyone - inside)

        def some(condition: str, count: int) -> str:
            spread = f"abs(hash(row) % {count // SAMPLE + 1}) = 0"
            return f"(SELECT * FROM {readers} WHERE {condition} AND {spread}) AS asked"

        def tokens(*tables: str) -> str:
            return ", ".join(f"{t}.{c} AS {t}_{n}" for t in tables for n, c in enumerate(names))

        def search(ids: pa.Array) -> pa.Table:
            tasks = [partial(_lookalikes, f, self.cutoff or 0, columns, ids) for f in self.feeds]
            tables = [table for each in backend.run(tasks, heavy=True) for table in each]
            return pa.concat_tables(tables or [numbered([pa.nulls(0, TOKEN)] * len(columns))])

        pairs = backend.collect(f"""
            SELECT {tokens("asked", "held")} FROM {some("NOT is_final", inside)}
            JOIN {labels} AS held ON held.{names[0]} = asked.{names[0]} ORDER BY row""").columns
        roll_call.check_members(numbered(pairs[: len(names)]), numbered(pairs[len(names) :]))
        if request.kinds[roll_call.row_id] is Kind.TEXT:
            strangers = f"SELECT {tokens('asked')} FROM {some('is_final', found.not_members)}"
            roll_call.check_strangers(backend.collect(f"{strangers} ORDER BY row"), search)

    def _terms(
        self, key: Columns, each: Pass, prefix: str, readers: str, carried: list[str]
    ) -> str:
        """A table of `row` and one key's terms in one pass."""
        layout, backend = self.request.layout, self.backend
        formulas = Formulas(self.request.terms[key], layout.target.is_weighted)
        kept, count = ", ".join(["row", *carried]), backend.shard_count(readers, each.labels)
        labels = layout.labels_of(each.labels, key, each.position)
        everything = layout.labels_of(each.labels, None, each.position)
        shared = {
            scope: self._state(
                labels if scope.level is Level.MEANS else everything, scope, formulas, each
            )
            for scope in formulas.needs
            if scope.level is not Level.CATEGORY
        }
        values, sides = self._values(key, each, formulas)
        named = select_list({f"{prefix}{layout.column(key)}_{n}": sql for n, sql in values.items()})
        asked = f"""
            SELECT {kept if carried else "row, is_final"}, {layout.column(key)} AS code,
                   {each.tick} AS tick
            FROM {readers}"""
        inputs = [asked, labels, *(f"SELECT * FROM {side}" for side in sides.values())]

        def of_shard(tables: tuple[str, ...]) -> str:
            rows, own, *joined = tables
            seen = asked = (
                f"SELECT * {backend.dialect.without} (code), code AS category FROM {rows}"
            )
            states = {
                s: self._state(f"SELECT * FROM {own}", s, formulas, each)
                for s in formulas.needs
                if s not in shared
            }
            for scope, state in (shared | states).items():
                seen = self._looked_up(asked, seen, scope, formulas, state, each)
            joins = "".join(
                f" LEFT JOIN {table} AS {name} ON {name}.code = category"
                for name, table in zip(sides, joined, strict=True)
            )
            seen = formulas.prepared(
                f"(SELECT *, tick * {each.visibility.step} AS cutoff FROM ({seen}))"
            )
            terms = backend.table(
                chain({"seen": seen, "terms": f"SELECT {kept}, {named} FROM seen{joins}"})
            )
            backend.drop(*states.values())
            return terms

        shards = backend.side_by_side(lambda sql: backend.shards(sql, count), inputs)
        return backend.union(backend.side_by_side(of_shard, zip(*shards, strict=True)))

    def _values(
        self, key: Columns, each: Pass, formulas: Formulas
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Each term's SQL, and the tables by category that it reads besides the state."""
        request, values, sides = self.request, dict(formulas.values), {}
        is_timed = isinstance(request.encoding.scheme, Expanding)
        if is_timed and key in numbered_keys(request.features):
            earlier = self.vocabularies.get(key)
            table, sides["numbers"] = request.layout.vocabulary(
                self.backend, each.labels, key, earlier
            )
            check_overflow(request.features, key, table.num_rows)
        if self.final:
            sides["stored"] = self._stored(key)
        for i, (name, term) in enumerate(zip(formulas.values, formulas.terms, strict=True)):
            is_code = isinstance(term.statistic, Code)
            values[name] += " * coalesce(number, 0)" if is_code and is_timed else ""
            if self.final:
                fallback = self.final[key].fallbacks[term.name]
                unseen = "NULL" if fallback is None else number(fallback)
                stored = f"CASE WHEN stored.code IS NULL THEN {unseen} ELSE t{i} END"
                # A code uses no label, so training rows get the version's too.
                when = "true" if is_code and not is_timed else "is_final"
                values[name] = f"CASE WHEN {when} THEN {stored} ELSE {values[name]} END"
        return values, sides

    def _state(self, labels: str, scope: Scope, formulas: Formulas, each: Pass) -> str:
        """One row for each code and slot, with the columns named as the formulas read them."""
        measures, backend = formulas.needs[scope], self.backend
        query = (MeansQuery if scope.level is Level.MEANS else StateQuery)(
            scope, measures, each.visibility, backend.dialect, self.request.encoding.target
        )
        columns = {formulas.column(scope, m): f"m{i}" for i, m in enumerate(measures)}
        state = f"SELECT * FROM ({backend.state(query, each.slots(scope.horizon))})"
        if scope.horizon.half_life and scope.level is not Level.MEANS:
            columns[formulas.column(scope, None)] = "era"
            ranked = f"SELECT *, max(era) OVER (PARTITION BY code, slot) AS last FROM ({state})"
            state = f"SELECT * FROM ({ranked}) WHERE era = last"
        distinct = "" if query.mergeable else "DISTINCT "
        named = f"SELECT {distinct}code, slot, {select_list(columns)} FROM ({state})"
        return backend.table(chain({"labels": labels, "named": named}))

    def _looked_up(
        self, asked: str, seen: str, scope: Scope, formulas: Formulas, state: str, each: Pass
    ) -> str:
        """`seen` with the columns of one scope's state."""
        columns = [formulas.column(scope, measure) for measure in formulas.needs[scope]]
        if scope.horizon.half_life and scope.level is not Level.MEANS:
            columns.append(formulas.column(scope, None))
        code = "category" if scope.level is Level.CATEGORY else "0"
        readers = f"SELECT *, {code} AS code FROM ({seen})"
        if isinstance(each.visibility, Timeline):
            slot = f"tick * {each.visibility.step // each.visibility.slot_width(scope.horizon)}"
            first, last = slots = each.slots(scope.horizon)
            if self.backend.has_as_of_join and (
                scope.level is Level.CATEGORY or last - first > FEW_SLOTS
            ):
                found = self.backend.latest(readers, slot, state, columns, slots)
            else:  # one search for each tick saves sorting every row
                ticks = f"SELECT DISTINCT {code} AS code, tick FROM ({asked})"
                by_tick = self.backend.table(
                    self.backend.latest(ticks, slot, state, columns, slots)
                )
                found = f"SELECT * FROM ({readers}) LEFT JOIN {by_tick} USING (code, tick)"
        else:
            either = {
                c: f"CASE WHEN own.slot IS NULL THEN whole.{c} ELSE own.{c} END" for c in columns
            }
            found = f"""
                SELECT readers.*, {select_list(either)} FROM ({readers}) AS readers
                LEFT JOIN {state} AS own ON own.code = readers.code AND own.slot = tick
                LEFT JOIN (SELECT * FROM {state} WHERE slot = {NO_FOLD}) AS whole
                ON whole.code = readers.code"""
        return f"SELECT * {self.backend.dialect.without} (code) FROM ({found})"

    def _stored(self, key: Columns) -> str:
        names = [term.name for term in self.request.terms[key]]
        schema = pa.schema({"code": TOKEN, **{f"t{i}": pa.float64() for i in range(len(names))}})
        return self.backend.load(
            [partial(_tokenized, read, key, names, schema) for read in self.final[key].files],
            schema,
        )


def _lookalikes(feed: Feed, cutoff: int, columns: list[Columns], ids: pa.Array) -> list[pa.Table]:
    return [lookalikes(labels.before(cutoff), columns, ids) for labels in feed()]


def _tokenized(
    read: Callable[[], pa.Table], key: Columns, names: list[str], schema: pa.Schema
) -> Iterable[pa.Table]:
    table = read()
    return [pa.table([token_array(table.select(key)), *table.select(names).columns], schema=schema)]
