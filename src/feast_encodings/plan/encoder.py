"""The front door: labels in, and features or a version's tables out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, decoded
from feast_encodings.common.database import Database
from feast_encodings.common.log import logged
from feast_encodings.common.parallel import in_parallel, together
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.features import Feature, terms_of
from feast_encodings.definitions.keys import Columns
from feast_encodings.execute.executor import Executor
from feast_encodings.kernel.asks import Asks
from feast_encodings.kernel.shards import Shards
from feast_encodings.kernel.visibility import AtCutoff
from feast_encodings.keys.categories import spelled
from feast_encodings.keys.hashing import Hashes, identities
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import wanted_tokens
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.plan.final import Final, ValueTable, final_terms, held, value_tables
from feast_encodings.plan.large_fit import LargeFit
from feast_encodings.plan.large_request import LargeRequest
from feast_encodings.plan.membership import (
    Membership,
    RollCall,
    lookalikes,
    numbered,
    spread,
    tokens_at,
)
from feast_encodings.plan.passes import Pass
from feast_encodings.plan.request import Request, Terms, Values
from feast_encodings.plan.rows import Rows
from feast_encodings.plan.vocabulary import Vocabulary, vocabularies


@dataclass(frozen=True)
class Encoder:
    """A definition with its labels, and perhaps a version's values."""

    encoding: Encoding
    kinds: Mapping[str, Kind]
    #: Gives them resolved. It is called at most once for each request that works in memory.
    load_labels: Callable[[], Labels]
    database: Database
    #: For ordinal codes: the categories that were numbered before.
    vocabularies: Mapping[Columns, pa.Table] = field(default_factory=dict)
    final: Final | None = None
    #: Whether labels from the final cutoff on stay hidden from every row.
    frozen: bool = False
    #: Whether state is kept with the labels, for later requests.
    keeps_state: bool = False

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        labels: Labels,
        database: Database,
        earlier: Mapping[Columns, pa.Table] | None = None,
    ) -> "Encoder":
        return cls(encoding, labels.kinds, held(resolved(labels)), database, earlier or {})

    def fit(self, cutoff: int) -> "Encoder":
        """With `final` values at a cutoff, and every category in `vocabularies`."""
        labels, (terms, summed) = self.load_labels(), final_terms(self.encoding)
        with logged("Computed final values", len(labels)):
            numbers = vocabularies(self.encoding.features, labels, self.vocabularies)
            tables = value_tables(terms, labels, self._at(cutoff), self.database, numbers)
        kept, sums = zip(*(table.without(summed) for table in tables), strict=True)
        final = Final(
            cutoff,
            {each.columns: [held(each.table)] for each in kept},
            {each.columns: each.fallbacks for each in kept},
            {name: value for each in sums for name, value in each.items()},
        )
        known = {**self.vocabularies, **{key: each.table for key, each in numbers.items()}}
        return replace(self, final=final, vocabularies=known)

    def terms_at(self, terms: Terms, cutoff: int) -> list[ValueTable]:
        """Any terms, for every category that has a label before the cutoff."""
        labels = self.load_labels()
        numbers = vocabularies(self.encoding.features, labels, self.vocabularies)
        return value_tables(terms, labels, self._at(cutoff), self.database, numbers)

    def encode(
        self, rows: Rows, features: list[Feature], roll_call: RollCall | None = None
    ) -> Values:
        """Training values. Without a `roll_call`, row ids are taken on trust."""
        request = self._request(features)
        with logged("Encoded in memory") as step:
            wanted, labels = together(lambda: request.wanted(rows), self.load_labels)
            if scheme := request.fitted:
                labels = labels.before(self.final.cutoff) if self.final else labels
                ticks = wanted[scheme.row_id].among(decoded(labels.table[scheme.row_id]))
                is_final = ticks == ABSENT
            else:
                ticks, is_final = request.ticks(rows)
            answers, step.rows = _InMemory(self, request, wanted, labels, ticks), len(ticks)
            if roll_call:
                answers.call_the_roll(roll_call)
            return request.values(answers, is_final)

    def served(self, rows: Rows, features: list[Feature]) -> Values:
        """The final values, whatever a row's time or id."""
        request, nothing = self._request(features), Labels.empty(self.kinds, self.encoding.target)
        wanted = request.wanted(rows, with_ids=False)
        return request.values(_InMemory(self, request, wanted, nothing, np.arange(0)), None)

    def large_request(
        self,
        features: list[Feature],
        feeds: Sequence[Feed],
        executor: Executor,
        roll_call: RollCall | None,
    ) -> LargeRequest:
        """As `encode`, for labels or rows that do not fit in memory."""
        request = self._request(features)
        return LargeRequest(
            request, feeds, self.vocabularies, self.final, roll_call, executor, self.database
        )

    def large_fit(self, cutoff: int, executor: Executor) -> LargeFit:
        """As `fit`, for labels that do not fit in memory or that add to an earlier version's."""
        return LargeFit(
            self.encoding, self.kinds, cutoff, self.vocabularies, executor, self.database
        )

    def _at(self, cutoff: int) -> AtCutoff:
        return AtCutoff(cutoff, self.encoding.scheme.step)

    def _request(self, features: list[Feature]) -> Request:
        cutoff = self.final.cutoff if self.final else None
        return Request(self.encoding, self.kinds, features, cutoff, self.frozen)


@dataclass(frozen=True)
class _InMemory:
    """Answers from labels in memory."""

    encoder: Encoder
    request: Request
    wanted: Mapping[str, Wanted]
    labels: Labels
    #: Each row's tick; under a fitted scheme, its own label, or ABSENT.
    ticks: Ints

    def computed(self, terms: Terms, each: Pass) -> Values:
        labels, database = self.labels, self.encoder.database
        visibility, positions = each.placed(labels, database)
        ticks = positions[self.ticks] if self.request.fitted else self.ticks
        kept = labels.states if self.encoder.keeps_state else None
        shards = Shards(labels, positions, visibility, database, kept)
        return shards.terms(terms, lambda key: Asks(self._codes(key), ticks, visibility.step))

    def final(self, terms: Terms, rows: Ints | None) -> Values:
        wanted = {c: w if rows is None else w.take(rows) for c, w in self.wanted.items()}

        def look_up(key: Columns) -> Values:
            assert self.encoder.final
            return self.encoder.final.table(key).look_up(wanted, [term.name for term in terms[key]])

        return {name: v for values in in_parallel(look_up, terms) for name, v in values.items()}

    def ordinals(self, key: Columns) -> Ints:
        numbers: Ints = np.append(self._vocabularies[key].numbers, 0)[self._codes(key)]
        return numbers

    def spelled(self, key: Columns) -> tuple[Sequence[bytes], Ints]:
        return spelled(key, self.wanted)

    def identities(self) -> Hashes:
        assert self.request.fitted
        ids = self.labels.table[self.request.fitted.row_id]
        return identities(ids, self.encoder.database)[self.ticks]

    def call_the_roll(self, roll_call: RollCall) -> None:
        columns, is_member = (
            roll_call.compared(terms_of(self.request.computed)),
            self.ticks != ABSENT,
        )

        def asked(rows: Ints) -> pa.Table:
            tokens = (wanted_tokens([self.wanted[c].only(rows) for c in key]) for key in columns)
            return numbered(list(tokens))

        inside, outside = np.flatnonzero(is_member), np.flatnonzero(~is_member)
        roll_call.found, some = Membership(len(inside), len(outside)), spread(inside)
        roll_call.check_members(asked(some), tokens_at(self.labels, columns, self.ticks[some]))
        if self.labels.kinds[roll_call.row_id] is Kind.TEXT:
            search = partial(lookalikes, self.labels, columns)
            roll_call.check_strangers(asked(spread(outside)), search)

    @cached_property
    def _codes(self) -> Callable[[Columns], Ints]:
        labels, wanted = self.labels, self.wanted
        return cache(lambda key: labels.coded(key)[0].find(wanted))

    @cached_property
    def _vocabularies(self) -> dict[Columns, Vocabulary]:
        return vocabularies(self.request.computed, self.labels, self.encoder.vocabularies)
