"""Look for two modes whose weights shift with the parents.

A location that is fitted first follows the mean from one mode to the other, and its residuals hide both. So a mixture
of two regressions with the same slopes is fitted by expectation-maximisation, and a flow can start from that.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from noiseid.fitting.normal import log_normal
from noiseid.model.kind import Array
from noiseid_regression.regression import LEAST_SCALE

EM_STEPS = 15
RIDGE = 1e-2
"""On the regression's weights, and on those of the modes' log-odds."""
LOGIT_PER_PROBIT = 1.7


class Mixture(NamedTuple):
    log_likelihood: float
    weights: Array
    """Of the features, for the location midway between the modes."""
    shift: Array
    """Of the main effects, for the probit score of the upper mode."""


def two_modes(features: Array, main: Array, values: Array) -> Mixture:
    """The likelier of the mixtures that begin by halving the values, and by halving their residuals."""
    solver = np.linalg.solve(features @ features.T + RIDGE * np.eye(len(features)), features)
    residuals = values - solver @ values @ features
    mixtures = [_em(features, solver, main, values, 1.0 * (each > np.median(each))) for each in (values, residuals)]
    return max(mixtures, key=lambda mixture: mixture.log_likelihood)


def _em(features: Array, solver: Array, main: Array, values: Array, upper: Array) -> Mixture:
    """`upper` is each row's responsibility of the upper mode, and `solver` regresses on the features."""
    plain_weights = solver @ values
    plain_residuals = values - plain_weights @ features
    log_odds = np.zeros(len(main))
    for _ in range(EM_STEPS):
        # The gap between the modes is the slope on the responsibility, once the features are allowed for.
        overlap = solver @ upper
        unexplained = upper.sum() - overlap @ (features @ upper)
        gap = upper @ plain_residuals / max(unexplained, RIDGE)
        from_lower = plain_residuals + gap * (overlap @ features)
        misses = np.array([from_lower, from_lower - gap])
        scale = np.sqrt(np.mean((1 - upper) * misses[0] ** 2 + upper * misses[1] ** 2)) + LEAST_SCALE

        # One step of Newton's method on the logistic regression for the weights of the modes.
        chance = expit(log_odds @ main)
        curvature = (main * chance * (1 - chance)) @ main.T + np.eye(len(main))
        log_odds = log_odds + np.linalg.solve(curvature, main @ (upper - chance) - log_odds)

        scores = log_odds @ main
        logs = log_normal(misses / scale) - np.log(scale) + log_expit(np.array([-scores, scores]))
        total = np.logaddexp(*logs)
        upper = np.exp(logs[1] - total)
    weights = plain_weights - gap * (overlap - solver.sum(axis=1) / 2)
    return Mixture(float(total.sum()), weights, np.sign(gap) * log_odds / LOGIT_PER_PROBIT)
