"""Making sure that row ids tell training rows from others.

Under a fitted scheme a row's id alone hides its label. A training row that comes with another
row's id, or with its own in a form that does not match, would be handed its own label.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feast_encodings.common.arrays import Ints, Mask, decoded, to_numpy
from feast_encodings.definitions.keys import Columns
from feast_encodings.errors import RequestError
from feast_encodings.keys.matching import ABSENT, Wanted
from feast_encodings.keys.tokens import TOKEN, token_array
from feast_encodings.labels.labels import Labels

#: The checks look at about this many rows, spread over all of them.
SAMPLE = 10_000
#: Fewer disagreements than this say nothing about chance.
_TELLING = 20


@dataclass(frozen=True)
class Membership:
    """How the rows of a training set stood to the version of a fitted view."""

    #: Rows that the version was built from. Each got values without its own label.
    held_out: int
    #: All other rows. They got the values that are served.
    not_members: int


@dataclass
class RollCall:
    """The checks for one retrieval. Its tables have tokens: a row's id, and then each key's."""

    row_id: str
    #: Key columns that the request fills from other columns, so they need not be the row's own.
    aliased: Collection[str] = ()
    found: Membership | None = None

    def compared(self, keys: Iterable[Columns]) -> list[Columns]:
        """The columns of its tables."""
        own = (key for key in keys if set(key).isdisjoint(self.aliased))
        return [(self.row_id,), *own]

    def check_members(self, asked: pa.Table, held: pa.Table) -> None:
        """`asked` has some rows whose ids are in the version, and `held` their rows there."""
        differ = _differ(asked, held)
        # Where one category has most of the rows, the wrong row mostly has the right keys too.
        shuffled = np.random.default_rng(0).permutation(len(held))
        by_chance = _differ(asked, held.take(shuffled)).sum()
        if differ.sum() > len(asked) / 2 or differ.sum() > max(0.75 * by_chance, _TELLING):
            raise RequestError(
                f"of {len(asked):,} rows checked whose '{self.row_id}' is in the version, "
                f"{differ.sum():,} have other keys there, such as id "
                f"{_text(asked, differ.argmax())}. These ids do not name the rows that the version "
                "was built from, so rows would see their own labels. Use an id that stays with its "
                "row, or build a version from these rows. For new rows, pass new or null ids."
            )

    def check_strangers(self, asked: pa.Table, search: Callable[[pa.Array], pa.Table]) -> None:
        """`asked` has some rows whose text ids are not in the version. `search` is `lookalikes`
        over all its labels."""
        if not len(ids := _plainest(asked[0]).drop_null()):
            return
        held = search(ids)
        rows = Wanted(_plainest(asked[0])).among(_plainest(held[0]))
        asked, held = asked.filter(rows != ABSENT), held.take(rows[rows != ABSENT])
        same = ~_differ(asked, held)
        # Ids in which case matters look alike now and then, but their rows have other keys.
        if same.sum() > max(len(asked) / 2, len(ids) / 100):
            raise RequestError(
                f"'{self.row_id}' has the version's ids in another form, such as "
                f"{_text(asked, same.argmax())} for {_text(held, same.argmax())}. Those rows would "
                "count as new, and see their own labels. Write the ids as the source has them."
            )


def lookalikes(labels: Labels, columns: Sequence[Columns], ids: pa.Array) -> pa.Table:
    """The labels whose id, in its plainest form, is among `ids`."""
    own = _plainest(decoded(labels.table[columns[0][0]]).cast(TOKEN))
    return tokens_at(labels, columns, np.flatnonzero(to_numpy(pc.is_in(own, ids))))


def tokens_at(labels: Labels, columns: Sequence[Columns], rows: Ints) -> pa.Table:
    some = {c: decoded(labels.table[c].take(rows)) for key in columns for c in key}
    return numbered([token_array(pa.table(some).select(key)) for key in columns])


def numbered(tokens: Sequence[pa.Array]) -> pa.Table:
    return pa.table(list(tokens), list(map(str, range(len(tokens)))))


def spread(rows: Ints) -> Ints:
    return rows[:: len(rows) // SAMPLE + 1]


def _differ(asked: pa.Table, held: pa.Table) -> Mask:
    differ = np.zeros(len(asked), bool)
    for one, other in zip(asked.columns[1:], held.columns[1:], strict=True):
        differ |= to_numpy(pc.not_equal(one.cast(TOKEN), other.cast(TOKEN)))
    return differ


def _plainest(tokens: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Without what exports change: case, padding, leading zeros, a UUID's dashes, a float's .0."""
    text = decoded(tokens).cast(TOKEN)
    is_text = pc.invert(pc.match_substring_regex(text, rb"^[\xfc\xfd]"))
    text = pc.if_else(is_text, text, None).view(pa.large_string())
    plain = pc.ascii_ltrim(pc.ascii_trim(pc.ascii_lower(text), " \t\r\n{}"), "0")
    return pc.replace_substring(pc.replace_substring(plain, "-", ""), ".0", "")


def _text(table: pa.Table, row: int | np.integer) -> str:
    return f"{table[0][int(row)].as_py().decode(errors='replace')!r:.80}"
