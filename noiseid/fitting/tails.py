"""Carry a noise that lies beyond the data as a distance, so that nothing multiplies it.

How a tail depends on the parents is learnt from the bulk of the rows. A value far out in it would be carried
through a logarithm, a warp or a ratio of scales that no row vouches for.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from noiseid.fitting.link import links
from noiseid.fitting.normal import log_normal
from noiseid.fitting.rising import Span, Wrapper, rules_out, run, span
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Mechanism, State, Training

SHAPED, MAPPED, NORMAL = 2.0, 0.5, 0.2
"""A tail begins where this many training rows are expected to lie further out: for a noise whose shape was
fitted, for one that was mapped to the data's quantiles, and for one that the data left normal."""
UNHEARD_OF = 7.0
"""A noise that no draw reaches."""
LEAST_EDGE = 2.0
"""With few rows, it still begins this many deviations out."""
LEAST_WIDTH = 0.5
"""Of a tail, as a share of the noise's typical width. Data that end abruptly do not rule out the next row."""
NEAREST = 1e-200
"""The distance from a bound that stands for lying on it."""
SAMPLE, FEW = 2**15, 512
"""The rows in which excesses are sought, and those on which slopes are measured."""


class Tail(NamedTuple):
    """One side of the noise. Beyond `edge`, it is `asinh(excess / width)` further out.

    The excess is over the value at the edge. It is in the variable's own units or, towards a `bound`, in the
    logarithm of the distance to that.
    """

    way: int
    edge: float
    width: float
    bound: float

    def _room(self, value: Array) -> Array:
        room = self.way * (self.bound - value)
        return np.where(room >= 0, np.maximum(room, NEAREST), np.nan)

    def excess(self, value: Array, start: Array) -> Array:
        if math.isinf(self.bound):
            return np.asarray(self.way * (value - start))
        return np.asarray(np.log(self._room(start)) - np.log(self._room(value)))

    def noise(self, value: Array, start: Array) -> Array:
        return np.asarray(self.edge + self.way * np.arcsinh(np.maximum(self.excess(value, start), 0) / self.width))

    def value(self, noise: Array, start: Array) -> Array:
        excess = self.width * np.sinh(np.minimum(self.way * (noise - self.edge), 300))
        if math.isinf(self.bound):
            return np.asarray(start + self.way * excess)
        return np.asarray(self.bound - self.way * np.maximum(self._room(start) * np.exp(-excess), NEAREST))

    def log_slope(self, value: Array, start: Array) -> Array:
        """Of the noise in the value."""
        by_excess = -np.log(np.hypot(self.excess(value, start), self.width))
        return np.asarray(by_excess if math.isinf(self.bound) else by_excess - np.log(self._room(value)))


@dataclass(frozen=True)
class Tails(Wrapper):
    """The inner mechanism between two edges of its noise, and beyond them tails that all units share."""

    TAG = "Tails"

    sides: tuple[Tail, ...]

    def _start(self, side: Tail, inputs: Columns, rows: Array) -> Array:
        return run(self.inner, take(inputs, rows), np.full(len(rows), side.edge))

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        beyond = [(side, np.flatnonzero(side.way * (noise - side.edge) > 0)) for side in self.sides]
        inside = np.array(noise, float)
        for side, rows in beyond:
            inside[rows] = side.edge
        values = np.array(run(self.inner, inputs, inside))
        for side, rows in beyond:
            if len(rows):
                values[rows] = side.value(noise[rows], values[rows])
        return values

    def _beyond(self, value: Array, inputs: Columns, inner: Span) -> list[tuple[Tail, Array, Array]]:
        """For each side: the rows whose value lies in its tail, and their values at its edge."""
        found = []
        for side in self.sides:
            nearest = inner[0] if side.way > 0 else inner[1]
            rows = np.flatnonzero(~(side.way * (nearest - side.edge) <= 0))  # far out, the inner noise may be NaN
            if len(rows):
                start = self._start(side, inputs, rows)
                out = (side.way * (value[rows] - start) >= 0) | np.isfinite(nearest[rows])
                found.append((side, rows[out], start[out]))
        return found

    @np.errstate(all="ignore")
    def span(self, value: Array, inputs: Columns) -> Span:
        low, high = span(self.inner, value, inputs)
        beyond = self._beyond(value, inputs, (low, high))
        for side in self.sides:  # an atom gives up its noises beyond the edge
            outer = high if side.way > 0 else low
            outer[side.way * (outer - side.edge) > 0] = side.edge
        for side, rows, start in beyond:
            low[rows] = high[rows] = side.noise(value[rows], start)
        return low, high

    @np.errstate(all="ignore")
    def log_prob(self, value: Array, inputs: Columns) -> Array:
        logs = np.array(self.inner.log_prob(value, inputs))
        for side, rows, start in self._beyond(value, inputs, span(self.inner, value, inputs)):
            logs[rows] = log_normal(side.noise(value[rows], start)) + side.log_slope(value[rows], start)
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        sides = [[side.way, side.edge, side.width, side.bound] for side in self.sides]
        return {**super().state(), "sides": sides}

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Tails:
        return cls(inner, tuple(Tail(*side) for side in state["sides"]))

    def __str__(self) -> str:
        return str(self.inner)


@np.errstate(all="ignore")
def with_tails(inner: Mechanism, training: Training, beyond: float = SHAPED) -> Tails:
    """Give the mechanism a tail on each side on which it has no atom, where `beyond` rows should lie further out."""
    values, kind = training.values, training.kinds[training.name]
    edge = max(-float(ndtri(beyond / len(values))), LEAST_EDGE)
    plain = links(values, kind)[0]
    sample = training.sample(SAMPLE)
    sides = []
    for way, bound in (-1, plain.low), (1, plain.high):
        if not (values == bound).any():
            in_force = math.isfinite(bound) and rules_out(inner, bound + way * plain.spread, sample.parents)
            side = Tail(way, way * edge, 1.0, bound if in_force else way * math.inf)
            sides.append(side._replace(width=_width(inner, side, sample)))
    return Tails(inner, tuple(sides))


def _width(inner: Mechanism, side: Tail, sample: Training) -> float:
    """As wide as the rows beyond the edge suggest, but no wider than the mechanism is at the edge."""
    start = run(inner, sample.parents, np.full(len(sample.values), side.edge))
    few = take(sample.parents, slice(FEW))

    def slope(inwards: float) -> float:
        before = run(inner, few, np.full(len(start[:FEW]), side.edge - side.way * inwards))
        slopes = side.excess(start[:FEW], before) / inwards
        return float(np.median(slopes[slopes > 0])) if (slopes > 0).any() else 1.0

    excess = side.excess(sample.values, start)
    # A normal noise that passes a far edge does so by about 1/edge on average.
    seen = float(excess[excess > 0].mean() * abs(side.edge)) if (excess > 0).any() else 0.0
    return max(min(seen, slope(0.25)), LEAST_WIDTH * slope(abs(side.edge)))


def past_bounds(inner: Mechanism, floor: float, ceiling: float, width: float) -> Mechanism:
    """Let a new row lie past a bound that was only inferred, as an extreme unit that keeps its distance.

    Zero is the exception: a value on its other side is an error.
    """
    ends = (-1, floor), (1, ceiling)
    sides = tuple(Tail(way, way * UNHEARD_OF, width, way * math.inf) for way, end in ends if 0 < abs(end) < math.inf)
    return Tails(inner, sides) if sides else inner
