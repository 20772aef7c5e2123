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

_POSITIVE_ARGUMENTS = ("sd", "scale", "shape", "rate", "df")
_LOCATION_SCALE_FAMILIES = ("Normal", "Laplace", "Logistic", "Gumbel")
_ROUNDING = sympy.Rational(1, 10**9)
"""How far a computed probability may fall below 0, or a sum of them differ from 1."""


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
        return _checked_categorical(args)
    law = Law(family, tuple(args))
    named = dict(zip(FAMILIES[family].arguments, args, strict=True))
    if any(arg is sympy.nan or isinstance(arg, ex.Label) for arg in args):
        raise NoiseIdError(f"{family} takes numbers.")
    for name, arg in named.items():
        if name in _POSITIVE_ARGUMENTS and arg.is_nonpositive:
            raise NoiseIdError(f"In {law}, the {name} must be positive.")
        if name == "p" and (arg.is_negative or (arg - 1).is_positive):
            raise NoiseIdError(f"In {law}, p must lie from 0 to 1.")
        if family == "DiscreteUniform" and arg.is_integer is False:
            raise NoiseIdError(f"In {law}, both ends must be whole numbers.")
    if "low" in named:
        width = named["high"] - named["low"]
        if law.finite:  # both ends are values, so they may be equal
            width += 1
        if width.is_nonpositive:
            raise NoiseIdError(f"In {law}, low must lie below high.")
    return law


def _checked_categorical(pairs: list[tuple[Expr, Expr]]) -> Law:
    values, probabilities = zip(*pairs, strict=True)
    total = sympy.Add(*probabilities)
    constant = all(isinstance(value, ex.Label) or value.is_number for value in values)
    if not constant or len(set(values)) < len(values):
        raise NoiseIdError("The values of a Categorical must be distinct numbers or quoted labels.")
    negative = any(p.is_negative for p in probabilities)
    labelled = any(p.has(ex.Label) and not ex.names(p) for p in probabilities)
    if negative or labelled or (total.is_number and total != 1):
        raise NoiseIdError(f"A Categorical's probabilities must be 0 or more and sum to 1; these give {total}.")
    levels = [value.name if isinstance(value, ex.Label) else value for value in values]
    return Law("Categorical", tuple(zip(levels, probabilities, strict=True)))


def apply(law: Law, noise: Expr) -> tuple[Expr, Law]:
    """A draw from the law as an expression in a noise, and that noise's law, which reads no variable."""
    family = law.family
    arguments = [p for _, p in law.args] if family == "Categorical" else law.args
    if not any(map(ex.names, arguments)):
        return noise, law
    if family in _LOCATION_SCALE_FAMILIES:
        location, scale = arguments
        return location + _positive(scale) * noise, _standard(family, 0, 1)
    if family == "Exponential":
        (rate,) = arguments
        return noise / _positive(rate), _standard(family, 1)
    if family == "Gamma":
        shape, scale = arguments
        if shape.is_number:
            return _positive(scale) * noise, _standard(family, shape, 1)
    return _quantile(law, noise), UNIT_UNIFORM


def _quantile(law: Law, rank: Expr) -> Expr:
    """The law's inverse distribution function, which turns a uniform noise into a draw."""
    if law.family == "Uniform":
        low, high = law.args
        return low + _positive(high - low) * rank
    if law.family == "Bernoulli":
        (p,) = law.args
        threshold = _unless_negative([p, 1 - p], 1 - p)
        return ex.Less(threshold, rank)
    if law.family == "DiscreteUniform":
        low, high = law.args
        return low + sympy.floor((high - low + 1) * rank)
    if law.family == "Categorical":
        values = [ex.lift(value) for value, _ in law.args]
        probabilities = [p for _, p in law.args]
        totals = list(accumulate(probabilities))
        error = abs(totals[-1] - 1)
        return _unless_negative([*probabilities, -error], _binary_search(values, totals, rank))
    return ex.quantile(rank, ex.label(law.family), *law.args)


def _positive(scale: Expr) -> Expr:
    """The scale, undefined where it is negative."""
    return ex.If(ex.Less(scale, 0), sympy.nan, scale)


def _unless_negative(probabilities: list[Expr], expr: Expr) -> Expr:
    """The expression, undefined where one of the probabilities is below 0 by more than rounding."""
    negatives = sympy.Add(*(ex.Less(p, -_ROUNDING) for p in probabilities))
    return ex.If(negatives, sympy.nan, expr)


def _standard(family: str, *args: Any) -> Law:
    return replace(Law(family, tuple(map(ex.lift, args))), ranked=True)


def _binary_search(values: list[Expr], totals: list[Expr], rank: Expr) -> Expr:
    """The first value whose cumulative probability exceeds the rank."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    below = _binary_search(values[:half], totals[:half], rank)
    above = _binary_search(values[half:], totals[half:], rank)
    return ex.If(ex.Less(rank, totals[half - 1]), below, above)
