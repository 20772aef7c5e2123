"""Whether a fitted mechanism's arithmetic holds together, whatever it makes of the data."""

from __future__ import annotations

import numpy as np

from noiseid.fitting.encoding import centre_and_spread
from noiseid.fitting.normal import log_normal
from noiseid.fitting.rising import run, span
from noiseid.model.kind import take
from noiseid.model.mechanism import Mechanism, Training

NOISES = np.linspace(-2.9, 2.9, 8)
ROWS = 64
"""On which those noises are tried."""
TRIP = 1e-5
"""The most that a round trip may miss by, as a share of the variable's spread."""
STEP = 1e-4
"""In the noise, for a finite difference."""
ROUNDING = 1e-11
"""As a share of a value."""


@np.errstate(all="ignore")
def fault(mechanism: Mechanism, training: Training) -> str | None:
    """What is wrong with a mechanism that should rise with its noise and have a density, if anything."""
    values, parents = training.values, training.parents
    noise, _ = span(mechanism, values, parents)
    room = TRIP * centre_and_spread(values)[1] + ROUNDING * abs(values)
    if not np.isfinite(noise).all() or not (abs(run(mechanism, parents, noise) - values) <= room).all():
        return "it does not give its training rows back"

    rows = np.linspace(0, len(values) - 1, ROWS).astype(int)
    parents = take(parents, rows.repeat(len(NOISES)))
    noise = np.tile(NOISES, ROWS)
    below, middle, above = (run(mechanism, parents, noise + step) for step in (-STEP, 0, STEP))
    slack = ROUNDING * (abs(middle) + centre_and_spread(values)[1])
    if not (np.diff(middle.reshape(ROWS, -1)) >= -slack.max()).all():
        return "its value falls as its noise rises"

    rise = 2 * STEP * np.exp(log_normal(noise) - mechanism.log_prob(middle, parents))
    agrees = (abs(above - below - rise) <= 0.05 * rise + slack) | (above - below <= slack)
    if agrees.mean() < 0.97:  # a difference across a kink is no slope
        return "its density is not that of its values"
    return None
