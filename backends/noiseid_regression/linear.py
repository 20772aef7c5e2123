"""The backend that needs no torch: regressions, returned as equations."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np
import sympy

from noiseid.fitting.encoding import NominalParent, encode
from noiseid.fitting.link import CROSSINGS, Link, links
from noiseid.fitting.safeguards.copies import CountedRows
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.language import parse
from noiseid.symbolic.printing import quote
from noiseid_regression.regression import Regression, regress

PLAIN_LINK_BONUS = 4
"""In log-likelihood, so that chance seldom bends a straight line."""
RIVAL_SHARE = 0.5
"""Plain least squares takes over if it misses the mean effects by less than this share as much."""
MOST_RESIDUAL = 10
"""In a robust fit's scales. A larger residual widens the noise no further."""
PRECISION = 1e-4
"""Coefficients are rounded to within this share of the noise's scale."""
LEAST_PRECISION = 100
"""And each to within one part in this many of itself."""


def fit_equation(training: Training) -> Equation:
    """Regress the value, or its logarithm or logit, on the parents or their logarithms.

    A logarithm or robust weights can hide what rare large values do to the mean. Where they miss the data's mean
    effects, plain least squares takes their place.
    """
    values = training.values
    parents = encode(training.parents, training.kinds)
    options = links(values, training.kinds[training.name])
    plain = options[0]
    fits = {link: regress(parents, training.parents, link.apply(values)) for link in options}
    scores = {link: fit.log_likelihood + link.log_slope(values).sum() for link, fit in fits.items()}
    scores[plain] += PLAIN_LINK_BONUS
    link = max(scores, key=scores.__getitem__)
    equation = _equation(fits[link], link, training)
    if not link.curved and not fits[link].robust:
        return equation

    examiner = CountedRows(training).examiner()
    missed = examiner.worst_effect(equation)
    if missed <= 1:
        return equation
    least_squares = regress(parents, training.parents, plain.apply(values), robust=False)
    rival = _equation(least_squares, plain, training)
    return rival if examiner.worst_effect(rival) < RIVAL_SHARE * missed else equation


def _equation(fit: Regression, link: Link, training: Training) -> Equation:
    line = _line(fit, link, training.noise)
    expr = _unlinked(line, link) if link.curved else _within_bounds(line, fit, link, training)
    return Equation(expr, tuple(training.parents), {training.noise: STANDARD_NORMAL})


def _unlinked(line: ex.Expr, link: Link) -> ex.Expr:
    """The inverse of a curved link."""
    if math.isinf(link.high):
        return _decimal(link.low) + sympy.exp(line)
    if math.isinf(link.low):
        return _decimal(link.high) - sympy.exp(-line)
    low = _decimal(link.low)
    return low + (_decimal(link.high) - low) * ex.sigmoid(line)


def _within_bounds(line: ex.Expr, fit: Regression, link: Link, training: Training) -> ex.Expr:
    """The line, cut off at the declared bounds, or bent away from zero."""
    values = training.values
    declared_low = training.kinds[training.name].low
    expr = line
    if link.low > declared_low and fit.crossings(link.apply(values), float(link.standardise(link.low))) > CROSSINGS:
        # The line would cross zero and the data never do, so they are positive by nature.
        low = _decimal(link.low)
        margin = _decimal(link.fenced(values).margins[0], values.max())
        gap = line - low
        expr = ex.If(ex.Less(gap, margin), low + margin**2 / (2 * margin - gap), line)
    elif math.isfinite(declared_low):
        expr = sympy.Max(_decimal(link.low), line)
    if math.isfinite(link.high):
        expr = sympy.Min(_decimal(link.high), expr)
    return expr


def _line(fit: Regression, link: Link, noise: str) -> ex.Expr:
    """The regression in the data's own units, with the digits that its noise leaves meaningful."""
    winsorised = np.minimum(abs(fit.residuals), MOST_RESIDUAL * fit.scale)
    scale = link.spread * max(fit.scale, math.sqrt(np.mean(winsorised**2)))
    terms = [_decimal(scale, scale * PRECISION) * ex.symbol(noise)]

    grain = link.spread * fit.scale * PRECISION
    weights = link.spread * fit.weights
    constant = link.centre + weights[0]
    start = 1
    for parent in fit.design.parents:
        own = weights[start : start + parent.width]
        start += parent.width
        name = ex.symbol(parent.name)
        if isinstance(parent, NominalParent):
            # The commonest level goes into the constant, and the others are set against it.
            effects = own @ parent.table
            usual = effects[np.argmax(parent.shares)]
            constant += usual
            for level, effect in zip(parent.levels, effects - usual, strict=True):
                terms.append(_decimal(effect, grain) * ex.Equal(name, _level(level)))
        else:
            slope = _decimal(own[0] / parent.spread, grain / parent.spread)
            constant -= float(slope) * parent.centre
            feature = name if parent.least is None else sympy.log(name)
            terms.append(slope * feature)
    if abs(constant) > grain:
        terms.append(_decimal(constant, grain))
    return sympy.Add(*terms)


def _level(level: str | float) -> ex.Expr:
    return ex.label(level) if isinstance(level, str) else _decimal(level)


def _decimal(number: float, grain: float = 0) -> ex.Expr:
    """The number as an exact decimal, rounded to within the grain but to no fewer than three digits."""
    if grain and number:
        grain = min(grain, abs(number) / LEAST_PRECISION)
        number = round(float(number), -math.floor(math.log10(grain)))
    return sympy.Rational(*Decimal(repr(float(number))).as_integer_ratio())


def load_equation(state: State) -> Mechanism:
    """Read the equation inside a safeguard. Any other is saved as part of the model's text."""
    longest = max(map(len, [state["noise"], *state["parents"]]))
    unused = "_" * (longest + 1)
    lines = [f"{unused} := {state['equation']}", f"{quote(state['noise'])} ~ {STANDARD_NORMAL}"]
    lines += [f"{quote(parent)} -> {unused}" for parent in state["parents"]]
    return parse("\n".join(lines)).mechanisms[unused]


backend = ScalarBackend("linear", fit_equation, load_equation, flexible=False, fixed_shape=True)
