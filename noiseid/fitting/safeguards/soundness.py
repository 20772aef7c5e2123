"""Whether a fitted mechanism's arithmetic holds together, whatever it makes of the data."""

from __future__ import annotations

import numpy as np

from noiseid.fitting.encoding import centre_and_spread
from noiseid.fitting.normal import log_normal
from noiseid.fitting.safeguards.rising import noise_span, predict_at
from noiseid.model.kind import take
from noiseid.model.mechanism import Mechanism, Training

PROBE_NOISES = np.linspace(-2.9, 2.9, 8)
PROBE_ROWS = 64
"""On which those noises are tried."""
ROUND_TRIP_ERROR = 1e-5
"""The most that a round trip may miss by, as a share of the variable's spread."""
NOISE_STEP = 1e-4
"""For a finite difference."""
VALUE_ROUNDING = 1e-11
"""As a share of a value."""
SLOPE_ERROR = 0.05
"""The relative error within which a finite difference agrees with the density."""
LEAST_AGREEMENT = 0.97
"""The share of probes that must agree. Not all can, since a difference across a kink is no slope."""


@np.errstate(all="ignore")
def fault(mechanism: Mechanism, training: Training) -> str | None:
    """What is wrong with a mechanism that should rise with its noise and have a density, if anything."""
    _, spread = centre_and_spread(training.values)
    if not _round_trips(mechanism, training, spread):
        return "it does not give its training rows back"

    rows = np.linspace(0, len(training.values) - 1, PROBE_ROWS).astype(int)
    parents = take(training.parents, rows.repeat(len(PROBE_NOISES)))
    noise = np.tile(PROBE_NOISES, PROBE_ROWS)
    values = predict_at(mechanism, parents, noise)
    slack = VALUE_ROUNDING * (abs(values) + spread)
    if not (np.diff(values.reshape(PROBE_ROWS, -1)) >= -slack.max()).all():
        return "its value falls as its noise rises"

    rise = predict_at(mechanism, parents, noise + NOISE_STEP) - predict_at(mechanism, parents, noise - NOISE_STEP)
    expected = 2 * NOISE_STEP * np.exp(log_normal(noise) - mechanism.log_prob(values, parents))
    agrees = abs(rise - expected) <= SLOPE_ERROR * expected + slack
    flat = rise <= slack
    if (agrees | flat).mean() < LEAST_AGREEMENT:
        return "its density is not that of its values"
    return None


def _round_trips(mechanism: Mechanism, training: Training, spread: float) -> bool:
    noise, _ = noise_span(mechanism, training.values, training.parents)
    if not np.isfinite(noise).all():
        return False
    errors = abs(predict_at(mechanism, training.parents, noise) - training.values)
    allowed = ROUND_TRIP_ERROR * spread + VALUE_ROUNDING * abs(training.values)
    return bool((errors <= allowed).all())
