"""The backend that needs no torch: regressions, returned as equations."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np
import sympy

from noiseid.fitting.encoding import Levels, encode
from noiseid.fitting.link import Link, links
from noiseid.fitting.regression import Regression, regress
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.language import parse
from noiseid.symbolic.printing import quote


def fit_equation(training: Training) -> Equation:
    """Regress the value, or its logarithm or logit, on the parents or their logarithms."""
    values, kind = training.values, training.kinds[training.name]
    parents, (plain, *curved) = encode(training.parents, training.kinds), links(values, kind)
    fits = {link: regress(parents, training.parents, link.apply(values)) for link in [plain, *curved]}
    scores = {link: fit.log_likelihood + link.log_slope(values).sum() for link, fit in fits.items()}
    scores[plain] += 3
    # A line that would often cross a bound which the data never do is no description of them.
    ends = [plain.standardise(end) for end in (plain.low, plain.high) if math.isfinite(end)]
    if curved and sum(fits[plain].crossings(plain.apply(values), end) for end in ends) >= 3:
        del scores[plain]
    link = max(scores, key=scores.__getitem__)
    expr = _line(fits[link], link, training.noise)
    low, high = (_decimal(end) if math.isfinite(end) else None for end in (link.low, link.high))
    if link.curved and high is None:
        expr = low + sympy.exp(expr)
    elif link.curved:
        expr = high - sympy.exp(-expr) if low is None else low + (high - low) * ex.sigmoid(expr)
    else:
        expr = sympy.Max(low, expr) if math.isfinite(kind.low) else expr
        expr = sympy.Min(high, expr) if math.isfinite(kind.high) else expr
    return Equation(expr, tuple(training.parents), {training.noise: STANDARD_NORMAL})


def _line(fit: Regression, link: Link, noise: str) -> ex.Expr:
    """The regression in the data's own units, with the digits that its noise leaves meaningful."""
    scale = link.spread * (float(np.sqrt(np.mean(fit.residuals**2))) if fit.robust else fit.scale)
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
    return sympy.Add(_decimal(constant, grain), *terms)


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


backend = ScalarBackend("linear", fit_equation, load_equation, flexible=False)
