"""What one variable's value says about its noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noiseid.model import measure
from noiseid.model.kind import Array, Columns
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, Pieces, Sampler, Uniforms


@dataclass(slots=True)
class Posterior:
    """A noise's posterior in each row. A mechanism states it in one of three ways, and the other two are None."""

    rows: int
    points: Array | None = None
    """The one noise that fits each row, or NaN."""
    pieces: Pieces | None = None
    sampler: Sampler | None = None

    @classmethod
    def of(cls, mechanism: Mechanism, value: Array, inputs: Columns) -> Posterior:
        """Abduct the one noise that is absent from `inputs`."""
        found = mechanism.abduct(value, inputs)
        if isinstance(found, np.ndarray):
            return cls(len(value), points=found)
        if isinstance(found, Pieces):
            return cls(len(value), pieces=found)
        return cls(len(value), sampler=found)

    def point(self) -> Array:
        """Each row's noise where exactly one fits, and otherwise NaN."""
        if self.points is not None:
            return self.points
        if self.pieces is None:
            return np.full(self.rows, np.nan)
        rows, low, high, _ = self.pieces
        alone = (np.bincount(rows)[rows] == 1) & (low == high)
        points = np.full(self.rows, np.nan, low.dtype)
        points[rows[alone]] = low[alone]
        return points

    def span(self) -> tuple[Array, Array]:
        """The least and the greatest scalar noise that fit each row, in new arrays. They are NaN where none does."""
        if self.pieces is None:
            low = np.array(self.point(), float)
            return low, low.copy()
        low, high = np.full((2, self.rows), np.nan)
        np.fmin.at(low, self.pieces.rows, self.pieces.low)
        np.fmax.at(high, self.pieces.rows, self.pieces.high)
        return low, high

    def draw(self, law: Law, uniforms: Uniforms) -> Array:
        """One draw for each row, given the noise's prior. It is NaN where no noise fits."""
        if self.sampler is not None:
            return self.sampler(uniforms)
        if self.pieces is None:
            return self.point()
        ranks = uniforms(2)
        chosen = _choose(law, self.pieces, ranks[:, 0])
        rows = self.pieces.rows[chosen]
        drawn = np.full(self.rows, np.nan)
        drawn[rows] = measure.truncated(law, self.pieces.low[chosen], self.pieces.high[chosen], ranks[rows, 1])
        return drawn


def _choose(law: Law, pieces: Pieces, ranks: Array) -> Array:
    """The position of one piece for each row that has any, picked by its probability."""
    rows, starts, owner = np.unique(pieces.rows, return_index=True, return_inverse=True)
    if len(rows) == len(pieces.rows):
        return starts
    logs, point = measure.log_weights(law, pieces)
    # An interval has a probability and a point only a density, so a row's intervals outweigh its points.
    has_interval = np.logical_or.reduceat(~point & (logs > -np.inf), starts)
    logs[point & has_interval[owner]] = -np.inf
    logs = np.nan_to_num(logs)
    weights = np.exp(logs - np.maximum.reduceat(logs, starts)[owner])
    below = np.cumsum(weights / np.add.reduceat(weights, starts)[owner])
    chosen = np.searchsorted(below, np.arange(len(rows)) + ranks[rows])
    return np.asarray(np.clip(chosen, starts, np.r_[starts[1:], len(owner)] - 1))
