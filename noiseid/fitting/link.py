"""Carry a bounded measurement to the whole line, at about unit size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from noiseid.fitting.encoding import centre_and_spread
from noiseid.model.kind import Array, Kind

CROSSINGS = 0.05
"""Positive data are so by nature if a fit would take this many rows past zero, with their noises dealt out anew."""
MARGIN_SHARE = 0.25
"""Of the gap between a bound and the nearest value, the part in which a plain link bends."""
MOST_EXPONENT = 700
"""Its exponential is still a float."""


class _Side(NamedTuple):
    """A bound that is in force."""

    inwards: int
    end: float
    margin: float

    def distance(self, values: Array) -> Array:
        """NaN for a value that is not inside."""
        distance = self.inwards * (values - self.end)
        return np.where(distance > 0, distance, np.nan)

    def bends(self, values: Array) -> bool:
        """Whether any value lies in the margin or beyond it. Mostly none does."""
        return bool(np.count_nonzero(self.inwards * (values - self.end) < self.margin))


@dataclass(frozen=True)
class Link:
    """If `curved`, the logarithm of the distance to one bound, or the logit between two.

    Otherwise the value itself, bent away from a bound only within that bound's `margins`.

    >>> floor = Link(0, math.inf, margins=(1, 0))
    >>> floor.invert(np.array([5.0, 1, 0, -998]))
    array([5.e+00, 1.e+00, 5.e-01, 1.e-03])
    """

    low: float
    high: float
    curved: bool = False
    margins: tuple[float, float] = (0, 0)
    centre: float = 0
    spread: float = 1

    @cached_property
    def _sides(self) -> list[_Side]:
        both = [_Side(1, self.low, self.margins[0]), _Side(-1, self.high, self.margins[1])]
        return [side for side in both if math.isfinite(side.end) and (self.curved or side.margin)]

    def fenced(self, values: Array, low: bool = True) -> Link:
        """The same link on these values' range, but never crossing its upper bound, nor its lower if `low`."""
        below = 0.0
        above = 0.0
        if low and math.isfinite(self.low):
            below = MARGIN_SHARE * float(values.min() - self.low)
        if math.isfinite(self.high):
            above = MARGIN_SHARE * float(self.high - values.max())
        return replace(self, margins=(below, above))

    def standardise(self, linked: Array | float) -> Array:
        return np.asarray((linked - self.centre) / self.spread)

    def apply(self, values: Array) -> Array:
        linked = 0 if self.curved else values
        for side in self._sides:
            if self.curved:
                linked = linked + side.inwards * np.log(side.distance(values))
            elif side.bends(values):
                distance = side.distance(values)
                depth = np.maximum(side.margin - distance, 0)
                linked = linked - side.inwards * depth**2 / distance
        return self.standardise(linked)

    def log_slope(self, values: Array) -> Array:
        slope = np.full(len(values), 0.0 if self.curved else 1.0)
        for side in self._sides:
            distance = side.distance(values)
            if self.curved:
                slope += 1 / distance
            else:
                slope += np.maximum(np.square(side.margin / distance) - 1, 0)
        return np.asarray(np.log(slope / self.spread))

    def invert(self, linked: Array) -> Array:
        values = self.centre + self.spread * linked
        if self.curved and math.isfinite(self.high - self.low):
            return np.asarray(self.low + (self.high - self.low) * expit(values))
        for side in self._sides:
            inwards, end, margin = side
            if self.curved:
                exponent = np.minimum(np.maximum(inwards * values, -MOST_EXPONENT), MOST_EXPONENT)
                values = end + inwards * np.exp(exponent)
            elif side.bends(values):
                distance = np.minimum(inwards * (values - end), margin)
                bent = end + inwards * margin**2 / (2 * margin - distance)
                values = np.where(distance < margin, bent, values)
        return values


def links(values: Array, kind: Kind) -> list[Link]:
    """The plain link, and then a curved one if there is a bound. Zero bounds data that are all positive."""
    low = kind.low
    if low == -math.inf and values.min() > 0:
        low = 0
    elif low == -math.inf and values.min() == 0:  # a zero stands for less than half a step
        low = -float(values[values > 0].min()) / 2
    found = [Link(low, kind.high)]
    if math.isfinite(low) or math.isfinite(kind.high):
        found.append(Link(low, kind.high, curved=True))
    return [_standardised(link, values) for link in found]


def _standardised(link: Link, values: Array) -> Link:
    centre, spread = centre_and_spread(link.apply(values))
    return replace(link, centre=centre, spread=spread)
