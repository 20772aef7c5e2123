"""The straight-line fit that every continuous mechanism starts from."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noiseid.fitting.encoding import MAIN, Design, Number, Parent, centre_and_spread
from noiseid.model.kind import Array, Columns

LEAST_SCALE = 1e-9
"""Of a noise, as a share of its variable's: an exact relation still needs a noise to abduct."""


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
        return float(np.searchsorted(np.sort(self.residuals), bound - target + self.residuals).mean())


def least_squares(gram: Array, moments: Array) -> Array:
    """Solve the normal equations. Collinear features share their effect."""
    firm = gram + np.diag(1e-11 * gram.diagonal() + 1e-30)
    first = np.linalg.solve(firm, moments)
    return np.asarray(first + np.linalg.solve(firm, moments - gram @ first))  # which undoes the ridge's bias


def regress(parents: tuple[Parent, ...], columns: Columns, target: Array, robust: bool = True) -> Regression:
    """Least squares, or if `robust`, Student's t where likelier. A parent is logged where that fits better.

    >>> x = np.arange(1.0, 50)
    >>> print(*regress((Number.of("x", x),), {"x": x}, np.log(x)).design.parents)
    log(x)
    """
    fitted = _regress(Design.of(parents, columns, len(target)), target, robust)
    logs = {
        i: Number.of(parent.name, columns[parent.name], logged=True)
        for i, parent in enumerate(parents)
        if parent.knots and columns[parent.name].min() > 0
    }
    if not logs:
        return fitted
    both = Design.of([*parents, *logs.values()], columns, len(target))
    trust = _trust(fitted.residuals, fitted.scale) if fitted.robust else 1.0
    (gram, moments), total = _moments(both, target, trust), (trust * target**2).sum()
    starts = np.cumsum([1] + [parent.width for parent in both.parents])
    spare = dict(zip(logs, starts[len(parents) :], strict=False))

    def misfit(logged: set[int]) -> float:
        used = np.arange(starts[len(parents)])
        used[starts[[*logged]]] = [spare[i] for i in logged]
        left = total - moments[used] @ least_squares(gram[np.ix_(used, used)], moments[used])
        return len(target) / 2 * math.log(max(left, 1e-13 * total)) + 3 * len(logged)

    logged = min(set(), set(logs), key=misfit)
    for i in logs:
        logged = min(logged, logged ^ {i}, key=misfit)
    if not logged:
        return fitted
    chosen = [logs[i] if i in logged else parent for i, parent in enumerate(parents)]
    return _regress(Design.of(chosen, columns, len(target)), target, robust)


def _regress(design: Design, target: Array, robust: bool) -> Regression:
    rows, least = len(target), LEAST_SCALE * centre_and_spread(target)[1]

    def solve(trust: Array | float) -> tuple[Array, Array]:
        weights = least_squares(*_moments(design, target, trust))
        return weights, target - np.concatenate([weights @ chunk[MAIN] for _, chunk in design.chunks()])

    weights, residuals = solve(1.0)
    scale = max(math.sqrt(residuals @ residuals / max(rows - len(weights), 1)), least)
    normal = Regression(design, weights, scale, False, residuals, -rows * (math.log(scale) + 1.419))
    if not robust:
        return normal
    # A far parent or value pulls least squares to itself and so hides: begin again without any such row.
    numbers = [read for parent, read in zip(design.parents, design.read, strict=True) if parent.knots]
    trust = np.ones(rows)
    for read in [*numbers, (target - np.median(target)) / centre_and_spread(target)[1]]:
        trust /= 1 + np.square(np.square(read / 8))
    if trust.min() < 0.2:
        weights, residuals = solve(trust)
    scale = max(1.3 * float(np.median(abs(residuals))), least)
    if rows < 5 * len(weights) or _student(residuals, scale) < normal.log_likelihood + 2:
        return normal
    for _ in range(6):
        trust = _trust(residuals, scale)
        scale = max(math.sqrt(trust @ residuals**2 / trust.sum()), least)
        weights, residuals = solve(trust)
    return Regression(design, weights, scale, True, residuals, _student(residuals, scale))


def _moments(design: Design, target: Array, trust: Array | float) -> tuple[Array, Array]:
    gram = moments = np.zeros(())
    for rows, chunk in design.chunks():
        weighted = chunk[MAIN] * trust[rows] if isinstance(trust, np.ndarray) else chunk[MAIN]
        gram, moments = gram + weighted @ chunk[MAIN].T, moments + weighted @ target[rows]
    return gram, moments


def _trust(residuals: Array, scale: float) -> Array:
    """Each row's weight under Student's t with 4 degrees of freedom."""
    return np.asarray(5 / (4 + np.square(residuals / scale)))


def _student(residuals: Array, scale: float) -> float:
    return float((math.log(3 / 8 / scale) - 2.5 * np.log1p(np.square(residuals / scale) / 4)).sum())
