"""Carry a bounded measurement to the whole line, at about unit size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from noiseid.fitting.encoding import centre_and_spread
from noiseid.model.kind import Array, Kind

CROSSINGS = 0.05
"""Positive data are so by nature if a fit would take this many rows past zero, with their noises dealt out anew."""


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

    def _sides(self, values: Array) -> list[tuple[int, float, Array]]:
        """For each bound in force: the way inwards, the margin, and each value's distance, NaN if outside."""
        sides = zip((1, -1), (self.low, self.high), self.margins, strict=True)
        return [
            (way, margin, np.where(way * (values - end) > 0, way * (values - end), np.nan))
            for way, end, margin in sides
            if math.isfinite(end) and (self.curved or margin)
        ]

    def fenced(self, values: Array, low: bool = True) -> Link:
        """The same link on these values' range, but never crossing its upper bound, nor its lower if `low`."""
        gaps = (values.min() - self.low) * low if math.isfinite(self.low) else 0, self.high - values.max()
        below, above = (float(gap) / 4 if math.isfinite(gap) else 0.0 for gap in gaps)
        return replace(self, margins=(below, above))

    def standardise(self, linked: Array | float) -> Array:
        return np.asarray((linked - self.centre) / self.spread)

    def apply(self, values: Array) -> Array:
        linked = 0 if self.curved else values
        for way, margin, gap in self._sides(values):
            linked = linked + way * (np.log(gap) if self.curved else -(np.maximum(margin - gap, 0) ** 2) / gap)
        return self.standardise(linked)

    def log_slope(self, values: Array) -> Array:
        slope = np.full(len(values), 0.0 if self.curved else 1.0)
        for _, margin, gap in self._sides(values):
            slope += 1 / gap if self.curved else np.maximum(np.square(margin / gap) - 1, 0)
        return np.asarray(np.log(slope / self.spread))

    def invert(self, linked: Array) -> Array:
        values = self.centre + self.spread * linked
        if self.curved and math.isfinite(self.high - self.low):
            return np.asarray(self.low + (self.high - self.low) * expit(values))
        for way, end, margin in zip((1, -1), (self.low, self.high), self.margins, strict=True):
            if self.curved and math.isfinite(end):
                values = end + way * np.exp(np.clip(way * values, -700, 700))
            elif margin:
                gap = np.minimum(way * (values - end), margin)
                values = np.where(gap < margin, end + way * margin**2 / (2 * margin - gap), values)
        return values


def links(values: Array, kind: Kind) -> list[Link]:
    """The plain link, and then a curved one if there is a bound. Zero bounds data that are all positive."""
    low = kind.low
    if low == -math.inf and values.min() >= 0:  # a zero among them stands for less than half a step
        low = 0 if values.min() > 0 else -float(values[values > 0].min()) / 2
    found = [Link(low, kind.high)]
    if math.isfinite(low) or math.isfinite(kind.high):
        found.append(Link(low, kind.high, curved=True))
    sizes = [centre_and_spread(link.apply(values)) for link in found]
    return [replace(link, centre=c, spread=s) for link, (c, s) in zip(found, sizes, strict=True)]
