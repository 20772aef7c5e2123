"""Bring arrays to about unit size before a network sees them, and back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noiseid.model.kind import Array, Kind
from noiseid.model.mechanism import State
from noiseid_flows.arrays.layout import Layout

CELLS = 2**22
"""Statistics are taken from rows that hold about this many values together."""


def sample(rows: int, width: int) -> slice:
    return slice(None, None, 1 + rows // max(CELLS // width, 16))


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
        grids = layout.to_grid(values[sample(len(values), layout.size)]).astype(float)
        spread = grids.std(axis=(0, 2, 3)) * (np.ptp(grids, axis=(0, 2, 3)) > 0)
        return cls(layout, grids.mean(axis=(0, 2, 3))[:, None, None], spread[:, None, None])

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
    means, level = features[:, 1:].mean(axis=0), targets.mean(axis=0)
    left, sizes, right = np.linalg.svd(features[:, 1:] - means, full_matrices=False)
    along, penalties = left.T @ (targets - level), len(targets) * np.logspace(-7, 3, 21)

    def error(penalty: float) -> Array:
        kept = left * (sizes**2 / (sizes**2 + penalty))
        leverage = (kept * left).sum(axis=1, keepdims=True) + 1 / len(targets)
        return np.asarray(np.square((targets - level - kept @ along) / (1 - leverage)).mean(axis=0))

    errors = np.array([error(penalty) for penalty in penalties])
    slopes = right.T @ (along * sizes[:, None] / (sizes[:, None] ** 2 + penalties[errors.argmin(axis=0)]))
    return np.vstack([level - means @ slopes, slopes]), np.sqrt(errors.min(axis=0))


def bounds(values: Array, kind: Kind) -> tuple[float, float]:
    """Those declared; else an extreme that 1% of the entries sit on, as a black background does; else the dtype's."""
    seen = values[sample(len(values), values[0].size)]
    ends = [kind.low, kind.high]
    for side, extreme in enumerate([values.min(), values.max()]):
        heaped = seen == extreme
        # One constant entry of a vector says nothing about the others.
        shared = Layout(kind.shape).image or heaped.any(axis=0).mean() > 0.5
        if np.isinf(ends[side]) and heaped.sum() >= max(seen.size / 100, 20) and shared:
            ends[side] = float(extreme)
        elif np.isinf(ends[side]) and values.dtype.kind == "u":
            ends[side] = float(side * np.iinfo(values.dtype).max)
    return ends[0], ends[1]
