"""The labels that count for a follower, with each category's cut into small *piles*.

However large a category is, a revision spoils only the pile that it takes a label from. A memory is
made anew from the category's latest piles.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from feast_encodings.common.arrays import Ints, Mask, in_order, to_numpy
from feast_encodings.definitions.clock import FIRST_INSTANT
from feast_encodings.definitions.target import Target
from feast_encodings.kernel.series import ranks_within
from feast_encodings.labels.labels import LABEL, TIME, WEIGHT, Labels
from feast_encodings.plan.label_file import ROW, LabelFile
from feast_encodings.plan.parts import replaced

LABELS_IN_PILE = 512
#: A pile's id has its category's code in these bits, and its number above them.
CODE = 2**32 - 1
_ARRIVAL = "__arrival"


class Piles:
    """A key is the name of a column: of codes in what is added, and of piles in what is given."""

    def __init__(self, keys: Sequence[str], target: Target, step: int) -> None:
        self._target, self._step = target, step
        self._values = [LABEL, *[WEIGHT] * target.is_weighted]
        types = dict.fromkeys([TIME, _ARRIVAL, *keys], pa.int64())
        self._file = LabelFile(pa.schema(types | dict.fromkeys(self._values, pa.float64())))
        #: How many labels each category has ever had.
        self._sizes: dict[str, Ints] = {key: np.zeros(0, np.int64) for key in keys}
        #: For each category, a time before which its labels are known to have left its memory.
        self._forgotten = dict(self._sizes)

    @property
    def rows(self) -> int:
        """The ROW that the next label gets."""
        return self._file.rows

    def add(self, labels: Labels) -> None:
        table = labels.table.take(in_order(labels.times)[1])  # so that a pile spans a short time
        columns = {name: table[name] for name in (TIME, *self._values)} | {_ARRIVAL: table[ROW]}
        piles = {key: self._piled(key, to_numpy(table[key])) for key in self._sizes}
        self._file.add(pa.table(columns | piles))

    def remove(self, labels: Labels) -> pa.Table:
        """Gives them as they were kept."""
        if not len(labels):
            return self._file.query("FROM labels LIMIT 0")
        sql = f"DELETE FROM labels WHERE {_ARRIVAL} IN (FROM gone) RETURNING *"
        return self._file.query(sql, gone=labels.table.select([ROW]))

    def remembering(self, key: str, labels: pa.Table) -> Ints:
        """The categories whose memory may reach back to their label among these."""
        codes = to_numpy(labels[key]).astype(np.int64) & CODE
        found: Ints = codes[to_numpy(labels[TIME]) >= self._forgotten[key][codes]]
        return found

    def latest(self, key: str, codes: Ints, enough: float) -> Ints:
        """The piles with these categories' latest labels: whole steps, that weigh `enough`."""
        weight = f"sum({WEIGHT})" if self._target.is_weighted else "count(*)"
        sql = f"""
            WITH piles AS MATERIALIZED (
                SELECT {key} AS pile, pile & {CODE} AS code, min({TIME}) AS earliest,
                       max({TIME}) AS latest, {weight} AS weight
                FROM labels WHERE {key} & {CODE} IN (FROM codes) GROUP BY pile),
            so_far AS (
                SELECT *, sum(weight) OVER (PARTITION BY code ORDER BY earliest DESC) AS total
                FROM piles),
            starts AS (
                SELECT code, max(earliest) AS since FROM so_far WHERE total >= {enough}
                GROUP BY code)
            SELECT pile, latest, coalesce(since, {FIRST_INSTANT}) AS since
            FROM piles LEFT JOIN starts USING (code)"""
        found = self._file.query(sql, codes=pa.table({"code": codes}))
        piles, latest, since = map(to_numpy, found.columns)
        self._forgotten[key][codes] = FIRST_INSTANT
        self._forgotten[key][piles & CODE] = starts = since // self._step * self._step
        wanted: Ints = piles[latest >= starts]
        return wanted

    def labels(self, first: int, piles: Mapping[str, Ints]) -> Iterator[Labels]:
        """Those from the ROW `first` on, and those of some piles. They come in the order of time,
        in at least one batch, and no step is split between two."""
        tables = {f"of{key}": pa.table({"pile": ids}) for key, ids in piles.items() if len(ids)}
        tests = [f"{key} IN (FROM of{key})" for key, ids in piles.items() if len(ids)]
        wanted = " OR ".join([f"{ROW} >= {first}", *tests])
        sql = f"SELECT * EXCLUDE {_ARRIVAL} FROM labels WHERE {wanted} ORDER BY {TIME}, {ROW}"
        batches = self._file.batches(sql, **tables)
        held = next(batches)
        for batch in batches:
            step = batch[TIME][0].as_py() // self._step
            if whole := int(np.searchsorted(to_numpy(held[TIME]), step * self._step)):
                yield Labels(held[:whole], {}, self._target)
            held = pa.concat_tables([held[whole:], batch])
        yield Labels(held, {}, self._target)

    def _piled(self, key: str, codes: Ints) -> Ints:
        counts = np.bincount(codes, minlength=len(self._sizes[key]))
        new = 0, len(counts) - len(self._sizes[key])
        self._forgotten[key] = np.pad(self._forgotten[key], new, constant_values=FIRST_INSTANT)
        before = np.pad(self._sizes[key], new)
        self._sizes[key] = before + counts
        ordered, rows = in_order(codes)
        places = before[ordered] + ranks_within(ordered)
        piles = np.empty(len(codes), np.int64)
        piles[rows] = places // LABELS_IN_PILE * (CODE + 1) + ordered
        return piles


def by_code(table: pa.Table) -> pa.Table:
    """With each pile in the column `code` replaced by its category."""
    return replaced(table, "code", to_numpy(table["code"]) & CODE)


def in_piles(piles: Ints, some: Ints) -> Mask:
    """`np.isin` is slow, so it gets only the piles of the same categories."""
    found = among(piles & CODE, some & CODE)
    found[found] = np.isin(piles[found], some)
    return found


def among(codes: Ints, some: Ints) -> Mask:
    is_one = np.zeros(int(max(codes.max(initial=0), some.max(initial=0))) + 2, bool)
    is_one[some] = True
    found: Mask = is_one[codes]
    return found
