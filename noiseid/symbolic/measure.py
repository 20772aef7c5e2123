"""How likely a law makes the points and intervals that fit the evidence."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, anywhere
from noiseid.model.law import Law
from noiseid.model.mechanism import Pieces
from noiseid.symbolic.evaluation import TOLERANCE, approximate, floats
from noiseid.symbolic.expressions import lift, lower
from noiseid.symbolic.printing import quote


class Lawless(NoiseIdError):
    """A call needs a law that the model does not declare."""


def declared(noise: str, law: Law | None) -> Law:
    if law is None:
        raise Lawless(
            f"The answer depends on how {noise} is distributed, and the model gives it no law. "
            f"Add a line such as: {quote(noise)} ~ Normal(0, 1)"
        )
    return law


@lru_cache(maxsize=256)
def support(law: Law, exact: bool = False) -> tuple[Array, Array]:
    """A finite law's values and their probabilities."""
    values, chances = (np.array([lower(lift(x)) for x in xs], object) for xs in (law.atoms, law.atoms.values()))
    if exact:
        return values, chances
    return values if any(isinstance(x, str) for x in values) else floats(values), np.array(law.floats(chances))


def bounds(law: Law | None, exact: bool = False) -> tuple[object, object]:
    """The ends of a continuous law's support."""
    if law and law.family == "Uniform":
        low, high = (lower(lift(end)) if exact else approximate(end) for end in law.args)
        return low, high
    return 0 if law and law.family in ("Gamma", "Exponential") else -np.inf, np.inf


def within(law: Law | None, noise: Array) -> Array:
    """Which values a continuous law can take. Symbols get the benefit of the doubt."""
    low, high = map(approximate, bounds(law))
    if low == -np.inf and noise.dtype == float and noise.ndim == 1:
        return np.asarray(np.isfinite(noise))
    at = floats(noise)
    with np.errstate(invalid="ignore"):
        slack = TOLERANCE * abs(at)
        outside = (noise != noise) | np.isinf(at) | (at < low - slack - 1e-12) | (at > high + slack + 1e-12)
    return ~anywhere(outside)


def log_density(law: Law, noise: Array) -> Array:
    low, high = map(approximate, bounds(law))
    at = np.clip(floats(noise), low, high)
    return np.where(within(law, noise), np.minimum(law.call("logpdf", at), 700), -np.inf)


def log_mass(law: Law, low: Array, high: Array) -> Array:
    """The log-probability of each interval, taken from the nearer tail."""
    low, high = floats(low), floats(high)
    upper = low > law.call("median")
    outer, inner = np.empty((2, len(low)))
    with np.errstate(divide="ignore", invalid="ignore"):
        outer[upper], inner[upper] = law.call("logsf", low[upper]), law.call("logsf", high[upper])
        outer[~upper], inner[~upper] = law.call("logcdf", high[~upper]), law.call("logcdf", low[~upper])
        return np.where(inner < outer, outer + np.log(-np.expm1(inner - outer)), -np.inf)


def log_weights(law: Law, pieces: Pieces) -> tuple[Array, Array]:
    """For each piece its log-probability, or the value's log-density if it is a point; and which are points."""
    point = np.asarray(pieces.low == pieces.high)
    logs = np.empty(len(point))
    logs[~point] = log_mass(law, pieces.low[~point], pieces.high[~point])
    if point.any():
        logs[point] = log_density(law, pieces.low[point]) - np.log(np.fmax(pieces.slope()[point], 1e-300))
    return logs, point


def truncated(law: Law, low: Array, high: Array, rank: Array) -> Array:
    """Turn uniform draws into draws from the law within each interval."""
    upper, drawn = low > law.call("median"), np.empty(len(rank))
    for rows, forth, back in (upper, "sf", "isf"), (~upper, "cdf", "ppf"):
        start, end = law.call(forth, low[rows]), law.call(forth, high[rows])
        drawn[rows] = law.call(back, start + (end - start) * rank[rows])
    # Past the reach of floats in a tail, all the mass lies at the inner end.
    return np.where(np.isfinite(drawn), np.clip(drawn, low, high), np.where(upper, low, high))
