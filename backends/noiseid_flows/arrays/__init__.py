"""Mechanisms for variables that are vectors or images, and for their children."""

from __future__ import annotations

import numpy as np
import torch

import noiseid_flows
from noiseid.model.errors import NoiseIdError
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid_flows.arrays.layout import require_trainable
from noiseid_flows.arrays.mechanism import Shaped, fit_shaped
from noiseid_flows.arrays.summary import Summarised, fit_summarised

FEWEST_ROWS = 40
STRAY = 10
"""A value is stray this many times the width of the bulk beyond it."""


@torch.inference_mode(False)
def fit_array(training: Training, kind: str = "flow") -> Mechanism:
    """Fit a variable that has a shape, as a "flow" or a "vae"; or a scalar with a parent that has one."""
    for name, values in {training.name: training.values, **training.parents}.items():
        if values.ndim > 1:
            require_trainable(name, values, training.kinds[name])
    training = _without_strays(training)
    if len(training.values) < FEWEST_ROWS:
        raise NoiseIdError(
            f"Cannot fit {training.name} on {len(training.values)} complete rows: with vectors or images "
            f"it takes at least {FEWEST_ROWS}."
        )
    if training.values.ndim > 1:
        return fit_shaped(training, kind)
    return fit_summarised(training, noiseid_flows.backend)


def _without_strays(training: Training) -> Training:
    """Squared errors would let one wild row decide the fit, so such rows have no say. They are still answered."""
    stray = np.zeros(len(training.values), bool)
    for values in training.values, *training.parents.values():
        if values.dtype.kind == "f":
            flat = values.reshape(len(values), -1)
            entries = flat if values.ndim <= 2 else np.c_[flat.min(axis=1), flat.max(axis=1)]
            low, high = np.quantile(entries, [0.03, 0.97], axis=0)
            reach = np.where(high > low, STRAY * (high - low), np.inf)
            stray |= ((entries < low - reach) | (entries > high + reach)).any(axis=1)
    return training.part(~stray) if stray.any() else training


def load_array(state: State) -> Mechanism:
    return Shaped.load(state) if state["shaped"] == "array" else Summarised.load(state, noiseid_flows.backend)
