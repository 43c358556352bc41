"""Encoding the rows of a training set, each from the labels that it may see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from feast_encodings.definitions.clock import FIRST_INSTANT, nanoseconds
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature, terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Expanding, Fitted
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.engine.arrays import Floats, Ints, Mask, decoded
from feast_encodings.engine.assembly import assemble, average
from feast_encodings.engine.categories import spelled
from feast_encodings.engine.database import Database
from feast_encodings.engine.encoder import Encoder
from feast_encodings.engine.final import ValueTable
from feast_encodings.engine.hashing import identities
from feast_encodings.engine.kinds import Kind
from feast_encodings.engine.labels import Labels
from feast_encodings.engine.matching import ABSENT, Wanted
from feast_encodings.engine.membership import (
    Membership,
    RollCall,
    lookalikes,
    numbered,
    spread,
    tokens_at,
)
from feast_encodings.engine.parallel import in_parallel, together
from feast_encodings.engine.placement import noise, placements
from feast_encodings.engine.readers import Readers
from feast_encodings.engine.rows import Rows
from feast_encodings.engine.tokens import wanted_tokens
from feast_encodings.engine.visibility import Timeline
from feast_encodings.engine.vocabulary import vocabularies

Values = dict[str, Floats]


@dataclass(frozen=True)
class Final:
    """A version's values. A row that sees what the online store sees gets these very numbers."""

    cutoff: int
    table: Callable[[Columns], ValueTable]


@dataclass(frozen=True)
class History:
    """The labels that answer. When `frozen`, none from the final cutoff on is visible."""

    encoding: Encoding
    kinds: Mapping[str, Kind]
    load_labels: Callable[[], Labels]
    database: Database
    vocabularies: Mapping[Columns, pa.Table] = field(default_factory=dict)
    final: Final | None = None
    frozen: bool = False
    keeps_state: bool = False

    def encode(
        self, rows: Rows, features: list[Feature], roll_call: RollCall | None = None
    ) -> Values:
        """Without a `roll_call`, row ids are taken on trust."""
        scheme = self.encoding.scheme
        ids = {} if isinstance(scheme, Expanding) else {scheme.row_id: "row_id"}
        wanted, labels = together(lambda: self._wanted(rows, features, ids), self.load_labels)
        if isinstance(scheme, Expanding):
            return self._by_time(scheme, labels, features, wanted, rows.times())
        return self._by_row_id(scheme, labels, features, wanted, roll_call)

    def served(self, rows: Rows, features: list[Feature]) -> Values:
        """The final values, whatever a row's time or id."""
        return self._final(features, self._wanted(rows, features, {}))

    def _wanted(
        self, rows: Rows, features: list[Feature], ids: dict[str, str]
    ) -> dict[str, Wanted]:
        roles = {column: "a key" for feature in features for column in feature.columns} | ids

        def convert(name: str) -> Wanted:
            return Wanted.of(name, rows.column(name, roles[name]), self.kinds[name])

        return dict(zip(roles, in_parallel(convert, roles), strict=True))

    def _by_time(
        self,
        scheme: Expanding,
        labels: Labels,
        features: list[Feature],
        wanted: Mapping[str, Wanted],
        times: Ints,
    ) -> Values:
        ticks = ticks_of(times, scheme)
        is_final = np.zeros(len(ticks), bool)
        if self.final:
            last = self.final.cutoff // scheme.step
            is_final = ticks >= last if self.frozen else ticks == last

        def compute() -> Values:
            ordinals = vocabularies(features, labels, self.vocabularies)
            kept = labels.states if self.keeps_state else None
            encoder = Encoder(
                labels, labels.times, Timeline(scheme.step), self.database, ordinals, kept
            )
            return self._one_pass(encoder, features, wanted, ticks)

        return self._final_where(is_final, compute, features, wanted)

    def _by_row_id(
        self,
        scheme: Fitted,
        labels: Labels,
        features: list[Feature],
        wanted: Mapping[str, Wanted],
        roll_call: RollCall | None,
    ) -> Values:
        labels = labels.before(self.final.cutoff) if self.final else labels
        members = wanted[scheme.row_id].among(decoded(labels.table[scheme.row_id]))
        # A code uses no label, so training rows get the version's too.
        codes = [feature for feature in features if isinstance(feature.statistic, Code)]
        fitted = [feature for feature in features if feature not in codes]
        if roll_call:
            _call_the_roll(roll_call, list(terms_of(fitted)), labels, wanted, members)

        def compute() -> Values:
            values = average(
                self._one_pass(
                    Encoder(labels, places, seen, self.database), fitted, wanted, places[members]
                )
                for seen, places in placements(labels, scheme, self.database)
            )
            if scheme.noise:
                ids = identities(labels.table[scheme.row_id], self.database)[members]
                for feature in (feature for feature in fitted if feature.statistic.reads_labels):
                    values[feature.name] += noise(ids, scheme, feature.name)
            return values

        values = self._final_where(members == ABSENT, compute, fitted, wanted)
        return values | self._final(codes, wanted)

    def _one_pass(
        self, encoder: Encoder, features: list[Feature], wanted: Mapping[str, Wanted], ticks: Ints
    ) -> Values:
        def readers(columns: Columns) -> Readers:
            codes = encoder.labels.coded(columns)[0].find(wanted)
            return Readers(codes, ticks, encoder.visibility.step)

        terms = encoder.encode(terms_of(features), readers)
        return assemble(features, terms, self.kinds, lambda columns: spelled(columns, wanted))

    def _final_where(
        self,
        is_final: Mask,
        compute: Callable[[], Values],
        features: list[Feature],
        wanted: Mapping[str, Wanted],
    ) -> Values:
        if self.final and is_final.all():
            return self._final(features, wanted)
        values = compute()
        if len(rows := np.flatnonzero(is_final)):
            few = {name: column.take(rows) for name, column in wanted.items()}
            for name, column in self._final(features, few).items():
                values[name][rows] = column
        return values

    def _final(self, features: list[Feature], wanted: Mapping[str, Wanted]) -> Values:
        terms = terms_of(features)

        def look_up(columns: Columns) -> Values:
            assert self.final
            return self.final.table(columns).look_up(wanted, [term.name for term in terms[columns]])

        found = {name: v for values in in_parallel(look_up, terms) for name, v in values.items()}
        return assemble(features, found, self.kinds, lambda columns: spelled(columns, wanted))


def _call_the_roll(
    roll_call: RollCall,
    keys: list[Columns],
    labels: Labels,
    wanted: Mapping[str, Wanted],
    members: Ints,
) -> None:
    columns, is_member = roll_call.compared(keys), members != ABSENT

    def asked(rows: Ints) -> pa.Table:
        return numbered([wanted_tokens([wanted[c].only(rows) for c in key]) for key in columns])

    inside, outside = np.flatnonzero(is_member), np.flatnonzero(~is_member)
    roll_call.found, some = Membership(len(inside), len(outside)), spread(inside)
    roll_call.check_members(asked(some), tokens_at(labels, columns, members[some]))
    if labels.kinds[roll_call.row_id] is Kind.TEXT:
        roll_call.check_strangers(asked(spread(outside)), partial(lookalikes, labels, columns))


def ticks_of(times: Ints, scheme: Expanding) -> Ints:
    """Each reader's cutoff, in steps since the epoch."""
    ticks: Ints = (
        np.maximum(times - nanoseconds(scheme.lag), FIRST_INSTANT) if scheme.lag else times
    )
    return ticks // scheme.step
