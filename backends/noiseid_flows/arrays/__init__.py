"""Mechanisms for variables that are vectors or images, and for their children."""

from __future__ import annotations

import noiseid_flows
from noiseid.model.errors import NoiseIdError
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid_flows.arrays.layout import require_trainable
from noiseid_flows.arrays.mechanism import Shaped, fit_shaped
from noiseid_flows.arrays.summary import Summarised, fit_summarised

FEWEST_ROWS = 40


def fit_array(training: Training, kind: str = "flow") -> Mechanism:
    """Fit a variable that has a shape, as a "flow" or a "vae"; or a scalar with a parent that has one."""
    for name, values in {training.name: training.values, **training.parents}.items():
        if values.ndim > 1:
            require_trainable(name, values, training.kinds[name])
    if len(training.values) < FEWEST_ROWS:
        raise NoiseIdError(
            f"Cannot fit {training.name} on {len(training.values)} complete rows: with vectors or images "
            f"it takes at least {FEWEST_ROWS}."
        )
    if training.values.ndim > 1:
        return fit_shaped(training, kind)
    return fit_summarised(training, noiseid_flows.backend)


def load_array(state: State) -> Mechanism:
    return Shaped.load(state) if state["shaped"] == "array" else Summarised.load(state, noiseid_flows.backend)
