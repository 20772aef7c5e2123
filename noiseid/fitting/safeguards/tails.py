"""Carry a noise that lies beyond the data as a distance, so that nothing multiplies it.

How a tail depends on the parents is learnt from the bulk of the rows. A value far out in it would be carried
through a logarithm, a warp or a ratio of scales that no row vouches for.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from noiseid.fitting.link import links
from noiseid.fitting.normal import log_normal
from noiseid.fitting.safeguards.rising import Safeguard, Span, noise_span, predict_at, rules_out
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Mechanism, State, Training

SHAPED_TAIL_ROWS = 2.0
"""A tail begins where this many training rows are expected to lie further out, if the noise's shape was fitted."""
MAPPED_TAIL_ROWS = 0.5
"""The same for a noise that was mapped to the data's quantiles."""
NORMAL_TAIL_ROWS = 0.2
"""The same for a noise that the data left normal."""
LEAST_EDGE = 2.0
"""With few rows, a tail still begins this many deviations out."""
UNHEARD_OF = 7.0
"""A noise that no draw reaches."""
LEAST_WIDTH = 0.5
"""Of a tail, as a share of the noise's typical width. Data that end abruptly do not rule out the next row."""
EDGE_STEP = 0.25
"""The stretch of noise over which the slope at an edge is measured."""
NEAREST = 1e-200
"""The distance from a bound that stands for lying on it."""
MOST_ANGLE = 300
"""Its hyperbolic sine is far from overflowing, even when squared."""
EXCESS_ROWS = 2**15
"""The rows in which excesses are sought."""
SLOPE_ROWS = 512
"""The rows on which slopes are measured."""


class Tail(NamedTuple):
    """One side of the noise. Beyond `edge`, it is `asinh(excess / width)` further out.

    The excess is over `start`, the value at the edge. It is in the variable's own units or, towards a `bound`, in
    the logarithm of the distance to that.
    """

    way: int
    """-1 for the lower tail, and 1 for the upper."""
    edge: float
    width: float
    bound: float

    def _room(self, value: Array) -> Array:
        """The distance to the bound, and NaN past it."""
        room = self.way * (self.bound - value)
        return np.where(room >= 0, np.maximum(room, NEAREST), np.nan)

    def depth(self, noise: Array) -> Array:
        """How far into the tail each noise lies; negative if it is not in it."""
        return self.way * (noise - self.edge)

    def excess(self, value: Array, start: Array) -> Array:
        if math.isinf(self.bound):
            return np.asarray(self.way * (value - start))
        return np.asarray(np.log(self._room(start)) - np.log(self._room(value)))

    def noise(self, value: Array, start: Array) -> Array:
        excess = np.maximum(self.excess(value, start), 0)
        return np.asarray(self.edge + self.way * np.arcsinh(excess / self.width))

    def value(self, noise: Array, start: Array) -> Array:
        excess = self.width * np.sinh(np.minimum(self.depth(noise), MOST_ANGLE))
        if math.isinf(self.bound):
            return np.asarray(start + self.way * excess)
        room = np.maximum(self._room(start) * np.exp(-excess), NEAREST)
        return np.asarray(self.bound - self.way * room)

    def log_slope(self, value: Array, start: Array) -> Array:
        """Of the noise in the value."""
        log_slope: Array = -np.log(np.hypot(self.excess(value, start), self.width))
        if math.isfinite(self.bound):
            log_slope -= np.log(self._room(value))
        return log_slope


@dataclass(frozen=True)
class Tails(Safeguard):
    """The inner mechanism between two edges of its noise, and beyond them tails that all units share."""

    TAG = "Tails"

    sides: tuple[Tail, ...]

    @cached_property
    def _nearest_edge(self) -> float:
        return min((abs(side.edge) for side in self.sides), default=math.inf)

    def _far(self, noise: Array) -> Array:
        """The rows whose noise may lie in a tail, or is NaN. There are seldom any."""
        (rows,) = (~(abs(noise) <= self._nearest_edge)).nonzero()
        return rows

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        far = self._far(noise)
        if not len(far):
            return predict_at(self.inner, inputs, noise)
        beyond = [(side, far[side.depth(noise[far]) > 0]) for side in self.sides]
        inside = np.array(noise, float)
        for side, rows in beyond:
            inside[rows] = side.edge
        values = np.array(predict_at(self.inner, inputs, inside))
        for side, rows in beyond:
            if len(rows):
                values[rows] = side.value(noise[rows], values[rows])
        return values

    def _beyond(self, value: Array, inputs: Columns, inner: Span) -> list[tuple[Tail, Array, Array]]:
        """For each side: the rows whose value lies in its tail, and their values at its edge."""
        low, high = inner
        found = []
        for side in self.sides:
            nearest = low if side.way > 0 else high
            rows = np.flatnonzero(~(side.depth(nearest) <= 0))  # far out, the inner noise may be NaN
            if len(rows):
                start = predict_at(self.inner, take(inputs, rows), np.full(len(rows), side.edge))
                in_tail = (side.way * (value[rows] - start) >= 0) | np.isfinite(nearest[rows])
                found.append((side, rows[in_tail], start[in_tail]))
        return found

    @np.errstate(all="ignore")
    def noise_span(self, value: Array, inputs: Columns) -> Span:
        low, high = noise_span(self.inner, value, inputs)
        if not len(self._far(low)) and not len(self._far(high)):
            return low, high
        beyond = self._beyond(value, inputs, (low, high))
        for side in self.sides:  # an atom gives up its noises beyond the edge
            outer = high if side.way > 0 else low
            outer[side.depth(outer) > 0] = side.edge
        for side, rows, start in beyond:
            low[rows] = high[rows] = side.noise(value[rows], start)
        return low, high

    @np.errstate(all="ignore")
    def log_prob(self, value: Array, inputs: Columns) -> Array:
        logs = np.array(self.inner.log_prob(value, inputs))
        inner = noise_span(self.inner, value, inputs)
        for side, rows, start in self._beyond(value, inputs, inner):
            noise = side.noise(value[rows], start)
            logs[rows] = log_normal(noise) + side.log_slope(value[rows], start)
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        sides = [[side.way, side.edge, side.width, side.bound] for side in self.sides]
        return {**super().state(), "sides": sides}

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Tails:
        return cls(inner, tuple(Tail(*side) for side in state["sides"]))


@np.errstate(all="ignore")
def with_tails(inner: Mechanism, training: Training, tail_rows: float = SHAPED_TAIL_ROWS) -> Tails:
    """Give the mechanism a tail on each side on which it has no atom, where `tail_rows` should lie further out."""
    values = training.values
    edge = max(-float(ndtri(tail_rows / len(values))), LEAST_EDGE)
    plain = links(values, training.kinds[training.name])[0]
    sample = training.sample(EXCESS_ROWS)
    sides = []
    for way, bound in (-1, plain.low), (1, plain.high):
        if (values == bound).any():
            continue
        in_force = math.isfinite(bound) and rules_out(inner, bound + way * plain.spread, sample.parents)
        side = Tail(way, way * edge, width=1.0, bound=bound if in_force else way * math.inf)
        sides.append(side._replace(width=_width(inner, side, sample)))
    return Tails(inner, tuple(sides))


def _width(inner: Mechanism, side: Tail, sample: Training) -> float:
    """As wide as the rows beyond the edge suggest, but no wider than the mechanism is at the edge."""
    start = predict_at(inner, sample.parents, np.full(len(sample.values), side.edge))
    few_starts = start[:SLOPE_ROWS]
    few_parents = take(sample.parents, slice(SLOPE_ROWS))

    def slope(inwards: float) -> float:
        """The usual excess for one unit of noise, on a stretch that ends at the edge."""
        noise = np.full(len(few_starts), side.edge - side.way * inwards)
        slopes = side.excess(few_starts, predict_at(inner, few_parents, noise)) / inwards
        rising = slopes[slopes > 0]
        return float(np.median(rising)) if len(rising) else 1.0

    excess = side.excess(sample.values, start)
    excess = excess[excess > 0]
    # A normal noise that passes a far edge does so by about 1/edge on average.
    seen = float(excess.mean() * abs(side.edge)) if len(excess) else 0.0
    at_edge = slope(EDGE_STEP)
    typical = slope(abs(side.edge))
    return max(min(seen, at_edge), LEAST_WIDTH * typical)


def past_bounds(inner: Mechanism, floor: float, ceiling: float, width: float) -> Mechanism:
    """Let a new row lie past a bound that was only inferred, as an extreme unit that keeps its distance.

    Zero is the exception: a value on its other side is an error.
    """
    sides = []
    for way, end in (-1, floor), (1, ceiling):
        if end != 0 and math.isfinite(end):
            sides.append(Tail(way, way * UNHEARD_OF, width, way * math.inf))
    return Tails(inner, tuple(sides)) if sides else inner
