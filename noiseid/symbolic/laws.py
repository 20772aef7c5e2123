"""Laws as they are written inside equations, and their exact values."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import sympy

from noiseid.model.errors import Lawless, NoiseIdError
from noiseid.model.kind import Array
from noiseid.model.law import FAMILIES, UNIT_UNIFORM, Law
from noiseid.model.numbers import floats
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.printing import quote


def declared(noise: str, law: Law | None) -> Law:
    """The noise's law, for a call that cannot do without one."""
    if law is None:
        raise Lawless(
            f"The answer depends on how {noise} is distributed, and the model gives it no law. "
            f"Add a line such as: {quote(noise)} ~ Normal(0, 1)"
        )
    return law


@lru_cache(maxsize=256)
def support(law: Law, exact: bool = False) -> tuple[Array, Array]:
    """A finite law's values and their probabilities."""
    values = np.array([ex.lower(ex.lift(value)) for value in law.atoms], object)
    probabilities = np.array([ex.lower(ex.lift(p)) for p in law.atoms.values()], object)
    if exact:
        return values, probabilities
    if not any(isinstance(value, str) for value in values):
        values = floats(values)
    return values, np.array(law.floats(probabilities))


def exact_bounds(law: Law | None) -> tuple[Any, Any]:
    """The ends of a continuous law's support. A noise with no law may be any number."""
    if law is None:
        return -np.inf, np.inf
    low, high = (ex.lower(end) if isinstance(end, sympy.Basic) else end for end in law.ends)
    return low, high


def checked(family: str, args: list[Any]) -> Law:
    """The law, unless its arguments can be shown to be out of range."""
    if family == "Categorical":
        values, chances = zip(*args, strict=True)
        total = sympy.Add(*chances)
        if not all(isinstance(v, ex.Label) or v.is_number for v in values) or len(set(values)) < len(values):
            raise NoiseIdError("The values of a Categorical must be distinct numbers or quoted labels.")
        if any(p.is_negative or (p.has(ex.Label) and not ex.names(p)) for p in chances) or (
            total.is_number and total != 1
        ):
            raise NoiseIdError(f"A Categorical's probabilities must be 0 or more and sum to 1; these give {total}.")
        return Law(family, tuple((v.name if isinstance(v, ex.Label) else v, p) for v, p in args))
    law, named = Law(family, tuple(args)), dict(zip(FAMILIES[family].arguments, args, strict=True))
    if any(arg is sympy.nan or isinstance(arg, ex.Label) for arg in args):
        raise NoiseIdError(f"{family} takes numbers.")
    for name, arg in named.items():
        if name in ("sd", "scale", "shape", "rate", "df") and arg.is_nonpositive:
            raise NoiseIdError(f"In {law}, the {name} must be positive.")
        if name == "p" and (arg.is_negative or (arg - 1).is_positive):
            raise NoiseIdError(f"In {law}, p must lie from 0 to 1.")
        if family == "DiscreteUniform" and arg.is_integer is False:
            raise NoiseIdError(f"In {law}, both ends must be whole numbers.")
    if "low" in named and (named["high"] - named["low"] + int(law.finite)).is_nonpositive:
        raise NoiseIdError(f"In {law}, low must lie below high.")
    return law


def apply(law: Law, noise: Expr) -> tuple[Expr, Law]:
    """A draw from the law as an expression in a noise, and that noise's law, which reads no variable."""
    family, args = law.family, law.args
    if not any(map(ex.names, (p for _, p in args) if family == "Categorical" else args)):
        return noise, law
    if family in ("Normal", "Laplace", "Logistic", "Gumbel"):
        return args[0] + _positive(args[1]) * noise, _standard(family, 0, 1)
    if family == "Exponential":
        return noise / _positive(args[0]), _standard(family, 1)
    if family == "Gamma" and args[0].is_number:
        return _positive(args[1]) * noise, _standard(family, args[0], 1)
    if family == "Uniform":
        expr = args[0] + _positive(args[1] - args[0]) * noise
    elif family == "Bernoulli":
        expr = ex.Less(_unless_negative([args[0], 1 - args[0]], 1 - args[0]), noise)
    elif family == "DiscreteUniform":
        expr = args[0] + sympy.floor((args[1] - args[0] + 1) * noise)
    elif family == "Categorical":
        totals = list(accumulate(p for _, p in args))
        expr = _select([ex.lift(value) for value, _ in args], totals, noise)
        expr = _unless_negative([*(p for _, p in args), -abs(totals[-1] - 1)], expr)
    else:
        expr = ex.quantile(noise, ex.label(family), *args)
    return expr, UNIT_UNIFORM


def _positive(scale: Expr) -> Expr:
    """The scale, undefined where it is negative."""
    return ex.If(ex.Less(scale, 0), sympy.nan, scale)


def _unless_negative(chances: list[Expr], expr: Expr) -> Expr:
    """The expression, undefined where one of the probabilities is below 0 by more than rounding."""
    return ex.If(sympy.Add(*(ex.Less(p, sympy.Rational(-1, 10**9)) for p in chances)), sympy.nan, expr)


def _standard(family: str, *args: Any) -> Law:
    return replace(Law(family, tuple(map(ex.lift, args))), ranked=True)


def _select(values: list[Expr], totals: list[Expr], noise: Expr) -> Expr:
    half = len(values) // 2
    if not half:
        return values[0]
    below, above = _select(values[:half], totals[:half], noise), _select(values[half:], totals[half:], noise)
    return ex.If(ex.Less(noise, totals[half - 1]), below, above)
