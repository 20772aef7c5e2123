"""The rival to a mechanism that fails its checks: the same, with its noise mapped to the data's own quantiles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from noiseid.fitting.departures import Examiner, Strata, noises
from noiseid.fitting.normal import log_mass, log_normal
from noiseid.fitting.rising import Span, Wrapper, run, span
from noiseid.model.distinct import positions
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Mechanism, State

MOST_ROUNDS = 6
TOLERANCE = 0.9
"""A map follows the data's quantiles to within this many of their standard errors."""
BULK, CHANCE = 2.0, 2.3
"""Within that many deviations of its centre, a noise is left alone if it is within that many standard errors."""
STEEP, STEEPER = 3.0, 30.0
"""Beyond a group's own rows a map is steep, so that the other groups' tails are not lent to it."""
LONE = 1.5
"""An extreme noise this far from the next is a stray, which no other unit is to inherit."""

Blend = tuple[Array, Array, Array]
"""For each row two maps, and the weight of the second."""


@dataclass(frozen=True)
class Calibrated(Wrapper):
    """Where the inner mechanism's noise is `knots[k]`, that of group g is `heights[g, k]`; straight between.

    If the parent is `ordered`, a value between two `centres` blends their maps. Otherwise a level that is no
    centre takes the last map.
    """

    TAG = "Calibrated"

    parent: str | None
    centres: list[str | float]
    ordered: bool
    knots: Array
    heights: Array

    def _blend(self, inputs: Columns, rows: int) -> Blend:
        if self.parent is None:
            place = np.zeros(rows)
        elif self.ordered:
            place = np.interp(inputs[self.parent], np.array(self.centres), np.arange(len(self.centres)))
        else:
            place = positions(self.centres, inputs[self.parent]) % len(self.heights)
        first = np.broadcast_to(place.astype(int), rows)
        return first, np.minimum(first + 1, len(self.heights) - 1), place - first

    def _height(self, blend: Blend, knot: Array) -> Array:
        first, second, weight = blend
        return np.asarray((1 - weight) * self.heights[first, knot] + weight * self.heights[second, knot])

    def _segment(self, blend: Blend, knot: Array) -> tuple[Array, Array]:
        """The height at which each row's segment starts, and its slope."""
        start = self._height(blend, knot)
        return start, (self._height(blend, knot + 1) - start) / (self.knots[knot + 1] - self.knots[knot])

    def outer(self, noise: Array, inputs: Columns) -> tuple[Array, Array]:
        """This mechanism's noise for the inner one's, and the slope of that map."""
        knot = np.searchsorted(self.knots[1:-1], noise)
        start, slope = self._segment(self._blend(inputs, len(noise)), knot)
        return start + slope * (noise - self.knots[knot]), slope

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        blend = self._blend(inputs, len(noise))
        # Bisect for the last knot that the noise reaches, since each row has heights of its own.
        knot, last = np.zeros(len(noise), int), len(self.knots) - 2
        for power in reversed(range(last.bit_length())):
            trial = np.minimum(knot + 2**power, last)
            knot = np.where(self._height(blend, trial) <= noise, trial, knot)
        start, slope = self._segment(blend, knot)
        return run(self.inner, inputs, self.knots[knot] + (noise - start) / slope)

    def span(self, value: Array, inputs: Columns) -> Span:
        low, high = span(self.inner, value, inputs)
        return self.outer(low, inputs)[0], self.outer(high, inputs)[0]

    def cuts(self, inputs: Columns) -> Array | None:
        if (cuts := self.inner.cuts(inputs)) is None:
            return None
        return np.column_stack([self.outer(cut, inputs)[0] for cut in cuts.T])

    @np.errstate(all="ignore")
    def log_prob(self, value: Array, inputs: Columns) -> Array:
        low, high = span(self.inner, value, inputs)
        noise, slope = self.outer(low, inputs)
        logs = log_mass(noise, self.outer(high, inputs)[0])
        if (point := low == high).any():
            density = self.inner.log_prob(value, inputs) - log_normal(low) + log_normal(noise) + np.log(slope)
            logs = np.where(point, density, logs)
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        groups = {"parent": self.parent, "centres": self.centres, "ordered": self.ordered}
        return {**super().state(), **groups, "knots": self.knots, "heights": self.heights}

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Calibrated:
        return cls(inner, state["parent"], state["centres"], state["ordered"], state["knots"], state["heights"])

    def __str__(self) -> str:
        inner: Mechanism = self
        parents = []
        while isinstance(inner, Calibrated):
            parents += [inner.parent] if inner.parent else []
            inner = inner.inner
        by = f" by {listing(sorted(set(parents)))}" if parents else ""
        return f"{inner}; mapped to the data's quantiles{by}"


def calibrate(
    mechanism: Mechanism, examiner: Examiner, shown: Callable[[Mechanism], Mechanism], law: bool
) -> Mechanism:
    """Mend the worst departure until none is left. A mechanism that passes comes back as it is.

    `shown` gives the mechanism of the values as they were recorded. Without `law`, only means are examined.
    """
    training = examiner.training
    for _ in range(MOST_ROUNDS if examiner.strata else 0):
        whole = shown(mechanism)
        spans = span(whole, training.values, training.parents)
        scores = examiner.scores(whole, spans, law)
        if scores.max() <= 1:
            break
        mechanism = _remap(mechanism, examiner.strata[int(scores.argmax())], spans, examiner)
    return mechanism


def _remap(inner: Mechanism, strata: Strata, spans: Span, examiner: Examiner) -> Calibrated:
    training = examiner.training
    end_slope = STEEP if strata.binned or strata.parent is None else STEEPER
    if training.kinds[training.name].levels:  # a level that a group never had must stay possible
        end_slope = 1
    maps = [_group_map(noises(spans, rows), strata, examiner) for rows in strata.members]
    knots = np.unique(np.concatenate([own for own, _ in maps]))
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9]
    knots = np.r_[knots[0] - 1, knots, knots[-1] + 1]
    heights = []
    for own, normal in maps:
        beyond = knots - np.clip(knots, own[0], own[-1])
        heights.append(np.interp(knots, own, normal) + end_slope * beyond)
    if strata.parent and not strata.ordered:
        heights.append(knots)
    return Calibrated(inner, strata.parent, strata.centres, strata.ordered, knots, np.array(heights))


def _group_map(noise: Array, strata: Strata, examiner: Examiner) -> tuple[Array, Array]:
    """Off the map, a stray is carried as a distance. With one parent it is on it, beyond the rows of every group."""
    low_stray, high_stray = int(noise[1] - noise[0] > LONE), int(noise[-1] - noise[-2] > LONE)
    own, normal = _quantile_map(noise[low_stray : len(noise) - high_stray], examiner.repeats)
    if examiner.alone(strata):
        reached = -ndtri(0.5 / max(map(len, strata.members)))
        beyond = -ndtri(0.5 / len(examiner.training.values))
        if low_stray:
            own, normal = np.r_[noise[0], own], np.r_[-beyond, -reached, normal[1:]]
        if high_stray:
            own, normal = np.r_[own, noise[-1]], np.r_[normal[:-1], reached, beyond]
    return own, normal


def _quantile_map(noise: Array, repeats: float) -> tuple[Array, Array]:
    """Few points of the sorted noise's normal quantile plot, between which it is straight within its error."""
    rows = len(noise)
    firsts = np.flatnonzero(np.diff(noise, prepend=-np.inf) > 1e-7)
    ranks = (firsts + np.r_[firsts[1:], rows]) / 2 / rows
    own, normal = noise[firsts], ndtri(ranks)
    error = np.sqrt(ranks * (1 - ranks) * repeats / rows)
    bulk = abs(normal) < BULK
    if (abs(own - normal) * np.exp(log_normal(normal)) < CHANCE * error)[bulk].all():
        # The fit is then more precise there than the quantiles are.
        normal = np.where(bulk, own, normal)
        rising = normal > np.maximum.accumulate(np.r_[-np.inf, normal[:-1]])
        own, normal, error = own[rising], normal[rising], error[rising]
    kept = [0, len(own) - 1] if len(own) > 1 else [0]
    while True:
        misses = abs(ndtr(np.interp(own, own[kept], normal[kept])) - ndtr(normal)) / (TOLERANCE * error)
        if not misses.max() > 1:
            return own[kept], normal[kept]
        kept = sorted([*kept, int(misses.argmax())])
