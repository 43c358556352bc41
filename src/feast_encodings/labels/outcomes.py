"""Reading each row's label and weight as numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feast_encodings.common.arrays import Floats, Mask, coded, decoded, to_numpy
from feast_encodings.definitions.target import Target
from feast_encodings.errors import DataError, DefinitionError
from feast_encodings.keys.kinds import NUMBERS, Kind
from feast_encodings.keys.matching import ABSENT, Wanted, stored_form


def label_values(rows: pa.Table, target: Target) -> tuple[Floats, tuple[str, ...] | None]:
    """Each row's label, or its class's index, or NaN; and some labels if `positive` is absent."""
    if (name := target.column) is None:
        return np.zeros(rows.num_rows), None
    if target.positive is None and not target.classes:
        fix = f"Say which value counts as 1, as in Target('{name}', positive=...), or pass classes="
        return _numbers(rows, name, "the target", fix), None
    kind = Kind.of(name, rows[name].type)
    distinct, codes = coded(stored_form(rows[name], kind))
    named = np.array(target.classes or [target.positive], object)
    found = Wanted.of_objects(named, kind).among(distinct)
    meaning = np.full(len(distinct) + 1, -1.0 if target.classes else 0.0)
    meaning[found] = np.arange(len(named)) if target.classes else 1
    meaning[:-1][to_numpy(distinct.is_null())] = np.nan
    values: Floats = meaning[codes]
    refuse(name, rows[name], values < 0, "not in classes", "Add them to classes")
    absent = not target.classes and found[0] == ABSENT
    return values, tuple(map(str, distinct.drop_null()[:5].to_pylist())) if absent else None


def weights(rows: pa.Table, name: str, role: str) -> Floats:
    values = _numbers(rows, name, role, "Name a column of numbers")
    refuse(name, values, values < 0, "negative", "Make them 0 or more")
    return values


def check_binary(name: str, values: Floats, trials: Floats | None) -> None:
    if trials is None:
        bad, what = (values != 0) & (values != 1) & ~np.isnan(values), "neither 0 nor 1"
    else:
        bad, what = (values < 0) | (values > trials), "not between 0 and their trials"
    refuse(name, values, bad, what, "WoE needs a binary target: pass positive=")


def _numbers(rows: pa.Table, name: str, role: str, fix: str) -> Floats:
    kind = Kind.of(name, rows[name].type)
    if kind not in NUMBERS and not pa.types.is_null(rows[name].type):
        raise DefinitionError(f"{role} '{name}' holds {kind}, not numbers. {fix}.")
    values = to_numpy(decoded(rows[name]).cast(pa.float64(), safe=False))
    refuse(name, values, np.isinf(values), "infinite", "Make them null or finite")
    return values


def refuse(
    name: str, values: NDArray[Any] | pa.ChunkedArray, bad: Mask, what: str, fix: str
) -> None:
    if bad.any():
        raise DataError(
            f"column '{name}' has {bad.sum():,} values that are {what}, such as "
            f"{values[int(bad.argmax())]!s:.80}. {fix}, or filter them out with where=."
        )
