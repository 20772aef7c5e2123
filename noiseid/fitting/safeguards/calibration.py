"""The rival to a mechanism that fails its checks: the same, with its noise mapped to the data's own quantiles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from noiseid.fitting.normal import log_normal, log_normal_mass
from noiseid.fitting.safeguards.departures import Examiner, Strata, sorted_noises
from noiseid.fitting.safeguards.rising import Safeguard, Span, noise_span, predict_at
from noiseid.model.distinct import positions
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Mechanism, State, Training, overfits

MOST_ROUNDS = 6
MAP_ERRORS = 0.9
"""A map follows the data's quantiles to within this many of their standard errors."""
BULK = 2.0
BULK_ERRORS = 2.3
"""Within that many deviations of its centre, a noise is left alone if it is within this many standard errors."""
BIN_END_SLOPE = 3.0
LEVEL_END_SLOPE = 30.0
"""Beyond a group's own rows a map is steep, so that the other groups' tails are not lent to it."""
LONE = 1.5
"""An extreme noise this far from the next is an outlier, which no other unit is to inherit."""
SAME_NOISE = 1e-7
"""Noises closer than this are one point of a quantile plot."""
SAME_KNOT = 1e-9
"""Knots of different groups that are closer than this are merged."""


class _Blend(NamedTuple):
    """For each row two maps, and the weight of the second."""

    first: Array
    second: Array
    weight: Array


@dataclass(frozen=True)
class Calibrated(Safeguard):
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

    def _blend(self, inputs: Columns, rows: int) -> _Blend:
        if self.parent is None:
            place = np.zeros(rows)
        elif self.ordered:
            place = np.interp(inputs[self.parent], np.array(self.centres), np.arange(len(self.centres)))
        else:
            place = positions(self.centres, inputs[self.parent]) % len(self.heights)
        first = np.broadcast_to(place.astype(int), rows)
        second = np.minimum(first + 1, len(self.heights) - 1)
        return _Blend(first, second, place - first)

    def _height(self, blend: _Blend, knot: Array) -> Array:
        first, second, weight = blend
        return np.asarray((1 - weight) * self.heights[first, knot] + weight * self.heights[second, knot])

    def _segment(self, blend: _Blend, knot: Array) -> tuple[Array, Array]:
        """The height at which each row's segment starts, and its slope."""
        start = self._height(blend, knot)
        end = self._height(blend, knot + 1)
        return start, (end - start) / (self.knots[knot + 1] - self.knots[knot])

    def _outer(self, noise: Array, inputs: Columns) -> tuple[Array, Array]:
        """This mechanism's noise for the inner one's, and the slope of that map."""
        knot = np.searchsorted(self.knots[1:-1], noise)
        start, slope = self._segment(self._blend(inputs, len(noise)), knot)
        return start + slope * (noise - self.knots[knot]), slope

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        blend = self._blend(inputs, len(noise))
        # Bisect for the last knot that the noise reaches, since each row has heights of its own.
        knot = np.zeros(len(noise), int)
        last = len(self.knots) - 2
        for power in reversed(range(last.bit_length())):
            trial = np.minimum(knot + 2**power, last)
            knot = np.where(self._height(blend, trial) <= noise, trial, knot)
        start, slope = self._segment(blend, knot)
        return predict_at(self.inner, inputs, self.knots[knot] + (noise - start) / slope)

    def noise_span(self, value: Array, inputs: Columns) -> Span:
        inner_low, inner_high = noise_span(self.inner, value, inputs)
        low, _ = self._outer(inner_low, inputs)
        high, _ = self._outer(inner_high, inputs)
        return low, high

    def cuts(self, inputs: Columns) -> Array | None:
        cuts = self.inner.cuts(inputs)
        if cuts is None:
            return None
        return np.column_stack([self._outer(cut, inputs)[0] for cut in cuts.T])

    @np.errstate(all="ignore")
    def log_prob(self, value: Array, inputs: Columns) -> Array:
        inner_low, inner_high = noise_span(self.inner, value, inputs)
        low, slope = self._outer(inner_low, inputs)
        high, _ = self._outer(inner_high, inputs)
        logs = log_normal_mass(low, high)
        point = inner_low == inner_high
        if point.any():
            inner_log_slope = self.inner.log_prob(value, inputs) - log_normal(inner_low)
            logs = np.where(point, inner_log_slope + log_normal(low) + np.log(slope), logs)
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        return {
            **super().state(),
            "parent": self.parent,
            "centres": self.centres,
            "ordered": self.ordered,
            "knots": self.knots,
            "heights": self.heights,
        }

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Calibrated:
        return cls(inner, state["parent"], state["centres"], state["ordered"], state["knots"], state["heights"])

    def __str__(self) -> str:
        inner: Mechanism = self
        parents = set()
        while isinstance(inner, Calibrated):
            if inner.parent:
                parents.add(inner.parent)
            inner = inner.inner
        by = f" by {listing(sorted(parents))}" if parents else ""
        return f"{inner}; mapped to the data's quantiles{by}"


def calibrate(
    mechanism: Mechanism,
    examiner: Examiner,
    *,
    check_law: bool,
    as_recorded: Callable[[Mechanism], Mechanism] | None = None,
) -> Mechanism:
    """Mend the worst departure until none is left. A mechanism that passes comes back as it is.

    Without `check_law`, only means are examined. If the mechanism is that of latent values, `as_recorded` gives the
    mechanism of the values as they were recorded.
    """
    # One that overfits took its law from held-out rows, and its training rows would only narrow that.
    if not examiner.strata or overfits(mechanism):
        return mechanism
    training = examiner.training
    for _ in range(MOST_ROUNDS):
        examined = as_recorded(mechanism) if as_recorded else mechanism
        spans = noise_span(examined, training.values, training.parents)
        scores = examiner.scores(examined, spans, check_law)
        if scores.max() <= 1:
            break
        worst = examiner.strata[int(scores.argmax())]
        mechanism = _remap(mechanism, worst, spans, examiner)
    return mechanism


def _end_slope(strata: Strata, training: Training) -> float:
    if training.kinds[training.name].levels:  # a level that a group never had must stay possible
        return 1
    if strata.by_level:
        return LEVEL_END_SLOPE
    return BIN_END_SLOPE


def _remap(inner: Mechanism, strata: Strata, spans: Span, examiner: Examiner) -> Calibrated:
    """A map for each group, all on the same knots."""
    maps = [_group_map(sorted_noises(spans, rows), strata, examiner) for rows in strata.members]
    knots = np.unique(np.concatenate([own for own, _ in maps]))
    knots = knots[np.diff(knots, prepend=-np.inf) > SAME_KNOT]
    knots = np.r_[knots[0] - 1, knots, knots[-1] + 1]

    end_slope = _end_slope(strata, examiner.training)
    heights = []
    for own, normal in maps:
        beyond = knots - np.clip(knots, own[0], own[-1])
        heights.append(np.interp(knots, own, normal) + end_slope * beyond)
    if strata.parent and not strata.ordered:  # a level with too few rows for a map keeps its noise
        heights.append(knots)
    return Calibrated(inner, strata.parent, strata.centres, strata.ordered, knots, np.array(heights))


def _group_map(noise: Array, strata: Strata, examiner: Examiner) -> tuple[Array, Array]:
    """Off the map, an outlier is carried as a distance. With one parent it is on it, beyond the rows of every group."""
    low_outlier = noise[1] - noise[0] > LONE
    high_outlier = noise[-1] - noise[-2] > LONE
    start = 1 if low_outlier else 0
    stop = -1 if high_outlier else None
    own, normal = _quantile_map(noise[start:stop], examiner.design_effect)
    if not examiner.by_only_parent(strata):
        return own, normal

    reached = -ndtri(0.5 / max(map(len, strata.members)))
    beyond = -ndtri(0.5 / len(examiner.training.values))
    if low_outlier:
        own = np.r_[noise[0], own]
        normal = np.r_[-beyond, -reached, normal[1:]]
    if high_outlier:
        own = np.r_[own, noise[-1]]
        normal = np.r_[normal[:-1], reached, beyond]
    return own, normal


def _quantile_map(noise: Array, design_effect: float) -> tuple[Array, Array]:
    """Few points of the sorted noise's normal quantile plot, between which it is straight within its error."""
    rows = len(noise)
    firsts = np.flatnonzero(np.diff(noise, prepend=-np.inf) > SAME_NOISE)
    midranks = (firsts + np.r_[firsts[1:], rows]) / 2 / rows
    own = noise[firsts]
    normal = ndtri(midranks)
    error = np.sqrt(midranks * (1 - midranks) * design_effect / rows)

    bulk = abs(normal) < BULK
    rank_gaps = abs(own - normal) * np.exp(log_normal(normal))
    if (rank_gaps < BULK_ERRORS * error)[bulk].all():
        # The fit is then more precise there than the quantiles are.
        normal = np.where(bulk, own, normal)
        rising = normal > np.maximum.accumulate(np.r_[-np.inf, normal[:-1]])
        own = own[rising]
        normal = normal[rising]
        error = error[rising]

    # As in the Douglas-Peucker algorithm, add the point that is missed by most until none is missed.
    kept = sorted({0, len(own) - 1})
    while True:
        mapped = np.interp(own, own[kept], normal[kept])
        misses = abs(ndtr(mapped) - ndtr(normal)) / (MAP_ERRORS * error)
        if not misses.max() > 1:
            return own[kept], normal[kept]
        kept = sorted([*kept, int(misses.argmax())])
