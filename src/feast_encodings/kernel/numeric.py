"""Formulas' SQL as one Python function, for reads that cannot wait for a query.

NaN stands for null. So each formula is written once, and finishes state offline and online.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import expressions as sql

from feast_encodings.errors import DefinitionError

_OF_ONE: dict[type, str] = {
    sql.Paren: "{}",
    sql.Cast: "({} * 1.0)",
    sql.Neg: "(-{})",
    sql.Not: "({} == 0)",
    sql.Exp: "exp({})",
    sql.Ln: "ln({})",
    sql.Sqrt: "sqrt({})",
    sql.Abs: "abs({})",
}
_OF_SEVERAL: dict[type, str] = {
    sql.Add: "({} + {})",
    sql.Sub: "({} - {})",
    sql.Mul: "({} * {})",
    sql.Div: "({} / {})",
    sql.Pow: "power({}, {})",
    sql.GT: "({} > {})",
    sql.GTE: "({} >= {})",
    sql.LT: "({} < {})",
    sql.LTE: "({} <= {})",
    sql.EQ: "({} == {})",
    sql.And: "({} & {})",
    sql.Or: "({} | {})",
    sql.Greatest: "greatest({}, {})",
    sql.Least: "least({}, {})",
    sql.Coalesce: "coalesce({}, {})",
    sql.Nullif: "nullif({}, {})",
}


def _in_arrow(function: Callable[..., Any], *arguments: Any) -> Any:
    """Arrow calls the C library as `math` does. NumPy's own code differs in the last bit, so a
    value would depend on how many rows were read with it."""
    found = function(*(pa.array(each) if np.ndim(each) else float(each) for each in arguments))
    return np.float64(found.as_py()) if isinstance(found, pa.Scalar) else found.to_numpy()


_FOR_ARRAYS = {
    "number": np.float64,
    "exp": partial(_in_arrow, pc.exp),
    "ln": partial(_in_arrow, pc.ln),
    "sqrt": np.sqrt,
    "power": partial(_in_arrow, pc.power),
    "greatest": np.fmax,
    "least": np.fmin,
    "is_null": np.isnan,
    "choose": np.where,
    "coalesce": lambda value, other: np.where(np.isnan(value), other, value),
    "nullif": lambda value, other: np.where(value == other, np.nan, value),
}
_FOR_FLOATS = {
    "number": float,
    "exp": math.exp,
    "ln": math.log,
    "sqrt": math.sqrt,
    "power": math.pow,
    "greatest": lambda one, other: other if one != one or other > one else one,
    "least": lambda one, other: other if one != one or other < one else one,
    "is_null": math.isnan,
    "choose": lambda condition, then, otherwise: then if condition else otherwise,
    "coalesce": lambda value, other: value if value == value else other,
    "nullif": lambda value, other: math.nan if value == other else value,
}


class Program(NamedTuple):
    """Both take the inputs in order, and give the results."""

    of_arrays: Callable[..., Sequence[Any]]
    #: Ten times faster for one row. It raises where NumPy would give NaN or an infinity.
    of_floats: Callable[..., Sequence[float]]


@lru_cache(256)
def program_of(
    inputs: tuple[str, ...], steps: tuple[tuple[str, str], ...], results: tuple[str, ...]
) -> Program:
    """Each step gives a name to an expression, which later ones can use.

    >>> mean = "CASE WHEN n > 0 THEN s / nullif(n, 0) ELSE 7 END"
    >>> program_of(("s", "n"), (("mean", mean),), ("mean", "-mean")).of_floats(1.0, 2.0)
    (0.5, -0.5)
    """
    numbers: dict[str, str] = {}

    def python(formula: str) -> str:
        return _python(sqlglot.parse_one(formula, read="duckdb"), [*inputs, *dict(steps)], numbers)

    lines = [f"{name} = {python(formula)}" for name, formula in steps]
    lines.append(f"return ({''.join(f'{python(formula)}, ' for formula in results)})")
    constants = (f"{name} = number({text!r})" for text, name in numbers.items())
    source = "\n".join([*constants, f"def run({', '.join(inputs)}): {'; '.join(lines)}"])
    spaces: list[dict[str, Any]] = [dict(_FOR_ARRAYS), dict(_FOR_FLOATS)]
    for space in spaces:
        exec(source, space)  # no text of a formula is in it, but for the names and numbers above
    return Program(*(space["run"] for space in spaces))


def _python(node: Any, names: Sequence[str], numbers: dict[str, str]) -> str:
    def inner(node: Any) -> str:
        return _python(node, names, numbers)

    if isinstance(node, sql.Column) and node.name in names:
        return node.name
    if isinstance(node, sql.Null) or node is None:
        return numbers.setdefault("nan", "null")
    if isinstance(node, sql.Literal) and node.is_number:
        return numbers.setdefault(repr(float(node.name)), f"number_{len(numbers)}")
    if isinstance(node, sql.Case) and not node.this:
        found = inner(node.args.get("default"))
        for branch in reversed(node.args["ifs"]):
            found = f"choose({inner(branch.this)}, {inner(branch.args['true'])}, {found})"
        return found
    if isinstance(node, sql.Is) and isinstance(node.expression, sql.Null):
        return f"(is_null({inner(node.this)}) != {bool(node.args.get('negate'))})"
    if form := _OF_ONE.get(type(node)):
        return form.format(inner(node.this))
    if form := _OF_SEVERAL.get(type(node)):
        parts = [node.this, *([node.expression] if node.expression else node.expressions)]
        return reduce(form.format, map(inner, parts))
    raise DefinitionError(f"a formula with {node.sql()} cannot be followed. Materialize its view.")
