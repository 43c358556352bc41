"""A formula's SQL as a function of NumPy numbers, for reads that cannot wait for a query.

NaN stands for null. So each formula is written once, and finishes state offline and online.
"""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sqlglot
from sqlglot import expressions as sql

from feast_encodings.errors import DefinitionError

#: Given the columns by name, which are all arrays or all single numbers.
Function = Callable[[Mapping[str, Any]], Any]


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


_NULL = np.float64("nan")
_OF_ONE: dict[type, Callable[[Any], Any]] = {
    sql.Paren: lambda value: value,
    sql.Cast: lambda value: value * np.float64(1),
    sql.Neg: operator.neg,
    sql.Not: np.logical_not,
    sql.Exp: np.exp,
    sql.Ln: np.log,
    sql.Sqrt: np.sqrt,
    sql.Abs: abs,
}
_OF_SEVERAL: dict[type, Callable[[Any, Any], Any]] = {
    sql.Add: operator.add,
    sql.Sub: operator.sub,
    sql.Mul: operator.mul,
    sql.Div: operator.truediv,
    sql.Pow: operator.pow,
    sql.GT: operator.gt,
    sql.GTE: operator.ge,
    sql.LT: operator.lt,
    sql.LTE: operator.le,
    sql.EQ: operator.eq,
    sql.And: operator.and_,
    sql.Or: operator.or_,
    sql.Greatest: np.fmax,
    sql.Least: np.fmin,
    sql.Coalesce: lambda value, other: _choose(value == value, value, other),
    sql.Nullif: lambda value, other: _choose(value == other, _NULL, value),
}


def function_of(formula: str) -> Function:
    """
    >>> function_of("CASE WHEN n > 0 THEN s / nullif(n, 0) ELSE 7 END")({"n": 2.0, "s": 1.0})
    0.5
    """
    return _compiled(sqlglot.parse_one(formula, read="duckdb"))


def _compiled(node: Any) -> Function:
    if isinstance(node, sql.Column):
        return operator.itemgetter(node.name)
    if isinstance(node, sql.Literal | sql.Null) or node is None:
        constant = np.float64(node.name) if isinstance(node, sql.Literal) else _NULL
        return lambda _: constant
    if isinstance(node, sql.Case) and not node.this:
        return reduce(_case, reversed(node.args["ifs"]), _compiled(node.args.get("default")))
    if isinstance(node, sql.Is) and isinstance(node.expression, sql.Null):
        tested, is_not = _compiled(node.this), bool(node.args.get("negate"))
        return lambda columns: np.isnan(tested(columns)) != is_not
    if apply := _OF_ONE.get(type(node)):
        inner = _compiled(node.this)
        return inner if isinstance(node, sql.Paren) else lambda columns: apply(inner(columns))
    if combine := _OF_SEVERAL.get(type(node)):
        parts = [node.this, *([node.expression] if node.expression else node.expressions)]
        return reduce(
            lambda one, other: lambda columns: combine(one(columns), other(columns)),
            map(_compiled, parts),
        )
    raise DefinitionError(f"a formula with {node.sql()} cannot be followed. Materialize its view.")


def _case(otherwise: Function, branch: Any) -> Function:
    condition, then = _compiled(branch.this), _compiled(branch.args["true"])
    return lambda columns: _choose(condition(columns), then(columns), otherwise(columns))
