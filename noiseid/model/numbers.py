"""Columns of floats and of exact values, and when two of their values count as equal.

An exact column has the dtype `object`. It holds `int`, `Fraction`, labels and sympy expressions.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from noiseid.model.kind import Array

TOLERANCE = 1e-9
"""Floats this close, relative to their size, count as equal when evidence is judged possible."""
ROUNDING = 1e-12
"""Floats this close, relative to their size, are one result that was reached in two ways."""
SMALLEST_SCALE = 1e-3
"""By default, a value nearer to zero than this gets the tolerance of one of this size."""
LARGEST_WHOLE = 1e14
"""Beyond this, a float may be whole only because it has no digits left for a fraction."""


def approximate(value: Any) -> float:
    """An exact number as a float, and anything else as NaN."""
    if isinstance(value, str):
        return math.nan
    try:
        return float(value)
    except TypeError:
        return math.nan
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def floats(values: Array) -> Array:
    if values.dtype != object:
        return values
    return np.asarray(np.vectorize(approximate, [float])(values))


def symbolic(values: Array) -> bool:
    """Whether any value holds a free symbol."""
    return values.dtype == object and any(getattr(value, "free_symbols", None) for value in values.flat)


def divided(a: Array, b: Array) -> Array:
    """a / b, exact for exact numbers."""
    if a.dtype == object:
        a = a * Fraction(1)
    return np.asarray(a / b)


def close(a: Array, b: Array, scale: Array | float = SMALLEST_SCALE, tolerance: float = TOLERANCE) -> Array:
    """Which values are equal: exactly for exact ones, and within the tolerance for floats. NaN equals nothing."""
    with np.errstate(invalid="ignore"):
        same = np.asarray(a == b)
        if a.dtype != object and b.dtype != object:
            return np.asarray(same | _near_floats(a, b, scale, tolerance))
    if not same.all():
        a, b = np.broadcast_arrays(a, b)
        same[~same] = [_near_values(x, y, tolerance) for x, y in zip(a[~same], b[~same], strict=True)]
    return same


def _near_floats(a: Array, b: Array, scale: Array | float, tolerance: float) -> Array:
    gap = abs(a - b)
    size = np.minimum(abs(a), abs(b))
    near = np.asarray(gap < tolerance * np.maximum(size, scale))
    if (near & (gap >= 1)).any():  # two different whole numbers are no rounding of one another
        whole = (a % 1 == 0) & (b % 1 == 0) & (size < LARGEST_WHOLE)
        near = near & ~whole
    return near


def _near_values(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return False
    gap = a - b
    if not isinstance(gap, float | sympy.Basic):
        return False
    if getattr(gap, "free_symbols", None):
        return bool(sympy.expand(gap) == 0)
    return math.isclose(approximate(a), approximate(b), rel_tol=tolerance, abs_tol=tolerance * SMALLEST_SCALE)
