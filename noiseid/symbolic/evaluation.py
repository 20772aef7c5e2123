"""Evaluating an expression on columns, in floating point or exactly. No code is generated."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import sympy

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns
from noiseid.model.law import scipy_method
from noiseid.model.numbers import approximate
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.expressions import Expr


def _equal(a: Any, b: Any) -> Any:
    return np.asarray(a == b, float)


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    branches = [np.array(x, object) if isinstance(x, str) else x for x in (then, otherwise)]
    return np.where(condition != condition, np.nan, np.where(condition != 0, *branches))


def _of_law(method: str, x: Any, family: str, *args: Any) -> Any:
    return scipy_method(family, args, method)(x)


NUMPY: dict[Any, Callable[..., Any]] = {
    sympy.Add: lambda *args: reduce(operator.add, args),
    sympy.Mul: lambda *args: reduce(operator.mul, args),
    sympy.Max: lambda *args: reduce(np.maximum, args),
    sympy.Min: lambda *args: reduce(np.minimum, args),
    sympy.Pow: np.power,
    sympy.Mod: np.mod,
    sympy.Abs: np.abs,
    sympy.atanh: np.arctanh,
    sympy.Heaviside: np.heaviside,
    **{getattr(sympy, name): getattr(np, name) for name in ["exp", "log", "sin", "cos", "tanh", "floor", "sign"]},
    ex.Less: lambda a, b: np.heaviside(b - a, 0),
    ex.Equal: _equal,
    ex.If: _choose,
    ex.sigmoid: lambda x: np.exp(-np.logaddexp(0, -x)),
    ex.softplus: lambda x: np.logaddexp(0, x),
    ex.softplus_inverse: lambda x: x + np.log(-np.expm1(-x)),
    ex.step: np.floor,
    **{function: partial(_of_law, method) for function, method in ex.LAW_FUNCTIONS.items()},
}


def evaluate(expr: Expr, inputs: Columns, exact: bool = False) -> Array:
    """The value in each row, NaN where it is undefined; one row if the expression is constant.

    Exact columns hold `int`, `Fraction`, labels and sympy expressions.
    """
    try:
        with np.errstate(all="ignore"):
            result = _compile(expr, exact)(inputs)
    except KeyError as error:
        raise NoiseIdError(
            f"The param {error} has no value, so the answer is symbolic. Ask about one unit, as a dict, "
            "or for the formula."
        ) from None
    except TypeError:
        labels = sorted(name for name in ex.names(expr) if inputs[name].dtype == object)
        raise NoiseIdError(
            f"An equation does arithmetic on the labels of {', '.join(labels) or 'a level'}. Compare them "
            'instead, as in sex == "male".'
        ) from None
    return np.atleast_1d(np.asarray(result, object if exact or isinstance(result, str) else None))


@lru_cache(maxsize=2**15)
def _compile(expr: Expr, exact: bool) -> Callable[[Columns], Any]:
    if type(expr) is sympy.Symbol:
        return (lambda inputs: inputs.get(expr.name, expr)) if exact else operator.itemgetter(expr.name)
    if (expr.is_number and not expr.has(ex.Operator)) or isinstance(expr, ex.Label):
        constant = ex.lower(expr)
        constant = constant if exact or isinstance(constant, str) else np.float64(approximate(constant))
        return lambda inputs: constant
    if expr.func not in NUMPY:
        raise NoiseIdError(f"The model language has no function {expr.func}.")
    parts = [_compile(arg, exact) for arg in expr.args]
    function = partial(_each, expr.func) if exact else NUMPY[expr.func]
    return lambda inputs: function(*[part(inputs) for part in parts])


def _each(function: Any, *columns: Any) -> Array:
    wide = np.broadcast_arrays(*(np.asarray(column, object) for column in columns))
    rows = zip(*(column.flat for column in wide), strict=True)
    return np.fromiter((_exactly(function, *row) for row in rows), object).reshape(wide[0].shape)


@lru_cache(maxsize=2**12, typed=True)
def _exactly(function: Any, *args: Any) -> Any:
    numeric = not any(isinstance(arg, sympy.Basic) and arg.free_symbols for arg in args)
    if numeric and (function in ex.LAW_FUNCTIONS or any(isinstance(arg, float) for arg in args)):
        floats = (arg if isinstance(arg, str) else np.float64(approximate(arg)) for arg in args)
        if function is not ex.If:
            return np.asarray(NUMPY[function](*floats)).item()
    if function not in (ex.If, ex.Equal, *ex.LAW_FUNCTIONS) and any(isinstance(arg, str) for arg in args):
        raise TypeError
    return ex.lower(ex.build(function, *map(ex.lift, args)))
