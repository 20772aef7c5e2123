"""Mechanisms for variables that are vectors or images, and for their children."""

from __future__ import annotations

import numpy as np
import torch

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array
from noiseid.model.mechanism import Backend, Mechanism, State, Training
from noiseid_flows.arrays.layout import require_trainable
from noiseid_flows.arrays.mechanism import Shaped, fit_shaped
from noiseid_flows.arrays.summary import Summarised, fit_summarised

FEWEST_NETWORK_ROWS = 40
BULK_RANKS = (0.03, 0.97)
OUTLIER_WIDTHS = 10
"""A value is an outlier this many times the width of the bulk beyond it."""


@torch.inference_mode(False)
def fit_array(training: Training, scalars: Backend, architecture: str = "flow") -> Mechanism:
    """Fit a variable that has a shape, as a "flow" or a "vae".

    A scalar with a parent that has a shape is fitted by the backend `scalars`, on a summary of that parent.
    """
    for name, values in {training.name: training.values, **training.parents}.items():
        if values.ndim > 1:
            require_trainable(name, values, training.kinds[name])
    training = _without_outliers(training)
    if len(training.values) < FEWEST_NETWORK_ROWS:
        raise NoiseIdError(
            f"Cannot fit {training.name} on {len(training.values)} complete rows: with vectors or images "
            f"it takes at least {FEWEST_NETWORK_ROWS}."
        )
    if training.values.ndim > 1:
        return fit_shaped(training, architecture)
    return fit_summarised(training, scalars)


def _without_outliers(training: Training) -> Training:
    """Squared errors would let one wild row decide the fit, so such rows are left out. They are still answered."""
    outlying = np.zeros(len(training.values), bool)
    for values in training.values, *training.parents.values():
        if values.dtype.kind == "f":
            outlying |= _outlying(values)
    return training.part(~outlying) if outlying.any() else training


def _outlying(values: Array) -> Array:
    entries = values.reshape(len(values), -1)
    if values.ndim > 2:  # an image is judged by its extremes, and not pixel by pixel
        entries = np.column_stack([entries.min(axis=1), entries.max(axis=1)])
    low, high = np.quantile(entries, BULK_RANKS, axis=0)
    reach = np.where(high > low, OUTLIER_WIDTHS * (high - low), np.inf)
    return np.asarray(((entries < low - reach) | (entries > high + reach)).any(axis=1))


def load_array(state: State, scalars: Backend) -> Mechanism:
    if state["shaped"] == "array":
        return Shaped.load(state)
    return Summarised.load(state, scalars)
