"""A measurement with ties: a continuous one that was heaped, rounded and cut off as it was recorded."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.departures import draws
from noiseid.fitting.link import CROSSINGS, Link, links
from noiseid.fitting.normal import between, log_mass
from noiseid.fitting.recording import Grid, Recording
from noiseid.fitting.rising import Span, Wrapper, rules_out, run, span
from noiseid.fitting.selection import SAMPLE
from noiseid.fitting.threshold import fit_threshold
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns, Kind, literal, take
from noiseid.model.mechanism import Mechanism, State, Training

SMALL_NOISE = 0.4
"""As a share of the variable's standard deviation."""
WIDE = 0.1
"""In a tie with over this share of the rows, a random order would weaken the parents' effects."""


@dataclass(frozen=True)
class Tied(Wrapper):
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

    def untied(self) -> Tied:
        return self if self.counted else replace(self, middle=True)

    def predict(self, inputs: Columns) -> Array:
        latent = self.inner.predict(inputs)
        values = np.interp(latent, self.latent, self.shown) + (latent - np.clip(latent, *self.latent[[0, -1]]))
        if self.grid and not self.middle:
            return np.asarray(np.clip(self.grid.round(values), *self.ends))
        return np.asarray(np.clip(values, *self.bounds))

    def _latent(self, value: Array, last: bool) -> tuple[Array, Array]:
        """The first latent value that the map takes to each value, or the last; and the inverse map's slope."""
        above = np.searchsorted(self.shown, value, "right" if last else "left")
        below = np.maximum(above - 1, 0)
        above = np.minimum(above, len(self.shown) - 1)
        rise = self.shown[above] - self.shown[below]
        slope = np.divide(self.latent[above] - self.latent[below], rise, out=np.ones(len(value)), where=rise > 0)
        latent = self.latent[below] + slope * (value - self.shown[below])
        return latent if last else np.where(value == self.shown[above], self.latent[above], latent), slope

    def _cell(self, value: Array, inputs: Columns, half: Array | float) -> Span:
        """The noises that the map takes to within `half` of each value."""
        floor, ceiling = self.bounds
        first = self._latent(value - half, last=False)[0]
        first[(value == floor) | ((value == self.ends[0]) & (half > 0))] = -np.inf
        last = self._latent(value + half, last=True)[0]
        last[(value == ceiling) | ((value == self.ends[1]) & (half > 0))] = np.inf
        low, high = first.copy(), last.copy()
        rows = np.flatnonzero(np.isfinite(first))
        low[rows] = span(self.inner, first[rows], take(inputs, rows))[0]
        rows = np.flatnonzero(np.isfinite(last) & (first < last))
        high[rows] = span(self.inner, last[rows], take(inputs, rows))[1]
        high = np.where(first < last, high, low)
        # A cell may reach past a bound of the inner mechanism.
        impossible = (value < floor) | (value > ceiling) | (~np.isfinite(low) & ~np.isfinite(high))
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        return np.where(impossible, np.nan, low), np.where(impossible, np.nan, high)

    def _recorded(self, value: Array) -> tuple[Array, Array | float]:
        """The values with their rounding errors mended, and half the step to which each was rounded."""
        if self.grid is None:
            return value, 0.0
        rounded = self.grid.holds(value)
        value = np.where(rounded, self.grid.round(value), np.nan if self.counted else value)
        return value, rounded * self.grid.step / 2

    def span(self, value: Array, inputs: Columns) -> Span:
        value, half = self._recorded(value)
        if not self.middle:
            return self._cell(value, inputs, half)
        low, high = self._cell(value, inputs, 0.0)
        if (rows := np.flatnonzero(low < high)).size:
            tie = self._cell(value[rows], take(inputs, rows), np.broadcast_to(half, len(value))[rows])
            low[rows] = np.clip(between(*tie, 0.5), low[rows], high[rows])
        return low, low.copy()

    @np.errstate(all="ignore")
    def log_prob(self, value: Array, inputs: Columns) -> Array:
        """On a grid it is a density: the probability of the nearest grid value, over the step."""
        if self.grid:
            value = self._recorded(value)[0]
            nearest = np.clip(self.grid.round(value), *self.ends)
            nearest[value != np.clip(value, *self.bounds)] = np.nan
            logs = log_mass(*self._cell(nearest, inputs, self.grid.step / 2))
            logs -= math.log(self.grid.step)
        else:
            low, high = self._cell(value, inputs, 0.0)
            latent, slope = self._latent(value, last=False)
            density = self.inner.log_prob(latent, inputs) + np.log(slope)
            logs = np.where(low == high, density, log_mass(low, high))
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        grid = self.grid and [self.grid.origin, self.grid.step]
        own = {"latent": self.latent, "shown": self.shown, "grid": grid, "counted": self.counted}
        return {**super().state(), **own, "bounds": list(self.bounds), "ends": list(self.ends)}

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Tied:
        grid = Grid(*state["grid"]) if state["grid"] else None
        bounds, ends = tuple(state["bounds"]), tuple(state["ends"])
        return cls(inner, state["latent"], state["shown"], grid, bounds, ends, state["counted"])

    def __str__(self) -> str:
        parts = [str(self.inner)]
        if self.grid:
            parts.append(f"rounded to steps of {literal(self.grid.step)}")
        if heaps := np.unique(self.shown[1:][np.diff(self.shown) == 0]).tolist():
            parts.append(f"heaped at {listing(map(literal, heaps), 4)}")
        for word, bound in zip(("least", "most"), self.bounds, strict=True):
            if math.isfinite(bound):
                parts.append(f"at {word} {literal(bound)}")
        return "; ".join(parts)


def spread_ties(values: Array, link: Link, rng: np.random.Generator, step: float = 0) -> Array:
    """Spread equal values evenly around their place, as widely as their number needs, so no density spikes."""
    distinct, counts = np.unique(values, return_counts=True)
    dust = 1e-7 * link.spread * rng.normal(size=len(values))  # an exact relation has no best scale either
    room = np.minimum(values - link.low, link.high - values)
    if len(distinct) < len(values):
        # A tie this wide is as dense as a normal law at its peak.
        widths = np.maximum(step or np.diff(distinct).min(), 2.5 * link.spread * (counts - 1) / len(values))
        places = (np.arange(len(values)) + 0.5 - np.repeat(counts.cumsum(), counts)) / np.repeat(counts, counts)
        mixed = rng.permutation(len(values))
        mixed = mixed[np.argsort(values[mixed])]
        dust[mixed] += (places + 0.5) * np.minimum(np.repeat(widths, counts), 1.9 * room[mixed])
    return np.asarray(values + np.clip(dust, -0.95 * room, 0.95 * room))


def latent_training(training: Training, recorded: Recording, flexible: bool) -> Training:
    """The training rows with a guess at each one's latent value, in the order of the recorded values."""
    values, kind = training.values, training.kinds[training.name]
    rng = np.random.default_rng(training.seed)
    kind = Kind(high=kind.high + 0.5, low=max(kind.low, 0) - 0.5) if kind.discrete else kind
    link = links(values, kind)[0]
    latent = values
    if recorded.tied:
        order = np.lexsort([_within_ties(training, flexible, rng), values])
        latent = np.empty(len(values))
        latent[order] = np.sort(spread_ties(values, link, rng, recorded.grid.step if recorded.grid else 0))
        kind = replace(kind, low=link.low) if values.min() == 0 else kind
    return replace(training, values=latent, kinds={**training.kinds, training.name: kind})


def _within_ties(training: Training, flexible: bool, rng: np.random.Generator) -> Array:
    """A key that orders the rows of each tie: a draw of their latent scores under an ordered probit."""
    values, shares = training.values, rng.random(len(training.values))
    distinct, counts = np.unique(values, return_counts=True)
    if counts.max() < WIDE * len(values) or not training.parents:
        return shares
    kinds = {**training.kinds, training.name: Kind("ordered", tuple(distinct.tolist()))}
    probit = fit_threshold(replace(training, kinds=kinds), flexible)
    noise = between(*span(probit, values, training.parents), shares)
    return np.asarray(probit.score(training.parents, len(values)) + noise)


def with_ties(inner: Mechanism, training: Training, latent: Training, recorded: Recording) -> Tied:
    """Give each heap the stretch of latent values that has its share of the rows, and its rank among them."""
    kind, grid = training.kinds[training.name], recorded.grid
    half = grid.step / 2 if grid else 0.0
    link = links(latent.values, latent.kinds[latent.name])[0]
    points = []
    if len(recorded.heaps):
        values, drawn = np.sort(training.values), np.sort(draws(inner, latent).ravel())
        slack = 1e-3 * half
        counts = np.searchsorted(values, [recorded.heaps - slack, np.nextafter(recorded.heaps + slack, np.inf)])
        # A quarter of a row lies on each side of a heap, so that any value between two heaps is possible.
        starts, ends = np.quantile(drawn, (counts + np.array([[0.25], [-0.25]])) / len(values))
        for heap, start, end in zip(recorded.heaps, starts, ends, strict=True):
            ramp = min(half, (end - start) / 4)
            points += [(start, heap - half), (start + ramp, heap), (end - ramp, heap), (end, heap + half)]
    # A bound that the latent values keep to stays where it is.
    if points and -math.inf < link.low < min(points[0]):
        points.insert(0, (link.low, link.low))
    if points and max(points[-1]) < link.high < math.inf:
        points.append((link.high, link.high))
    if grid and training.values.min() > 0 and (recorded.floor == 0 or rules_out(inner, -half, latent.parents)):
        # What is positive by nature must not be rounded to zero.
        kind, recorded = replace(kind, low=max(kind.low, 0)), replace(recorded, floor=recorded.floor or -math.inf)
    knots, shown = np.array(points or [(0.0, 0.0)]).T
    return Tied(inner, np.array(knots), np.maximum.accumulate(shown), grid, *_bounds(kind, recorded), kind.discrete)


def _bounds(kind: Kind, recorded: Recording) -> tuple[tuple[float, float], tuple[float, float]]:
    """The evident bounds within the declared ones, and the outermost values on the grid."""
    declared = np.array([max(kind.low, 0) if kind.discrete else kind.low, kind.high], float)
    evident = np.array([recorded.floor, recorded.ceiling])
    bounds = np.where(np.isfinite(evident), evident, declared)
    ends = bounds.copy()
    if grid := recorded.grid:
        reached = np.isfinite(evident) | kind.discrete
        inwards = np.array([1, -1]) * grid.step * np.where(reached, 0.499, 0.501)
        ends = grid.round(bounds + inwards)
    return (float(bounds[0]), float(bounds[1])), (float(ends[0]), float(ends[1]))


def decided_by_parents(mechanism: Mechanism, training: Training) -> bool:
    """Whether the noise is so small that the parents' ranges explain the variable's."""
    sample = training.sample(SAMPLE)
    medians = run(mechanism, sample.parents, np.zeros(len(sample.values)))
    return bool(np.std(sample.values - medians) < SMALL_NOISE * np.std(sample.values))


def crosses_zero(mechanism: Mechanism, training: Training) -> bool:
    """Whether all values are positive, and yet some would not be if the rows' noises were dealt out anew."""
    values, parents = training.values, training.parents
    if values.min() <= 0:
        return False
    at_zero = np.nan_to_num(span(mechanism, np.zeros(len(values)), parents)[0], nan=-np.inf)
    return bool(np.searchsorted(np.sort(span(mechanism, values, parents)[1]), at_zero).mean() > CROSSINGS)
