"""The backend that needs no torch: regressions, returned as equations."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np
import sympy

from noiseid.fitting.encoding import Levels, encode
from noiseid.fitting.link import CROSSINGS, Link, links
from noiseid.fitting.regression import Regression, regress
from noiseid.fitting.repeats import Rows
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.language import parse
from noiseid.symbolic.printing import quote


def fit_equation(training: Training) -> Equation:
    """Regress the value, or its logarithm or logit, on the parents or their logarithms.

    A logarithm or robust weights can hide what rare large values do to the mean. Where they miss the data's mean
    effects, plain least squares takes their place.
    """
    values, kind = training.values, training.kinds[training.name]
    parents, (plain, *curved) = encode(training.parents, training.kinds), links(values, kind)
    fits = {link: regress(parents, training.parents, link.apply(values)) for link in [plain, *curved]}
    scores = {link: fit.log_likelihood + link.log_slope(values).sum() for link, fit in fits.items()}
    scores[plain] += 4  # so that chance seldom bends a straight line
    link = max(scores, key=scores.__getitem__)
    equation = _equation(fits[link], link, training)
    if not link.curved and not fits[link].robust:
        return equation
    examiner = Rows(training).examiner()
    missed = examiner.worst_effect(equation)
    if missed <= 1:
        return equation
    rival = _equation(regress(parents, training.parents, plain.apply(values), robust=False), plain, training)
    return rival if examiner.worst_effect(rival) < missed / 2 else equation


def _equation(fit: Regression, link: Link, training: Training) -> Equation:
    values, kind = training.values, training.kinds[training.name]
    expr, (low, high) = _line(fit, link, training.noise), (link.low, link.high)
    if link.curved and math.isfinite(high - low):
        expr = _decimal(low) + (_decimal(high) - _decimal(low)) * ex.sigmoid(expr)
    elif link.curved:
        expr = _decimal(low) + sympy.exp(expr) if math.isfinite(low) else _decimal(high) - sympy.exp(-expr)
    elif low > kind.low and fit.crossings(link.apply(values), float(link.standardise(low))) > CROSSINGS:
        # The line would cross zero and the data never do, so they are positive by nature.
        gap, near = expr - _decimal(low), _decimal(link.fenced(values).margins[0], values.max())
        expr = ex.If(ex.Less(gap, near), _decimal(low) + near**2 / (2 * near - gap), expr)
    elif math.isfinite(kind.low):
        expr = sympy.Max(_decimal(low), expr)
    if math.isfinite(high) and not link.curved:
        expr = sympy.Min(_decimal(high), expr)
    return Equation(expr, tuple(training.parents), {training.noise: STANDARD_NORMAL})


def _line(fit: Regression, link: Link, noise: str) -> ex.Expr:
    """The regression in the data's own units, with the digits that its noise leaves meaningful."""
    tamed = np.minimum(abs(fit.residuals), 10 * fit.scale)
    scale = link.spread * max(fit.scale, math.sqrt(np.mean(tamed**2)))
    grain = link.spread * fit.scale * 1e-4
    weights, terms = link.spread * fit.weights, [_decimal(scale, scale * 1e-4) * ex.symbol(noise)]
    constant, start = link.centre + weights[0], 1
    for parent in fit.design.parents:
        own, name = weights[start : (start := start + parent.width)], ex.symbol(parent.name)
        if isinstance(parent, Levels):
            effects = own @ parent.table
            constant += (usual := effects[np.argmax(parent.shares)])
            for level, effect in zip(parent.levels, effects - usual, strict=True):
                terms.append(_decimal(effect, grain) * ex.Equal(name, _level(level)))
        else:
            slope = _decimal(own[0] / parent.spread, grain / parent.spread)
            constant -= float(slope) * parent.centre
            terms.append(slope * (name if parent.least is None else sympy.log(name)))
    return sympy.Add(_decimal(constant, grain) if abs(constant) > grain else 0, *terms)


def _level(level: str | float) -> ex.Expr:
    return ex.label(level) if isinstance(level, str) else _decimal(level)


def _decimal(number: float, grain: float = 0) -> ex.Expr:
    """The number as an exact decimal, rounded to within the grain but to no fewer than three digits."""
    if grain and number:
        number = round(float(number), -math.floor(math.log10(min(grain, abs(number) / 100))))
    return sympy.Rational(*Decimal(repr(float(number))).as_integer_ratio())


def load_equation(state: State) -> Mechanism:
    """Read the equation inside a point mass. Any other is saved as part of the model's text."""
    name = "_" * (1 + max(map(len, [state["noise"], *state["parents"]])))
    lines = [f"{name} := {state['equation']}", f"{quote(state['noise'])} ~ {STANDARD_NORMAL}"]
    return parse("\n".join(lines + [f"{quote(p)} -> {name}" for p in state["parents"]])).mechanisms[name]


backend = ScalarBackend("linear", fit_equation, load_equation, flexible=False, fixed_shape=True)
