"""How one row of a variable is laid out for a network: as channels over a grid."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind

LEAST_SIDE = 8
MOST_CHANNELS = 16
MOST_VALUES = {"vector": 4_096, "image": 2**20}


@dataclass(frozen=True)
class Layout:
    """An image has two sides of 8 or more, and up to 16 channels: the shorter of its first and last axes.

    Anything else is a vector, which is laid out as one pixel with many channels.

    >>> [Layout(shape).grid for shape in [(28, 30), (28, 30, 3), (3, 28, 30), (5,), (2, 4)]]
    [(1, 28, 30), (3, 28, 30), (3, 28, 30), (5, 1, 1), (8, 1, 1)]
    """

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def _axes(self) -> tuple[int, ...]:
        axes = tuple(length for length in self.shape if length > 1)
        return axes if len(axes) == 3 else (1, *axes)

    @property
    def _channels_last(self) -> bool:
        return len(self._axes) == 3 and self._axes[2] <= self._axes[0]

    @property
    def grid(self) -> tuple[int, ...]:
        """Channels, height and width."""
        axes = self._axes
        if self._channels_last:
            axes = (axes[2], axes[0], axes[1])
        if len(axes) == 3 and axes[0] <= MOST_CHANNELS and min(axes[1:]) >= LEAST_SIDE:
            return axes
        return (self.size, 1, 1)

    @property
    def image(self) -> bool:
        return self.grid[1] > 1

    @property
    def form(self) -> str:
        return "image" if self.image else "vector"

    def to_grid(self, rows: Array) -> Array:
        if self.image and self._channels_last:
            return np.moveaxis(rows.reshape(-1, *self._axes), 3, 1)
        return rows.reshape(-1, *self.grid)

    def from_grid(self, rows: Array) -> Array:
        if self.image and self._channels_last:
            rows = np.moveaxis(rows, 1, 3)
        return rows.reshape(-1, *self.shape)


def require_trainable(name: str, values: Array, kind: Kind) -> None:
    """Refuse a variable with a shape that no network here can take."""
    layout = Layout(kind.shape)
    if not 0 < layout.size <= MOST_VALUES[layout.form]:
        raise NoiseIdError(
            f"{name} has the shape {kind.shape}, which counts as one {layout.form} of {layout.size:,} values, "
            f"and the limit is from 1 to {MOST_VALUES[layout.form]:,}. Resize it, or take slices of it."
        )
    if kind.discrete or values.dtype.kind not in "biuf":
        raise NoiseIdError(
            f"{name} has a shape, so it must hold numbers and be continuous. "
            "Give labels as one channel of 0 and 1 each, or as separate variables."
        )
    least = float(values.min())
    most = float(values.max())
    if not (kind.low <= least <= most <= kind.high and math.isfinite(most - least)):
        raise NoiseIdError(
            f"{name} is {kind}, but the data run from {least:g} to {most:g}. Correct the data or the kind."
        )
    if least == most:
        raise NoiseIdError(f"{name} is {least:g} throughout. Add rows in which it differs.")
