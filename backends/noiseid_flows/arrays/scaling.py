"""Bring arrays to about unit size before a network sees them, and back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noiseid.fitting.kinds import PILE_PERCENT
from noiseid.model.kind import Array, Kind
from noiseid.model.mechanism import State
from noiseid_flows.arrays.layout import Layout

SAMPLED_VALUES = 2**22
FEWEST_SAMPLED = 16
"""Statistics are taken from rows that hold about that many values together, and at least about this many rows."""
RIDGE_PENALTIES = np.logspace(-7, 3, 21)
"""Those that a ridge regression chooses among, for each row of its data."""
FEWEST_PILED = 20
"""An extreme is a bound if PILE_PERCENT of the entries sit on it, and at least this many."""


def thinning(rows: int, width: int) -> slice:
    """Picks, evenly, the rows from which to take statistics, if each holds `width` values."""
    wanted = max(SAMPLED_VALUES // width, FEWEST_SAMPLED)
    return slice(None, None, 1 + rows // wanted)


@dataclass(frozen=True)
class Scaling:
    """A centre and a spread for each channel of an image, or for each entry of a vector."""

    layout: Layout
    centre: Array
    spread: Array
    """Zero where the training data are constant. The network then sees zero, whatever the value."""

    @classmethod
    def of(cls, values: Array) -> Scaling:
        layout = Layout(values.shape[1:])
        grids = layout.to_grid(values[thinning(len(values), layout.size)]).astype(float)
        within_channel = (0, 2, 3)
        centre = grids.mean(axis=within_channel)
        spread = grids.std(axis=within_channel)
        spread[np.ptp(grids, axis=within_channel) == 0] = 0  # rounding may leave a constant with a spread
        return cls(layout, centre[:, None, None], spread[:, None, None])

    def shrink(self, values: Array) -> Array:
        return np.asarray((self.layout.to_grid(values) - self.centre) / np.where(self.spread > 0, self.spread, np.inf))

    def restore(self, grids: Array) -> Array:
        return self.layout.from_grid(grids * self.spread + self.centre)

    def state(self) -> State:
        return {"shape": list(self.layout.shape), "centre": self.centre, "spread": self.spread}

    @classmethod
    def load(cls, state: State) -> Scaling:
        return cls(Layout(tuple(state["shape"])), state["centre"], state["spread"])


def ridge(features: Array, targets: Array) -> tuple[Array, Array]:
    """Weights and residual spreads, with each target's penalty chosen by leave-one-out error.

    The first feature is the constant, which has no penalty.

    >>> features = np.array([[1.0, 0], [1, 1], [1, 2], [1, 3]])
    >>> ridge(features, 5 + 2 * features[:, 1:])[0].round(3).tolist()
    [[5.0], [2.0]]
    """
    feature_means = features[:, 1:].mean(axis=0)
    target_means = targets.mean(axis=0)
    centred = targets - target_means
    left, singular, right = np.linalg.svd(features[:, 1:] - feature_means, full_matrices=False)
    projected = left.T @ centred

    def leave_one_out_error(penalty: float) -> Array:
        shrunk = left * (singular**2 / (singular**2 + penalty))
        leverage = (shrunk * left).sum(axis=1, keepdims=True) + 1 / len(targets)
        residuals = centred - shrunk @ projected
        return np.asarray(np.square(residuals / (1 - leverage)).mean(axis=0))

    penalties = len(targets) * RIDGE_PENALTIES
    errors = np.array([leave_one_out_error(penalty) for penalty in penalties])
    chosen = penalties[errors.argmin(axis=0)]
    slopes = right.T @ (projected * singular[:, None] / (singular[:, None] ** 2 + chosen))
    constants = target_means - feature_means @ slopes
    return np.vstack([constants, slopes]), np.sqrt(errors.min(axis=0))


def array_bounds(values: Array, kind: Kind) -> tuple[float, float]:
    """Those declared; else an extreme that many entries sit on, as a black background does; else the dtype's."""
    seen = values[thinning(len(values), values[0].size)]

    def bound(declared: float, extreme: float) -> float:
        if np.isfinite(declared):
            return declared
        if _piled(seen == extreme, Layout(kind.shape)):
            return float(extreme)
        return declared

    low = bound(kind.low, values.min())
    high = bound(kind.high, values.max())
    if values.dtype.kind == "u":
        low = 0.0 if np.isinf(low) else low
        high = float(np.iinfo(values.dtype).max) if np.isinf(high) else high
    return low, high


def _piled(on_extreme: Array, layout: Layout) -> bool:
    if on_extreme.sum() < max(PILE_PERCENT * on_extreme.size / 100, FEWEST_PILED):
        return False
    # One constant entry of a vector says nothing about the others, so most of them must reach the extreme.
    return layout.image or bool(on_extreme.any(axis=0).mean() > 0.5)
