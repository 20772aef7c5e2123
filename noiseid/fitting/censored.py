"""A measurement that is cut off at its bounds (Tobin, 1958)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_ndtr

from noiseid.fitting.conditioner import LOCATION, Conditioner, Fitted
from noiseid.fitting.encoding import ONE, Design, centre_and_spread, encode
from noiseid.fitting.normal import forgive, log_normal
from noiseid.fitting.optimiser import Derivatives, Problem, deadline, shuffled
from noiseid.fitting.proposals import BENDS, Slot
from noiseid.fitting.selection import SAMPLE, Search
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Pieces, State, Training


@dataclass(frozen=True)
class Censored(Fitted):
    """A location plus a scaled normal noise, in units of `spread` about `centre`, clipped to the bounds."""

    TAG = "Censored"

    bounds: Array
    centre: float
    spread: float

    def _law(self, inputs: Columns, rows: int) -> tuple[Array, Array]:
        location, log_scale = (self.conditioner.at(inputs, rows, slot)[0] for slot in ("location", "scale"))
        return self.centre + self.spread * location, self.spread * np.exp(log_scale)

    def predict(self, inputs: Columns) -> Array:
        location, scale = self._law(inputs, len(inputs[self.noise]))
        return np.asarray(np.clip(location + scale * inputs[self.noise], *self.bounds))

    def cuts(self, inputs: Columns) -> Array:
        location, scale = self._law(inputs, max(map(len, inputs.values()), default=1))
        return np.asarray((self.bounds[np.isfinite(self.bounds)] - location[:, None]) / scale[:, None])

    def abduct(self, value: Array, inputs: Columns) -> Pieces:
        (location, scale), (low, high) = self._law(inputs, len(value)), self.bounds
        noise, rows = (value - location) / scale, np.flatnonzero((low <= value) & (value <= high))
        ends = np.where(value == low, -np.inf, noise), np.where(value == high, np.inf, noise)
        return Pieces(rows, ends[0][rows], ends[1][rows], lambda: scale[rows])

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        location, scale = self._law(inputs, len(value))
        logs = _log_prob((value - location) / scale, np.log(scale), _sides(value, self.bounds))
        return np.where(value == np.clip(value, *self.bounds), logs, -np.inf)

    def state(self) -> State:
        return {**super().state(), "bounds": self.bounds, "size": [self.centre, self.spread]}

    @classmethod
    def load(cls, state: State) -> Censored:
        return cls(*cls.common(state), state["bounds"], *state["size"])

    def __str__(self) -> str:
        location, scale = map(self.conditioner.describe, ("location", "scale"))
        return f"normal noise, cut off at the bounds: location {location}; scale {scale}"


def _sides(values: Array, bounds: Array) -> Array:
    """1 on the lower bound, -1 on the upper, and 0 between."""
    return np.asarray(1.0 * (values == bounds[0]) - (values == bounds[1]))


def _log_prob(noise: Array, log_scale: Array, sides: Array) -> Array:
    return np.where(sides, log_ndtr(sides * noise), log_normal(noise) - log_scale)


def fit_censored(training: Training, flexible: bool) -> Censored:
    kind, stop, (columns, values) = training.kinds[training.name], deadline(training), shuffled(training)
    bounds = np.array([kind.low, kind.high], float)
    centre, spread = centre_and_spread(values[_sides(values, bounds) == 0])
    spread += abs(bounds[np.isin(bounds, values)] - centre).max(initial=0) / 2  # no row on a bound starts as a stray
    design = Design.of(encode(columns, training.kinds), columns, len(values))
    slots = {"location": Slot(1, BENDS * flexible, 1e-3), "scale": Slot(1, ("line",) * flexible, 1e-2)}
    problem = Problem(partial(_likelihood, (bounds - centre) / spread), design, (values - centre) / spread, stop)
    search = Search(problem.head(SAMPLE), slots)
    weights = {LOCATION: np.zeros((1, design.width)), ("scale", ONE): np.zeros((1, 1))}
    located = search.locate(Conditioner(tuple(design.parents), weights))
    conditioner = search.finish(search.challenge(located, search.grow(located), training.seed), problem)
    return Censored(training.noise, conditioner, bounds, centre, float(spread))


def _likelihood(bounds: Array, outputs: Mapping[str, Array], values: Array) -> tuple[float, Callable[[], Derivatives]]:
    (location,), (log_scale,), sides = outputs["location"], outputs["scale"], _sides(values, bounds)
    noise = (values - location) * np.exp(-log_scale)
    logs = _log_prob(noise, log_scale, sides)
    loss, say = forgive(logs, values)

    def derive() -> Derivatives:
        slope = np.where(sides, -sides * np.exp(log_normal(noise) - logs), noise)
        by_noise = np.array([slope, np.where(sides, np.maximum(slope * (slope - noise), 0) ** 0.5, 1), 0 * noise])
        by_scale = np.outer([1, 0, 1], sides == 0) - noise * by_noise
        shares = np.array([say**2, say, say])[None]
        return {"location": -shares * by_noise * np.exp(-log_scale), "scale": shares * by_scale}

    return loss, derive
