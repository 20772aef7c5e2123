"""The standard normal noise that the likelihoods share."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from noiseid.model.kind import Array

STRAY = 1e-4
"""While fitting, the prior share of rows whose values come from a law with very long tails."""


def log_normal(noise: Array) -> Array:
    return np.asarray(-(noise**2 + math.log(2 * math.pi)) / 2)


def log_mass(low: Array, high: Array) -> Array:
    """The log-probability that a standard normal lies between two ends, precise in both tails."""
    upper = low > 0
    far, near = log_ndtr(np.where(upper, -high, low)), log_ndtr(np.where(upper, -low, high))
    return np.asarray(near + np.log(np.maximum(-np.expm1(far - near), 1e-300)))


def between(low: Array, high: Array, share: Array | float) -> Array:
    """The quantile of a standard normal that is held between two ends, precise in both tails."""
    upper = low > -high
    ends = log_ndtr(np.where(upper, -low, low)), log_ndtr(np.where(upper, -high, high))
    found = ndtri_exp(np.logaddexp(ends[0] + np.log1p(-share), ends[1] + np.log(share)))
    return np.asarray(np.clip(np.where(upper, -found, found), low, high))


def forgive(logs: Array, values: Array) -> tuple[float, Array]:
    """The loss if any row may be a stray value, and the root of each row's chance of being none.

    So no structure is built for a few wrong rows. The values are of about unit size.
    """
    either = np.logaddexp(logs, math.log(STRAY / 20) - 1.1 * np.log(1 + abs(values)))
    return -float(either.sum()), np.exp((logs - either) / 2)
