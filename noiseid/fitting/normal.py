"""The standard normal noise that the mechanisms share."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from noiseid.model.kind import Array

TINY = 1e-300
"""Stands in for a probability of zero under a logarithm."""


def log_normal(noise: Array) -> Array:
    """The log-density."""
    return np.asarray(-(noise**2 + math.log(2 * math.pi)) / 2)


def log_normal_mass(low: Array, high: Array) -> Array:
    """The log-probability of lying between two ends, precise in both tails."""
    # By symmetry, an interval in the upper tail is measured in the lower one.
    mirrored = low > 0
    below_start = log_ndtr(np.where(mirrored, -high, low))
    below_end = log_ndtr(np.where(mirrored, -low, high))
    share_inside = -np.expm1(below_start - below_end)
    return np.asarray(below_end + np.log(np.maximum(share_inside, TINY)))


def truncated_quantile(low: Array, high: Array, share: Array | float) -> Array:
    """The quantile of a standard normal that is held between two ends, precise in both tails."""
    mirrored = low > -high
    at_low = log_ndtr(np.where(mirrored, -low, low))
    at_high = log_ndtr(np.where(mirrored, -high, high))
    quantile = ndtri_exp(np.logaddexp(at_low + np.log1p(-share), at_high + np.log(share)))
    return np.asarray(np.clip(np.where(mirrored, -quantile, quantile), low, high))
