"""A measurement with ties: a continuous one that was heaped, rounded and cut off as it was recorded."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.backends import find_regressions
from noiseid.fitting.link import CROSSINGS, Link, links
from noiseid.fitting.normal import log_normal_mass, truncated_quantile
from noiseid.fitting.safeguards.departures import simulate
from noiseid.fitting.safeguards.recording import ON_GRID, Grid, Recording
from noiseid.fitting.safeguards.rising import Safeguard, Span, noise_span, predict_at, rules_out
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns, Kind, literal, take
from noiseid.model.mechanism import Mechanism, State, Training

SMALL_NOISE = 0.4
"""As a share of the variable's standard deviation."""
NOISE_ROWS = 4_096
"""The rows on which that share is measured."""
WIDE = 0.1
"""In a tie with over this share of the rows, a random order would weaken the parents' effects."""
JITTER = 1e-7
"""As a share of the spread. Even untied values move this much, since an exact relation has no best scale either."""
PEAK_WIDTH = 2.5
"""One over the standard normal's greatest density."""
MOST_OF_ROOM = 0.95
"""A value that is spread moves at most this share of the way to a bound."""
SPARE_ROW = 0.25
"""This much of a row lies on each side of a heap, so that any value between two heaps is possible."""
MOST_RAMP = 0.25
"""The share of a heap's latent stretch, at each end, on which the map may still be rising to it."""
NEARLY_HALF = 0.499
OVER_HALF = 0.501
"""Moved inwards by that many steps, a bound on a grid rounds to itself; by this many, to the next value."""


@dataclass(frozen=True)
class Tied(Safeguard):
    """The inner mechanism gives a latent value, which is mapped, rounded to the `grid`, and clipped to `bounds`.

    The map runs straight through the points (`latent`, `shown`), and with unit slope beyond. It is flat at a heap.
    """

    TAG = "Tied"

    latent: Array
    shown: Array
    grid: Grid | None
    bounds: tuple[float, float]
    ends: tuple[float, float]
    """The least and greatest rounded values. They keep off a declared bound, whose atom is not this mechanism's."""
    counted: bool = False
    """Whether the variable is a count, whose ties are all that there is to it."""
    middle: bool = False
    """Whether a tied unit is put in the middle of its tie, and answers are left unrounded."""

    @property
    def assumption(self) -> str:
        if self.counted:
            return self.inner.assumption
        return (
            f"{self.inner.assumption}; a tied unit is spread over the ranks of its tie, "
            "and a single value is that of the middle of the tie"
        )

    def around(self, inner: Mechanism) -> Tied:
        """The same way of recording, for another mechanism of the latent values."""
        return replace(self, inner=inner)

    def untied(self) -> Tied:
        return self if self.counted else replace(self, middle=True)

    def predict(self, inputs: Columns) -> Array:
        latent = self.inner.predict(inputs)
        beyond = latent - np.clip(latent, self.latent[0], self.latent[-1])
        values = np.interp(latent, self.latent, self.shown) + beyond
        if self.grid and not self.middle:
            return np.asarray(np.clip(self.grid.round(values), *self.ends))
        return np.asarray(np.clip(values, *self.bounds))

    def _unmapped(self, value: Array, last: bool) -> tuple[Array, Array]:
        """The first latent value that the map takes to each value, or the last; and the inverse map's slope."""
        above = np.searchsorted(self.shown, value, "right" if last else "left")
        below = np.maximum(above - 1, 0)
        above = np.minimum(above, len(self.shown) - 1)
        rise = self.shown[above] - self.shown[below]
        run = self.latent[above] - self.latent[below]
        slope = np.divide(run, rise, out=np.ones(len(value)), where=rise > 0)
        latent = self.latent[below] + slope * (value - self.shown[below])
        if not last:
            latent = np.where(value == self.shown[above], self.latent[above], latent)
        return latent, slope

    def _latent_cell(self, value: Array, half: Array | float) -> tuple[Array, Array]:
        """The first and the last latent value that are recorded as within `half` of each value."""
        floor, ceiling = self.bounds
        least, greatest = self.ends
        rounded = half > 0
        first, _ = self._unmapped(value - half, last=False)
        last, _ = self._unmapped(value + half, last=True)
        first[(value == floor) | ((value == least) & rounded)] = -np.inf
        last[(value == ceiling) | ((value == greatest) & rounded)] = np.inf
        return first, last

    def _cell(self, value: Array, inputs: Columns, half: Array | float) -> Span:
        """The noises that the map takes to within `half` of each value."""
        first, last = self._latent_cell(value, half)
        low = first.copy()
        rows = np.flatnonzero(np.isfinite(first))
        low[rows], _ = noise_span(self.inner, first[rows], take(inputs, rows))
        high = last.copy()
        rows = np.flatnonzero(np.isfinite(last) & (first < last))
        _, high[rows] = noise_span(self.inner, last[rows], take(inputs, rows))
        high = np.where(first < last, high, low)

        floor, ceiling = self.bounds
        impossible = (value < floor) | (value > ceiling) | (~np.isfinite(low) & ~np.isfinite(high))
        # A cell may reach past a bound of the inner mechanism.
        low[np.isnan(low)] = -np.inf
        high[np.isnan(high)] = np.inf
        low[impossible] = np.nan
        high[impossible] = np.nan
        return low, high

    def _recorded(self, value: Array) -> tuple[Array, Array | float]:
        """The values with their rounding errors mended, and half the step to which each was rounded."""
        if self.grid is None:
            return value, 0.0
        rounded = self.grid.holds(value)
        off_grid = np.nan if self.counted else value
        value = np.where(rounded, self.grid.round(value), off_grid)
        return value, np.where(rounded, self.grid.step / 2, 0.0)

    def noise_span(self, value: Array, inputs: Columns) -> Span:
        value, half = self._recorded(value)
        if not self.middle:
            return self._cell(value, inputs, half)
        low, high = self._cell(value, inputs, 0.0)
        rows = np.flatnonzero(low < high)
        if len(rows):
            halves = np.broadcast_to(half, len(value))[rows]
            tie_low, tie_high = self._cell(value[rows], take(inputs, rows), halves)
            median = truncated_quantile(tie_low, tie_high, 0.5)
            low[rows] = np.clip(median, low[rows], high[rows])
        return low, low.copy()

    @np.errstate(all="ignore")
    def log_prob(self, value: Array, inputs: Columns) -> Array:
        """On a grid it is a density: the probability of the nearest grid value, over the step."""
        if self.grid:
            value, _ = self._recorded(value)
            nearest = np.clip(self.grid.round(value), *self.ends)
            nearest[value != np.clip(value, *self.bounds)] = np.nan
            low, high = self._cell(nearest, inputs, self.grid.step / 2)
            logs = log_normal_mass(low, high) - math.log(self.grid.step)
        else:
            low, high = self._cell(value, inputs, 0.0)
            latent, slope = self._unmapped(value, last=False)
            density = self.inner.log_prob(latent, inputs) + np.log(slope)
            logs = np.where(low == high, density, log_normal_mass(low, high))
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        return {
            **super().state(),
            "latent": self.latent,
            "shown": self.shown,
            "grid": [self.grid.origin, self.grid.step] if self.grid else None,
            "counted": self.counted,
            "bounds": list(self.bounds),
            "ends": list(self.ends),
        }

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Tied:
        grid = Grid(*state["grid"]) if state["grid"] else None
        bounds = tuple(state["bounds"])
        ends = tuple(state["ends"])
        return cls(inner, state["latent"], state["shown"], grid, bounds, ends, state["counted"])

    def __str__(self) -> str:
        parts = [str(self.inner)]
        if self.grid:
            parts.append(f"rounded to steps of {literal(self.grid.step)}")
        heaps = np.unique(self.shown[1:][np.diff(self.shown) == 0]).tolist()
        if heaps:
            parts.append(f"heaped at {listing(map(literal, heaps), most=4)}")
        for word, bound in zip(("least", "most"), self.bounds, strict=True):
            if math.isfinite(bound):
                parts.append(f"at {word} {literal(bound)}")
        return "; ".join(parts)


def spread_ties(values: Array, link: Link, rng: np.random.Generator, step: float = 0) -> Array:
    """Spread equal values evenly around their place, as widely as their number needs, so no density spikes."""
    rows = len(values)
    distinct, counts = np.unique(values, return_counts=True)
    shifts = JITTER * link.spread * rng.normal(size=rows)
    room = np.minimum(values - link.low, link.high - values)
    if len(distinct) < rows:
        # A tie this wide is as dense as a normal law at its peak.
        widths = PEAK_WIDTH * link.spread * (counts - 1) / rows
        widths = np.maximum(widths, step or np.diff(distinct).min())
        # Sort the rows, with each tie in a random order, and give each a place from -1/2 to 1/2 in its tie.
        order = rng.permutation(rows)
        order = order[np.argsort(values[order])]
        places = (np.arange(rows) + 0.5 - np.repeat(counts.cumsum(), counts)) / np.repeat(counts, counts) + 0.5
        shifts[order] += places * np.minimum(np.repeat(widths, counts), 2 * MOST_OF_ROOM * room[order])
    return np.asarray(values + np.clip(shifts, -MOST_OF_ROOM * room, MOST_OF_ROOM * room))


def latent_training(training: Training, recorded: Recording, flexible: bool) -> Training:
    """The training rows with a guess at each one's latent value, in the order of the recorded values."""
    values = training.values
    kind = training.kinds[training.name]
    if kind.discrete:  # a count stands for the values that round to it
        kind = Kind(low=max(kind.low, 0) - 0.5, high=kind.high + 0.5)
    latent = values
    if recorded.tied:
        rng = np.random.default_rng(training.seed)
        link = links(values, kind)[0]
        order = np.lexsort([_within_ties(training, flexible, rng), values])
        step = recorded.grid.step if recorded.grid else 0
        latent = np.empty(len(values))
        latent[order] = np.sort(spread_ties(values, link, rng, step))
        if values.min() == 0:
            kind = replace(kind, low=link.low)
    return replace(training, values=latent, kinds={**training.kinds, training.name: kind})


def _within_ties(training: Training, flexible: bool, rng: np.random.Generator) -> Array:
    """A key that orders the rows of each tie: a draw of their latent scores under an ordered probit."""
    values = training.values
    shares = rng.random(len(values))
    distinct, counts = np.unique(values, return_counts=True)
    if counts.max() < WIDE * len(values) or not training.parents:
        return shares
    kinds = {**training.kinds, training.name: Kind("ordered", tuple(distinct.tolist()))}
    probit = find_regressions().fit_ordered(replace(training, kinds=kinds), flexible, thorough=False)
    low, high = noise_span(probit, values, training.parents)
    return np.asarray(probit.score(training.parents, len(values)) + truncated_quantile(low, high, shares))


def with_ties(inner: Mechanism, training: Training, latent: Training, recorded: Recording) -> Tied:
    """Put the recording around `inner`, which was fitted to the `latent` values."""
    kind = training.kinds[training.name]
    grid = recorded.grid
    points = _heap_map(inner, training, latent, recorded) if len(recorded.heaps) else [(0.0, 0.0)]
    knots, shown = np.array(points).T

    # What is positive by nature must not be rounded to zero.
    if grid and training.values.min() > 0:
        if recorded.floor == 0:
            kind = replace(kind, low=max(kind.low, 0))
            recorded = replace(recorded, floor=-math.inf)
        elif rules_out(inner, -grid.step / 2, latent.parents):
            kind = replace(kind, low=max(kind.low, 0))
    bounds, ends = _bounds(kind, recorded)
    return Tied(inner, np.array(knots), np.maximum.accumulate(shown), grid, bounds, ends, kind.discrete)


def _heap_map(inner: Mechanism, training: Training, latent: Training, recorded: Recording) -> list[tuple[float, float]]:
    """Give each heap the stretch of latent values that has its share of the rows, and its rank among them."""
    half = recorded.grid.step / 2 if recorded.grid else 0.0
    slack = ON_GRID * half
    values = np.sort(training.values)
    rows_below = np.searchsorted(values, recorded.heaps - slack)
    rows_up_to = np.searchsorted(values, recorded.heaps + slack, "right")
    ranks = np.array([rows_below + SPARE_ROW, rows_up_to - SPARE_ROW]) / len(values)
    starts, ends = np.quantile(simulate(inner, latent), ranks)

    points = []
    for heap, start, end in zip(recorded.heaps, starts, ends, strict=True):
        ramp = min(half, MOST_RAMP * (end - start))
        points += [(start, heap - half), (start + ramp, heap), (end - ramp, heap), (end, heap + half)]

    # A bound that the latent values keep to stays where it is.
    link = links(latent.values, latent.kinds[latent.name])[0]
    if -math.inf < link.low < min(points[0]):
        points.insert(0, (link.low, link.low))
    if max(points[-1]) < link.high < math.inf:
        points.append((link.high, link.high))
    return points


def _bounds(kind: Kind, recorded: Recording) -> tuple[tuple[float, float], tuple[float, float]]:
    """The evident bounds within the declared ones, and the outermost values on the grid."""
    declared = np.array([max(kind.low, 0) if kind.discrete else kind.low, kind.high], float)
    evident = np.array([recorded.floor, recorded.ceiling])
    bounds = np.where(np.isfinite(evident), evident, declared)
    ends = bounds
    if recorded.grid:
        reached = np.isfinite(evident) | kind.discrete
        inwards = np.array([1, -1]) * recorded.grid.step * np.where(reached, NEARLY_HALF, OVER_HALF)
        ends = recorded.grid.round(bounds + inwards)
    return (float(bounds[0]), float(bounds[1])), (float(ends[0]), float(ends[1]))


def decided_by_parents(mechanism: Mechanism, training: Training) -> bool:
    """Whether the noise is so small that the parents' ranges explain the variable's."""
    sample = training.sample(NOISE_ROWS)
    medians = predict_at(mechanism, sample.parents, np.zeros(len(sample.values)))
    return bool(np.std(sample.values - medians) < SMALL_NOISE * np.std(sample.values))


def crosses_zero(mechanism: Mechanism, training: Training) -> bool:
    """Whether all values are positive, and yet some would not be if the rows' noises were dealt out anew."""
    values = training.values
    if values.min() <= 0:
        return False
    at_zero, _ = noise_span(mechanism, np.zeros(len(values)), training.parents)
    _, noises = noise_span(mechanism, values, training.parents)
    crossings = np.searchsorted(np.sort(noises), np.nan_to_num(at_zero, nan=-np.inf))
    return bool(crossings.mean() > CROSSINGS)
