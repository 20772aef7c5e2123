"""The open intervals into which cuts divide a noise's line."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from noiseid.model.kind import Array
from noiseid.model.numbers import close, floats

# Shares of a cell's width that no symmetry of an equation is likely to relate.
_PROBES = (Fraction(53, 101), Fraction(13, 97), Fraction(79, 89))


def divide(low: Array, high: Array, cuts: Array) -> tuple[Array, Array, Array]:
    """Split each row's interval at the cuts inside it. Gives the cells' rows, lower ends and upper ends.

    A point stays as it is.
    """
    at = floats(cuts)
    inside = (at > floats(low)[:, None]) & (at < floats(high)[:, None])
    order = np.argsort(np.where(inside, at, np.inf), axis=1)
    ends = np.c_[low, np.take_along_axis(np.where(inside, cuts, high[:, None]), order, axis=1), high]
    wide = ~close(ends[:, :-1], ends[:, 1:], tolerance=1e-14)
    wide[:, -1] |= ~wide.any(axis=1)
    rows, cells = np.nonzero(wide)
    return rows, ends[rows, cells], ends[rows, cells + 1]


def interior(low: Array, high: Array, share: Fraction = _PROBES[0]) -> Array:
    """A point in each cell; in an unbounded one, near its end."""
    below, above = np.isinf(floats(low)), np.isinf(floats(high))
    start = np.where(below, np.where(above, 0, high), low)
    reach = 1 + abs(start) if start.dtype != object else 1
    end = np.where(above, start + reach, high)
    start = np.where(below, start - reach, start)
    return np.asarray(start + (end - start) * (share if start.dtype == object else float(share)))


def heights(function: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """A function's value in each cell, and whether it is constant there."""
    first, *others = (np.broadcast_to(function(interior(low, high, p)), low.shape) for p in _PROBES)
    return first, np.logical_and.reduce([first == other for other in others])
