"""The straight-line fit that every continuous mechanism starts from."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noiseid.fitting.encoding import MAIN, Design, NumericParent, Parent, centre_and_spread
from noiseid.model.kind import Array, Columns
from noiseid_regression.optimiser import GRAM_ROUNDING

LEAST_SCALE = 1e-9
"""Of a noise, as a share of its variable's: an exact relation still needs a noise to abduct."""
LEAST_RIDGE = 1e-30
"""Gives a feature that is zero throughout a weight of zero."""
NORMAL_ENTROPY = 1.419
"""Of the standard normal, which is minus its mean log-density."""

LOGARITHM_COST = 3
"""The log-likelihood that logging a parent must gain."""
LEAST_UNEXPLAINED = 1e-13
"""A smaller share of the sum of squares is rounding."""

FREEDOM = 4
STUDENT_PEAK = 3 / 8
"""The robust fit takes the noise for Student's t with that many degrees of freedom, whose greatest density is this."""
SCALE_PER_MEDIAN = 1.3
"""About that law's scale, over the median size of its draws."""
STUDENT_COST = 2
"""The log-likelihood that it must gain over the normal."""
ROBUST_ROWS_PER_WEIGHT = 5
"""With fewer rows, a robust fit could pass through a few of them and take the rest for outliers."""
IRLS_STEPS = 6
"""Of iteratively reweighted least squares."""
FAR_SPREADS = 8
"""In the robust fit's start, a parent or value this many spreads out halves a row's weight."""
FAR_WEIGHT = 0.2
"""Unless some row's weight falls below this, least squares serves as that start."""


@dataclass(frozen=True)
class Regression:
    """target = weights . main effects + scale * noise. `robust` says that the noise had heavy tails."""

    design: Design
    weights: Array
    scale: float
    robust: bool
    residuals: Array
    log_likelihood: float

    def crossings(self, target: Array, bound: float) -> float:
        """How many rows would lie below a bound if the residuals were dealt out anew."""
        residual_at_bound = bound - target + self.residuals
        return float(np.searchsorted(np.sort(self.residuals), residual_at_bound).mean())


def least_squares(gram: Array, moments: Array) -> Array:
    """Solve the normal equations. Collinear features share their effect."""
    ridged = gram + np.diag(GRAM_ROUNDING * gram.diagonal() + LEAST_RIDGE)
    first = np.linalg.solve(ridged, moments)
    # One step of iterative refinement undoes the ridge's bias.
    return np.asarray(first + np.linalg.solve(ridged, moments - gram @ first))


def regress(
    parents: tuple[Parent, ...], columns: Columns, target: Array, robust: bool = True, logs: bool = True
) -> Regression:
    """Least squares, or if `robust`, Student's t where likelier. With `logs`, a parent is logged if that fits better.

    >>> x = np.arange(1.0, 50)
    >>> print(*regress((NumericParent.of("x", x),), {"x": x}, np.log(x)).design.parents)
    log(x)
    """
    fitted = _regress(Design.of(parents, columns, len(target)), target, robust)
    logged = _better_logged(fitted, columns, target) if logs else {}
    if not logged:
        return fitted
    chosen = [logged.get(position, parent) for position, parent in enumerate(parents)]
    return _regress(Design.of(chosen, columns, len(target)), target, robust)


def _better_logged(fitted: Regression, columns: Columns, target: Array) -> dict[int, Parent]:
    """The logarithms that are to take the places of the parents at these positions."""
    parents = fitted.design.parents
    logs = {}
    for position, parent in enumerate(parents):
        if parent.knots and columns[parent.name].min() > 0:
            logs[position] = NumericParent.of(parent.name, columns[parent.name], logged=True)
    if not logs:
        return {}

    # The moments of the parents and their logarithms together serve for every choice among them.
    both = Design.of([*parents, *logs.values()], columns, len(target))
    row_weights = _irls_weights(fitted.residuals, fitted.scale) if fitted.robust else None
    gram, moments = _moments(both, target, row_weights)
    total = (target**2).sum() if row_weights is None else (row_weights * target**2).sum()
    plain_feature = np.cumsum([1] + [parent.width for parent in parents])
    log_feature = {position: fitted.design.width + number for number, position in enumerate(logs)}

    def cost(logged: set[int]) -> float:
        used = np.arange(fitted.design.width)
        for position in logged:
            used[plain_feature[position]] = log_feature[position]
        explained = moments[used] @ least_squares(gram[np.ix_(used, used)], moments[used])
        unexplained = max(total - explained, LEAST_UNEXPLAINED * total)
        return len(target) / 2 * math.log(unexplained) + LOGARITHM_COST * len(logged)

    # Start from none or all, and switch one parent at a time.
    logged = min(set(), set(logs), key=cost)
    for position in logs:
        logged = min(logged, logged ^ {position}, key=cost)
    return {position: logs[position] for position in logged}


def _regress(design: Design, target: Array, robust: bool) -> Regression:
    rows = len(target)
    _, spread = centre_and_spread(target)
    least_scale = LEAST_SCALE * spread
    weights, residuals = _solve(design, target, None)
    scale = max(math.sqrt(residuals @ residuals / max(rows - len(weights), 1)), least_scale)
    normal = Regression(design, weights, scale, False, residuals, -rows * (math.log(scale) + NORMAL_ENTROPY))
    if not robust or rows < ROBUST_ROWS_PER_WEIGHT * len(weights):
        return normal

    # A far parent or value pulls least squares to itself and so hides: begin again without any such row.
    row_weights = _nearness(design, (target - np.median(target)) / spread)
    if row_weights.min() < FAR_WEIGHT:
        weights, residuals = _solve(design, target, row_weights)
    scale = max(SCALE_PER_MEDIAN * float(np.median(abs(residuals))), least_scale)
    if _student_log_likelihood(residuals, scale) < normal.log_likelihood + STUDENT_COST:
        return normal

    for _ in range(IRLS_STEPS):
        row_weights = _irls_weights(residuals, scale)
        scale = max(math.sqrt(row_weights @ residuals**2 / row_weights.sum()), least_scale)
        weights, residuals = _solve(design, target, row_weights)
    return Regression(design, weights, scale, True, residuals, _student_log_likelihood(residuals, scale))


def _nearness(design: Design, standard_target: Array) -> Array:
    """A weight for each row, which is about 1 unless one of its numbers lies far out."""
    numbers = [read for parent, read in zip(design.parents, design.read, strict=True) if parent.knots]
    row_weights = np.ones(design.rows)
    for read in [*numbers, standard_target]:
        row_weights /= 1 + np.square(np.square(read / FAR_SPREADS))
    return row_weights


def _solve(design: Design, target: Array, row_weights: Array | None) -> tuple[Array, Array]:
    """The weights and the residuals of weighted least squares."""
    weights = least_squares(*_moments(design, target, row_weights))
    fitted = np.concatenate([weights @ chunk[MAIN] for _, chunk in design.chunks()])
    return weights, target - fitted


def _moments(design: Design, target: Array, row_weights: Array | None) -> tuple[Array, Array]:
    """The two sides of the normal equations."""
    gram = np.zeros((design.width, design.width))
    moments = np.zeros(design.width)
    for rows, chunk in design.chunks():
        weighted = chunk[MAIN] if row_weights is None else chunk[MAIN] * row_weights[rows]
        gram += weighted @ chunk[MAIN].T
        moments += weighted @ target[rows]
    return gram, moments


def _irls_weights(residuals: Array, scale: float) -> Array:
    """Each row's weight under Student's t."""
    return np.asarray((FREEDOM + 1) / (FREEDOM + np.square(residuals / scale)))


def _student_log_likelihood(residuals: Array, scale: float) -> float:
    falls = (FREEDOM + 1) / 2 * np.log1p(np.square(residuals / scale) / FREEDOM)
    return float((math.log(STUDENT_PEAK / scale) - falls).sum())
