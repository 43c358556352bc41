"""The rules for a training set, whichever way its labels are reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from feast_encodings.common.arrays import Floats, Ints, Mask
from feast_encodings.common.parallel import in_parallel
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature, Term, terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.schemes import Expanding, Fitted
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.keys.binning import wanted_by
from feast_encodings.keys.hashing import Hashes
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import Wanted
from feast_encodings.plan.assembly import assemble, average
from feast_encodings.plan.passes import Pass, noise, ticks_of
from feast_encodings.plan.rows import Rows
from feast_encodings.plan.vocabulary import with_numbers

Values = dict[str, Floats]
Terms = Mapping[Columns, Sequence[Term]]


class Answers(Protocol):
    """What was found for some rows. Each array has a value for every row, unless it says so."""

    def computed(self, terms: Terms, each: Pass) -> Values:
        """From the labels that each row may see. Anything, for a row that gets final values."""

    def final(self, terms: Terms, rows: Ints | None) -> Values:
        """From the version's tables, for these rows or for all."""

    def ordinals(self, key: Columns) -> Ints:
        """The number of each row's category, or 0."""

    def spelled(self, key: Columns) -> tuple[Sequence[bytes], Ints]:
        """The tokens of some categories, and which of them each row has."""

    def identities(self) -> Hashes:
        """Of the row ids."""


@dataclass(frozen=True)
class Request:
    """With a `cutoff`, there is a version: a row that sees what the online store sees gets its very
    numbers. When `frozen`, no row sees more than that."""

    encoding: Encoding
    kinds: Mapping[str, Kind]
    features: list[Feature]
    cutoff: int | None = None
    frozen: bool = False

    @property
    def fitted(self) -> Fitted | None:
        """The scheme, if rows are told apart by their ids and not by their times."""
        scheme = self.encoding.scheme
        return None if isinstance(scheme, Expanding) else scheme

    @cached_property
    def passes(self) -> list[Pass]:
        return Pass.all_of(self.encoding)

    @cached_property
    def spelled(self) -> list[Feature]:
        """Codes that follow from a key's value alone."""
        return [feature for feature in self.features if not feature.terms]

    @cached_property
    def looked_up(self) -> list[Feature]:
        """A fitted scheme ignores time and a code uses no label, so all rows get the version's."""
        codes = [f for f in self.features if f.terms and isinstance(f.statistic, Code)]
        return codes if self.fitted else []

    @cached_property
    def computed(self) -> list[Feature]:
        others = {feature.name for feature in (*self.spelled, *self.looked_up)}
        return [feature for feature in self.features if feature.name not in others]

    def wanted(self, rows: Rows, *, with_ids: bool = True) -> dict[str, Wanted]:
        roles = {column: "a key" for feature in self.features for column in feature.columns}
        roles |= {self.fitted.row_id: "row_id"} if self.fitted and with_ids else {}

        def convert(name: str) -> Wanted:
            column = rows.column(self.encoding.column_for(name), roles[name])
            return wanted_by(self.encoding.bins, name, column, self.kinds[name])

        return dict(zip(roles, in_parallel(convert, roles), strict=True))

    def ticks(self, rows: Rows) -> tuple[Ints, Mask]:
        """Under Expanding: each row's tick, and whether it gets final values."""
        scheme = self.encoding.scheme
        assert isinstance(scheme, Expanding)
        ticks = ticks_of(rows.times(), scheme)
        if self.cutoff is None:
            return ticks, np.zeros(len(ticks), bool)
        last = self.cutoff // scheme.step
        return ticks, ticks >= last if self.frozen else ticks == last

    def values(self, answers: Answers, is_final: Mask | None) -> Values:
        """None for `is_final` stands for every row."""

        def assembled(features: list[Feature], terms: Values) -> Values:
            return assemble(features, terms, self.kinds, answers.spelled)

        def final(features: list[Feature], rows: Ints | None) -> Values:
            return assembled(features, answers.final(terms_of(features), rows) if features else {})

        def of_pass(each: Pass) -> Values:
            terms = terms_of(self.computed)
            found = with_numbers(answers.computed(terms, each), terms, answers.ordinals)
            return assembled(self.computed, found)

        values = assembled(self.spelled, {}) | final(self.looked_up, None)
        if is_final is None or not self.computed or (self.cutoff is not None and is_final.all()):
            return values | final(self.computed, None)
        values |= average(map(of_pass, self.passes))
        if (scheme := self.fitted) and scheme.noise:
            ids = answers.identities()
            for feature in (f for f in self.computed if f.statistic.reads_labels):
                values[feature.name] += noise(ids, scheme, feature.name)
        if len(rows := np.flatnonzero(is_final)):
            for name, column in final(self.computed, rows).items():
                values[name][rows] = column
        return values
